"""A Python type or a JSON Schema, as a schema to show a model and a check on what it sends.

msgspec checks a type, as it is quick to import and to run. What it would refuse or pass over goes
to Pydantic.
"""

import dataclasses
import functools
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar

import msgspec
from msgspec import inspect as info

from ._core.errors import SetupError
from ._core.values import encode, freeze, thaw

Schema = dict[str, Any]

_ANYTHING = {"description": "Any JSON."}  # msgspec takes an empty schema for none
_FIRST_FENCE = re.compile(r"```[a-zA-Z]*\s(.*?)```", re.DOTALL)
_WHOLE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)  # JSON may hold one


class Shape:
    def __init__(self, kind: Any) -> None:
        self._validate = None
        if isinstance(kind, Mapping):
            self.schema: Schema = thaw(kind)
            self._validate = _validator(self.schema)
            return
        try:
            kind = decodable(kind)
            self.schema, adapters = _schema_of(kind)
            self._decode = msgspec.json.Decoder(
                kind, dec_hook=functools.partial(_adapt, adapters)
            ).decode
        except (TypeError, NameError) as error:
            raise _no_json_form(error) from None

    def parse(self, value: Any) -> Any:
        """A copy of decoded JSON, as the type. Raises ValueError with a complaint for a model."""
        if self._validate:
            return self._validate(value)
        parsed = self._decode(encode(value))
        return parsed.value if isinstance(parsed, Wrapper) else parsed

    def read(self, text: str) -> Any:
        """Like `parse`, for JSON text that may be in a code fence."""
        return self.parse(unfenced_json(text))

    @property
    def instruction(self) -> str:
        schema = msgspec.json.encode(self.schema).decode()
        return f"Give your final answer as JSON alone, matching this JSON Schema:\n{schema}"


def unfenced_json(text: str) -> Any:
    """The JSON that is the whole text, or else that is in its code fence."""
    problem = ""
    for candidate in (text, *_WHOLE_FENCE.findall(text), *_FIRST_FENCE.findall(text)):
        try:
            return thaw(freeze(msgspec.json.decode(candidate)))  # freezing bounds its depth
        except (ValueError, RecursionError) as error:
            problem = str(error)
    raise ValueError(f"It is not JSON ({problem}).")


# Python types


class Wrapper:
    """Stands, in msgspec, for a type that Pydantic checks as a whole. `value` is the result."""

    adapter: ClassVar[Any]
    strict: ClassVar[bool | None]

    def __init__(self, value: Any) -> None:
        self.value = value


def decodable(kind: Any) -> Any:
    """The type itself, or a `Wrapper` class if it needs Pydantic."""
    parts = list(_parts(kind, set()))
    of_pydantic = [part for part in parts if _needs_pydantic(part)]
    try:
        info.type_info(kind)
    except (TypeError, NameError):
        pass  # such as a union of two dataclasses
    else:
        if not of_pydantic:
            return kind
    try:
        if any(isinstance(part, msgspec.Meta) for part in parts):
            raise SetupError("Pydantic checks this type, and ignores msgspec.Meta. Use its Field.")
        # Unless a model or a validator has rules of its own, `true` is no more a 1 than elsewhere.
        lenient = any(hasattr(p, "__pydantic_validator__") or hasattr(p, "func") for p in parts)
        options = {"adapter": _adapter(kind), "strict": None if lenient else True}
        return type("Wrapper", (Wrapper,), options)
    except SetupError:
        if of_pydantic and all(map(_only_describes, of_pydantic)):
            return kind
        raise


def is_from(value: Any, *packages: str) -> bool:
    """Whether its class, or a base of that, is from one of the packages. Imports none of them."""
    return any(base.__module__.partition(".")[0] in packages for base in type(value).__mro__)


