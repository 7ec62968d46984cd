"""Read a function's signature and docstring: what a model is shown, and how a call is checked."""

import inspect
import math
import re
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any

import msgspec

from .._core.errors import SetupError
from .._shapes import Shape, Wrapper, decodable, is_from

Function = Callable[..., Any]

_ARGUMENT_SECTIONS = re.compile(
    r"""
      ^(?:Args|Arguments|Parameters|Params):[ ]*\n (?:[ ]*\n|[ \t].*\n)*        # Google
    | ^Parameters[ ]*\n-+[ ]*\n (?:[ ]*\n|[ \t].*\n|[\w*, ]+(?::.*)?\n(?!-))*   # NumPy
    | ^[:@](?:param|parameter|arg|argument|type)[ ].*\n (?:[ \t].*\n)*          # Sphinx, Epydoc
    """,
    re.MULTILINE | re.VERBOSE,
)
_FIELD_OPTIONS = ("discriminator", "title", "examples", "json_schema_extra")


class Arguments:
    """The parameters that a model fills in. `notes` describes them, by name."""

    def __init__(self, parameters: list[inspect.Parameter], notes: Mapping[str, str]) -> None:
        self._keys: dict[str, str] = {}  # the model's name for each: its own, or an alias
        self._defaults: dict[str, Callable[[], Any]] = {}  # those that Python would not apply
        self._shown: dict[str, dict[str, Any]] = {}
        fields = []
        for parameter in parameters:
            try:
                fields.append(self._field(parameter, notes.get(parameter.name)))
            except SetupError as error:
                raise SetupError(f"Its parameter {parameter.name!r}: {error}") from None
        struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        self._shape = Shape(struct)
        self.schema = self._shape.schema
        del self.schema["title"]
        properties = self.schema["properties"]
        self.schema["properties"] = {key: properties[key] | self._shown[key] for key in properties}

    def parse(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments. Raises ValueError if `args` do not fit."""
        parsed, given = self._shape.parse(args), {}
        for name, key in self._keys.items():
            if key in args:
                value = getattr(parsed, name)
                given[name] = value.value if isinstance(value, Wrapper) else value
            elif name in self._defaults:
                given[name] = self._defaults[name]()
        return given

    def _field(self, p: inspect.Parameter, note: str | None) -> tuple[str, Any, Any]:
        if p.kind == p.POSITIONAL_ONLY:
            raise SetupError("arguments are passed by name. Remove the / after it.")
        kind, default, key = Any if p.annotation is p.empty else p.annotation, p.default, p.name
        if is_from(default, "dataclasses", "msgspec") and hasattr(default, "default_factory"):
            raise SetupError("field() works only in a class. Give a plain default.")
        metadata = getattr(kind, "__metadata__", ())
        notes = [note, *(each for each in metadata if isinstance(each, str))]
        if any(map(_is_pydantic_field, (default, *metadata))):
            kind, field = _split_field(kind, default)
            notes.append(field.description)
            key = field.validation_alias if isinstance(field.validation_alias, str) else key
            if field.is_required():
                default = p.empty
            else:
                default = field.default
                self._defaults[p.name] = partial(field.get_default, call_default_factory=True)

        self._keys[p.name] = key
        shown = self._shown[key] = {}
        if description := "\n".join(dict.fromkeys(filter(None, notes))):
            shown["description"] = description
        if isinstance(default, str | int | None) or (
            isinstance(default, float) and math.isfinite(default)
        ):
            shown["default"] = default
        optional: Any = {} if default is p.empty else {"default_factory": lambda: None}
        return p.name, decodable(kind), msgspec.field(name=key, **optional)


def _is_pydantic_field(value: Any) -> bool:
    return is_from(value, "pydantic") and hasattr(value, "default_factory")


def _split_field(kind: Any, default: Any) -> tuple[Any, Any]:
    """The type with the field's constraints, and the field for its default and its names."""
    import pydantic

    if type(default).__module__.startswith("pydantic.v1"):
        raise SetupError("Pydantic 1 is not supported. Import Field from pydantic, not from v1.")
    anything = pydantic.ConfigDict(arbitrary_types_allowed=True, defer_build=True)
    declared = kind if default is inspect.Parameter.empty else (kind, default)
    field = pydantic.create_model("Field", __config__=anything, it=declared).model_fields["it"]
    if field.default_factory_takes_validated_data:
        raise SetupError("its default_factory takes an argument. Work the default out in the tool.")
    options = {name: value for name in _FIELD_OPTIONS if (value := getattr(field, name))}
    metadata = [*field.metadata, *([pydantic.Field(**options)] if options else [])]
    return Annotated[field.annotation, *metadata] if metadata else field.annotation, field


def is_unbound_method(function: Function) -> bool:
    """Whether it was defined in a class, and still wants its `self` or `cls`."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    first = next(iter(inspect.signature(function).parameters), None)
    return first in ("self", "cls") and bool(owner) and not owner.endswith("<locals>")


def parameters_of(function: Function, *, skip: int = 0) -> Iterator[inspect.Parameter]:
    """Those that a call can name, with their annotations evaluated."""
    bound = function.keywords if isinstance(function, partial) else {}
    for p in list(inspect.signature(function).parameters.values())[skip:]:
        if p.name in bound or p.kind == p.VAR_POSITIONAL:
            continue
        kind = p.empty if p.annotation is p.empty else _evaluated(p, function)
        if p.kind != p.VAR_KEYWORD:
            yield p.replace(annotation=kind)
        elif getattr(typing.get_origin(kind), "_name", None) == "Unpack":
            (keys,) = typing.get_args(kind)
            for name, each in typing.get_type_hints(keys, include_extras=True).items():
                marked = typing.get_origin(each)
                required = name in keys.__required_keys__ and marked is not typing.NotRequired
                if marked in (typing.Required, typing.NotRequired):
                    (each,) = typing.get_args(each)
                default = p.empty if required or marked is typing.Required else ...
                yield inspect.Parameter(name, p.KEYWORD_ONLY, annotation=each, default=default)


def _evaluated(p: inspect.Parameter, function: Any) -> Any:
    """One at a time, so that the return type may be a name that only a type checker imports."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
    holder = SimpleNamespace(__annotations__={p.name: p.annotation})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)[p.name]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise SetupError(
            f"Cannot read the annotation of {p.name!r}: {error}. "
            "Use a type that is defined or imported at the top of the module."
        ) from None


def docstring_of(function: Function) -> str:
    return inspect.getdoc(function.func if isinstance(function, partial) else function) or ""


def split_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The text without its list of parameters, and what that list says of each."""
    import docstring_parser

    notes: dict[str, str] = {}

    def take(section: re.Match[str]) -> str:
        found = docstring_parser.parse(f"Summary.\n\n{section[0]}").params
        for each in found:
            names = each.arg_name.replace(",", " ").split() if each.description else ()
            notes.update(dict.fromkeys(names, each.description or ""))
        return "" if found or section[0][1:].startswith("type") else section[0]

    return _ARGUMENT_SECTIONS.sub(take, f"{text}\n").strip(), notes
