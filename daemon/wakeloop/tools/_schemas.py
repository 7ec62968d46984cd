"""Rewrite a tool's JSON Schema into one that providers accept.

A provider that refuses one tool's schema refuses the whole request, so this keeps one odd tool from
breaking an agent. Arguments are still checked against the schema as it was written.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from .._core.values import encode, thaw

Schema = Mapping[str, Any]

COMBINATORS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_ROOT = (*COMBINATORS, "not", "enum", "const", "$ref")
_HOLD_SCHEMAS = (
    *COMBINATORS,
    *("items", "prefixItems", "additionalItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties", "unevaluatedItems"),
)
_HOLD_NAMED_SCHEMAS = (
    "properties",
    "patternProperties",
    "dependentSchemas",
    "$defs",
    "definitions",
)


def for_providers(schema: Schema) -> dict[str, Any]:
    """A copy in the 2020-12 dialect, whose root is a plain object."""
    shown = in_current_dialect(schema)
    for part in subschemas(shown):
        if part.get("type") == "array":
            part.setdefault("items", {})  # OpenAI wants it
        if "pattern" in part and not _is_python_pattern(part["pattern"]):  # nor does it take these
            _describe(part, f"It must match the pattern {part.pop('pattern')}")
    return shown if shown.keys().isdisjoint(_NOT_AT_THE_ROOT) else _with_plain_root(shown)


def unusable_rules(schema: Schema) -> Iterator[tuple[dict[str, Any], str]]:
    """Each part with a rule that cannot be applied, and that rule's keyword."""
    parts = list(subschemas(schema))
    has_names = any("$id" in part or "$anchor" in part for part in parts)  # only paths are followed
    for part in parts:
        if "$ref" in part and not has_names and resolve(part["$ref"], schema) is None:
            yield part, "$ref"
        if not all(map(_is_python_pattern, part.get("patternProperties", ()))):
            yield part, "patternProperties"


def in_current_dialect(schema: Schema) -> dict[str, Any]:
    """A copy in which the forms of drafts 3 to 7 that 2020-12 forbids are replaced."""
    copy: dict[str, Any] = thaw(schema)
    for part in subschemas(copy):
        part.pop("$schema", None)
        if isinstance(part.get("items"), list):
            part["prefixItems"], part["items"] = part["items"], part.pop("additionalItems", {})
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(part.get(flag), bool) and part.pop(flag) and bound in part:
                part[flag] = part.pop(bound)
        if not isinstance(part.get("required", []), list):
            del part["required"]
        if isinstance(properties := part.get("properties"), dict):
            for name, each in properties.items():
                if isinstance(each, dict) and each.get("required") is True:
                    part["required"] = sorted({*part.get("required", ()), name})
    return copy


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema and each within it. The caller may change one before those within are read."""
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            if key in _HOLD_SCHEMAS:
                yield from subschemas(value)
            elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                yield from subschemas(list(value.values()))


def resolve(reference: str, root: Schema) -> Any:
    """What a reference such as `#/$defs/Name` points to, or None."""
    start, *steps = reference.split("/")
    found: Any = root if start == "#" else None
    try:
        for step in steps:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return found


def _is_python_pattern(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True


def _with_plain_root(root: dict[str, Any]) -> dict[str, Any]:
    """One object with the properties of every alternative, and the alternatives in words."""
    merged = _merged(root, root, ())
    moved = {key: root[key] for key in COMBINATORS if key in root}
    pointing_in = [
        part
        for part in subschemas([merged, moved])
        if part.get("$ref", "").startswith(tuple(f"#/{key}/" for key in moved))
    ]
    for part in {id(each): each for each in pointing_in}.values():
        part["$ref"] = "#/$defs/Alternatives" + part["$ref"].removeprefix("#")
    if pointing_in:
        merged["$defs"] = {**merged.get("$defs", {}), "Alternatives": moved}
    return merged


def _merged(schema: Any, root: Schema, within: tuple[int, ...]) -> dict[str, Any]:
    if not isinstance(schema, dict) or id(schema) in within:
        return {}
    within = (*within, id(schema))
    merged = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))

    referred = [resolve(schema["$ref"], root)] if "$ref" in schema else []
    for each in (*referred, *schema.get("allOf", ())):
        part = _merged(each, root, within)
        _describe(merged, part.get("description", ""))
        merged = {key: part[key] for key in ("type",) if key in part} | merged
        required += part.get("required", ())
        for name, wanted in part.get("properties", {}).items():
            known = properties.setdefault(name, wanted)
            if isinstance(known, dict) and isinstance(wanted, dict):
                properties[name] = wanted | known

    for key, how_many in (("anyOf", "at least"), ("oneOf", "exactly")):
        if not (options := [_merged(each, root, within) for each in schema.get(key, ())]):
            continue
        offered = [option.get("properties", {}) for option in options]
        for name in dict.fromkeys(name for each in offered for name in each):
            forms = list(
                {encode(each[name]): each[name] for each in offered if name in each}.values()
            )
            properties.setdefault(name, forms[0] if len(forms) == 1 else {"anyOf": forms})
        needed = [option.get("required", ()) for option in options]
        required += [name for name in needed[0] if all(name in each for each in needed)]
        listed = "; ".join(map(_in_words, options))
        _describe(merged, f"The arguments must fit {how_many} one of: {listed}.")

    if "not" in schema:
        _describe(merged, f"The arguments must not fit {encode(schema['not']).decode()}.")
    required = list(dict.fromkeys(required))
    return merged | {"properties": properties} | ({"required": required} if required else {})


def _in_words(option: Schema) -> str:
    properties, required = option.get("properties", {}), option.get("required", ())
    words = []
    for name in dict.fromkeys([*required, *properties]):
        wanted = each if isinstance(each := properties.get(name), dict) else {}
        values = [wanted["const"]] if "const" in wanted else wanted.get("enum", ())
        fixed = f" = {encode(values[0]).decode()}" if len(values) == 1 else ""
        words.append(f"{'' if name in required else 'optional '}{name}{fixed}")
    return f"({', '.join(words)}) {option.get('description', '')}".rstrip()


def _describe(schema: dict[str, Any], sentence: str) -> None:
    if sentence:
        schema["description"] = f"{schema.get('description', '')}\n{sentence}".lstrip()