def _parts(kind: Any, seen: set[int]) -> Iterator[Any]:
    """The type and all that it is made of, metadata included, down to Pydantic's models."""
    yield kind
    inner = [*typing.get_args(kind), typing.get_origin(kind)] if typing.get_origin(kind) else []
    if not inner and id(kind) not in seen:
        seen.add(id(kind))
        inner = [getattr(kind, a) for a in ("__value__", "__supertype__") if hasattr(kind, a)]
        if isinstance(kind, type) and not hasattr(kind, "__pydantic_validator__"):
            with suppress(NameError, TypeError):  # whichever library reads it will complain
                inner += typing.get_type_hints(kind, include_extras=True).values()
            if dataclasses.is_dataclass(kind):
                inner += [field.default for field in dataclasses.fields(kind)]
    for each in inner:
        yield from _parts(each, seen)


def _needs_pydantic(part: Any) -> bool:
    if typing.get_origin(part) not in (None, typing.Annotated):
        with suppress(TypeError, NameError):  # msgspec would lose the `int` of `deque[int]`
            return isinstance(info.type_info(part), info.CustomType)
    if not isinstance(part, type):
        return is_from(part, "pydantic", "annotated_types") or (
            hasattr(type(part), "__get_pydantic_core_schema__")
        )
    is_model = hasattr(part, "model_json_schema")  # msgspec hands those over one by one
    marks = ("__get_pydantic_core_schema__", "__pydantic_validator__")
    return not is_model and any(hasattr(part, mark) for mark in marks)


def _only_describes(part: Any) -> bool:
    return hasattr(part, "is_required") and part.is_required() and not (part.metadata or part.alias)


def _adapter(kind: Any) -> Any:
    import pydantic

    try:
        adapter: Any = pydantic.TypeAdapter(kind)
        adapter.json_schema()
    except Exception as error:  # they share no base class
        raise _no_json_form(error) from None
    return adapter


def _adapt(adapters: Mapping[Any, Any], kind: Any, value: Any) -> Any:
    import pydantic

    wrapped = issubclass(kind, Wrapper)
    try:  # as JSON, which is the only form in which a strict model takes a date
        checked = adapters[kind].validate_json(
            encode(value), strict=kind.strict if wrapped else None
        )
    except pydantic.ValidationError as error:
        found = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()]
        raise ValueError("; ".join(f"`{at}`: {why}" if at else why for at, why in found)) from None
    return kind(checked) if wrapped else checked


def _no_json_form(error: Exception) -> SetupError:
    cause = " ".join(re.split(r"\. Set `arbitrary|\n\n", str(error))[0].split()).rstrip(".")
    return SetupError(
        f"A type has no JSON form ({cause}). Use JSON's own types, a dataclass, "
        "a TypedDict, a msgspec Struct or a Pydantic model, or give a JSON Schema."
    )


def _schema_of(kind: Any) -> tuple[Schema, dict[Any, Any]]:
    """The schema, and Pydantic's adapter for each class that msgspec does not know."""
    adapters: dict[Any, Any] = {}

    def collect(cls: Any) -> Schema:
        adapters[cls] = cls.adapter if issubclass(cls, Wrapper) else _adapter(cls)
        return _ANYTHING

    schema = msgspec.json.schema(kind, schema_hook=collect)
    definitions = schema.pop("$defs", {})
    if adapters:
        described, nested = _pydantic_schemas(adapters, taken=definitions)
        schema = msgspec.json.schema(kind, schema_hook=lambda cls: described[cls] or _ANYTHING)
        definitions = schema.pop("$defs", {}) | nested
    _name_time_formats(info.type_info(kind), schema, dict(definitions))
    schema = _spelled_out(schema, definitions)  # providers want that of the top level
    used = _used(schema, definitions)
    return {**schema, "$defs": used} if used else schema, adapters


def _pydantic_schemas(
    adapters: Mapping[Any, Any], taken: Schema
) -> tuple[dict[Any, Schema], Schema]:
    """All in one go, so that Pydantic keeps apart two models of one name."""
    import pydantic

    inputs: Any = [(cls, "validation", adapter) for cls, adapter in adapters.items()]
    suffix = ""
    while True:
        template = f"#/$defs/{{model}}{suffix}"
        roots, shared = pydantic.TypeAdapter.json_schemas(inputs, ref_template=template)
        nested = {name + suffix: each for name, each in shared.get("$defs", {}).items()}
        if nested.keys().isdisjoint(taken):
            return {cls: _spelled_out(root, nested) for (cls, _), root in roots.items()}, nested
        suffix += "_"


