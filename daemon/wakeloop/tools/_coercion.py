"""Give a model's arguments the types that the schema asks for, where nothing is lost by it.

A value whose type the schema allows is never changed. One that cannot be converted stays as it is,
for the check to refuse.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._core.values import NO_KEYS, FrozenDict, FrozenList, as_json
from ._schemas import COMBINATORS, Schema, resolve

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_TYPES = _SCALARS | {dict: "object", FrozenDict: "object", list: "array", FrozenList: "array"}
_EXACT_INTEGERS = 2**53  # beyond this a float has already lost digits
_DAY = r"(\d{4}-\d\d-\d\d)"
_TIME_FORMS = {
    "date-time": [
        (re.compile(_DAY), r"\1T00:00:00"),
        (re.compile(_DAY + r"[T ](\d\d:\d\d)(Z|[+-]\d\d:\d\d|)"), r"\1T\2:00\3"),
    ],
    "date": [(re.compile(_DAY + r"[T ]00:00:00(?:\.0+)?Z?"), r"\1")],
    "time": [(re.compile(r"(\d\d:\d\d)"), r"\1:00")],
}


def coerced(args: Mapping[str, Any], schema: Schema) -> Mapping[str, Any]:
    """The very same object if nothing needs to change."""
    try:
        if _has_its_types(args, schema):
            return args
        changed = _value(args, [schema], schema)
        frozen: Mapping[str, Any] = args if changed is args else as_json(changed)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return args  # too deep, or a hook wrote a schema that is none
    return frozen


def _has_its_types(value: Any, schema: Schema) -> bool:
    """A quick look that settles the usual call, for a fifth of the cost of `_value`."""
    kind = _TYPES.get(type(value))
    if schema.get("type") != kind:
        for option in schema.get("anyOf", ()):
            if isinstance(option, dict) and _has_its_types(value, option):
                return True
        return kind == "string" and value in schema.get("enum", ())
    if kind == "object":
        properties = schema.get("properties", NO_KEYS)
        for name, item in value.items():
            if not isinstance(wanted := properties.get(name), dict):
                return False
            if not _has_its_types(item, wanted):
                return False
    elif kind == "array":
        if not isinstance(wanted := schema.get("items"), dict) or "prefixItems" in schema:
            return False
        for item in value:
            if not _has_its_types(item, wanted):
                return False
    return "format" not in schema


def _value(value: Any, schemas: Sequence[Any], root: Schema) -> Any:
    options = _options(schemas, root)
    if not (fitting := _fitting(value, options)):
        converted = _converted(value, options)
        if not (fitting := _fitting(converted, options)):
            return value
        value = converted
    if isinstance(value, dict):
        return _object(value, fitting, root)
    if isinstance(value, list):
        items = [_value(v, [_item(o, n) for o in fitting], root) for n, v in enumerate(value)]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else items
    if isinstance(value, str) and len(fitting) == 1:
        for form, whole in _TIME_FORMS.get(fitting[0].get("format", ""), ()):
            if match := form.fullmatch(value):
                return match.expand(whole)
    return value


def _object(value: dict[str, Any], options: list[Schema], root: Schema) -> dict[str, Any]:
    result = {}
    for name, item in value.items():
        naming = [o for o in options if name in o.get("properties", ())]
        schemas = [o["properties"][name] for o in naming]
        schemas += [o.get("additionalProperties", {}) for o in options if "properties" not in o]
        result[name] = new = _value(item, schemas, root) if schemas else item
        optional = any(name not in o.get("required", ()) for o in naming)
        if new is None and optional and not _fitting(None, _options(schemas, root)):
            del result[name]  # so that it takes its default
    same = len(result) == len(value) and all(result[name] is value[name] for name in value)
    return value if same else result


def _item(array: Schema, position: int) -> Any:
    first = array.get("prefixItems", ())
    return first[position] if position < len(first) else array.get("items", {})


def _converted(value: Any, options: list[Schema]) -> Any:
    while isinstance(value, str):  # JSON in a string, however many times over
        try:
            text = value.lower() if value in ("True", "False") else value
            value = json.loads(text, strict=False, parse_constant=_finite, parse_float=_finite)
        except ValueError:
            return value
    if _fitting(value, options):
        return value
    if type(value) is float and value.is_integer() and abs(value) < _EXACT_INTEGERS:
        return int(value)
    return str(value) if type(value) is int else value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


def _options(schemas: Sequence[Any], root: Schema) -> list[Schema]:
    """The plain schemas behind references and unions."""
    found: list[Schema] = []
    seen, unread = set(), list(schemas)
    while unread:
        schema = unread.pop()
        if id(schema) in seen or schema is False:
            continue
        seen.add(id(schema))
        if not isinstance(schema, dict):
            found.append({})
        elif "type" not in schema and "$ref" in schema:
            unread.append(resolve(schema["$ref"], root))
        elif "type" not in schema and (key := next((k for k in COMBINATORS if k in schema), None)):
            unread += schema[key]
        else:
            found.append(schema)
    return found


def _fitting(value: Any, options: list[Schema]) -> list[Schema]:
    """The options that allow a value of this type."""
    kind = _TYPES.get(type(value))

    def allows(option: Schema) -> bool:
        listed = [option["const"]] if "const" in option else option.get("enum", ())
        kinds = option.get("type") or [_TYPES.get(type(each)) for each in listed]
        kinds = [kinds] if isinstance(kinds, str) else kinds
        return not kinds or kind in kinds or (kind == "integer" and "number" in kinds)

    return [option for option in options if allows(option)]