def _spelled_out(schema: Schema, definitions: Schema) -> Schema:
    rest = {key: value for key, value in schema.items() if key != "$ref"}
    return {**definitions.get(schema.get("$ref", "").rpartition("/")[2], {}), **rest}


def _used(schema: Schema, definitions: Schema) -> Schema:
    names: set[str] = set()
    unread = [schema]
    while unread:
        found = set(re.findall(r'"#/\$defs/([^"]+)"', encode(unread.pop()).decode()))
        unread += [definitions[name] for name in (found - names) & definitions.keys()]
        names |= found
    return {name: each for name, each in definitions.items() if name in names}


def _name_time_formats(kind: info.Type, schema: Any, unvisited: Schema) -> None:
    """msgspec shows a time that may lack a zone as any string, which leaves a model guessing."""
    if not isinstance(schema, dict):
        return
    inner = [(kind, option) for option in schema.get("anyOf", ())]
    match kind:
        case info.Metadata():
            inner = [(kind.type, schema)]
        case info.UnionType():
            inner = [(each, schema) for each in kind.types]
        case info.DateTimeType() | info.TimeType() if schema.get("type") == "string":
            schema["format"] = "time" if isinstance(kind, info.TimeType) else "date-time"
        case info.CollectionType():
            inner.append((kind.item_type, schema.get("items")))
        case info.TupleType():
            inner += zip(kind.item_types, schema.get("prefixItems", ()), strict=False)
        case info.DictType():
            inner.append((kind.value_type, schema.get("additionalProperties")))
        case info.StructType() | info.DataclassType() | info.TypedDictType():
            name = schema.get("$ref", "").rpartition("/")[2]
            if unvisited.get(name, {}).get("title") == kind.cls.__name__:
                fields = unvisited.pop(name).get("properties", {})
                inner = [(field.type, fields.get(field.encode_name)) for field in kind.fields]
    for each, part in inner:
        _name_time_formats(each, part, unvisited)


# JSON Schemas


def _validator(schema: Schema) -> Callable[[Any], Any]:
    import jsonschema
    import referencing

    dialect: Any = jsonschema.validators.validator_for(schema)
    formats = jsonschema.FormatChecker(())
    formats.checks("regex", ValueError)(lambda text: bool(_searcher(str(text))))
    try:
        dialect.check_schema(schema, format_checker=formats)
    except jsonschema.SchemaError as error:
        raise SetupError(f"That is not a valid JSON Schema: {error.message}.") from None

    def pattern(_validator: Any, wanted: str, value: Any, _schema: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not _searcher(wanted)(value):
            yield jsonschema.ValidationError(f"{value!r} does not match {wanted!r}")

    # Without `$schema`, which would bring the plain dialect back at a reference to the root, and
    # with an empty registry, so that no `$ref` is fetched from the network.
    validator = jsonschema.validators.extend(dialect, {"pattern": pattern})(  # type: ignore[no-untyped-call]
        {key: value for key, value in schema.items() if key != "$schema"},
        registry=referencing.Registry(),
    )

    def check(value: Any) -> Any:
        if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
            raise ValueError(f"{error.message} - at `{error.json_path}`")
        return thaw(value)

    return check


@functools.lru_cache(maxsize=1024)
def _searcher(pattern: str) -> Callable[[str], object]:
    """JSON Schema's patterns are JavaScript's, but those written in Python are often Python's."""
    with suppress(re.error):
        return re.compile(pattern).search
    import regress

    for flags in ("u", ""):
        with suppress(regress.RegressError):
            return regress.Regex(pattern, flags).find
    raise ValueError(f"{pattern!r} is not a regular expression")
