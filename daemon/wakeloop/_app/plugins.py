"""From a name in a TOML file to the hook, tool, source or model that it stands for.

A name is an entry point in the group `wakeloop.KIND`, or `module:attribute`. A table gives it
options: `{use = "budget", turns = 30}`.
"""

import inspect
import os
import pkgutil
import re
import types
import typing
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

import msgspec

from .._agent.hooks import Hook
from .._core.spelling import suggest
from ..tools import Tool
from .places import Place

Kind = Literal["hooks", "tools", "sources", "models"]

_REFERENCE = re.compile(r"[\w.]+:[\w.]+")
_WRAPPERS: dict[str, Callable[..., Any]] = {"hooks": Hook, "tools": Tool}
_MAKES = re.compile(r"\b(Hooks?|Tool|Toolset)\b")
_TEXTS = {str, Path, os.PathLike[str], type(None)}
_SCALARS = {int, float, bool, type(None)}


def build(
    kind: Kind,
    place: Place,
    default_name: str | None = None,
    source: Callable[[Place], Any] | None = None,
) -> Any:
    """`source` finds the file's sources, for a hook whose first argument or `via` takes them."""
    options = place.table() if isinstance(place.value, dict) else {"use": place}
    named = options.pop("use", None) or place._replace(value=default_name)
    if named.value is None:
        place.fail('say which one: add use = "NAME".')
    if _REFERENCE.fullmatch(name := named.name()):
        found = imported(named)
        is_factory = callable(found) and (kind not in _WRAPPERS or _makes_one(found))
    else:
        points = entry_points(group=f"wakeloop.{kind}")
        matches = [point for point in points if point.name == name.lower()]
        if not matches:
            named.fail(
                f"{name!r} is not among the {kind}. {suggest(name, points.names)} "
                'Name your own as "module:attribute".'
            )
        with named.blamed():
            found, is_factory = matches[0].load(), True

    if is_factory:
        if default_name and "name" not in options and "name" in inspect.signature(found).parameters:
            options["name"] = place._replace(value=default_name)
        if source and "source" in options and _takes_sources(found):
            sources = [source(each) for each in options.pop("source").items()]
            return call(found, options, place, *sources)
        if source and "via" in options and _takes_via(found):
            via = source(options.pop("via"))
            return call(found, options, place, via=via)
        return call(found, options, place)
    if options and kind not in _WRAPPERS:
        place.fail(f"{name} is ready made, and takes no options.")
    return call(_WRAPPERS[kind], options, place, found) if options else found


def _takes_sources(factory: Callable[..., Any]) -> bool:
    first = next(iter(inspect.signature(factory).parameters.values()), None)
    return bool(first and re.search(r"\b(Push|Pull)Source\b", str(first.annotation)))


def _takes_via(factory: Callable[..., Any]) -> bool:
    """A hook of the user's own may have a `via` that is plain text."""
    via = inspect.signature(factory).parameters.get("via")
    return bool(via and re.search(r"\b(Via|PushSource|PullSource)\b", str(via.annotation)))


def _makes_one(found: Any) -> bool:
    """Whether it makes a hook or a tool, rather than being one. Its annotation says so."""
    if isinstance(found, Hook | Tool) or inspect.isclass(found):
        return inspect.isclass(found)
    return bool(_MAKES.search(str(inspect.signature(found).return_annotation)))


def imported(place: Place) -> Any:
    name = place.name()
    if not _REFERENCE.fullmatch(name):
        place.fail(f'expected "module:attribute", not {name!r}.')
    module_name, _, attribute = name.partition(":")
    with place.blamed():
        try:
            module = pkgutil.resolve_name(f"{module_name}:")
        except ModuleNotFoundError as error:
            if not module_name.startswith(error.name or "?"):
                raise
            place.fail(f"there is no module {module_name!r} beside this file, or installed.")
        if not hasattr(module, attribute.partition(".")[0]):
            public = (each for each in vars(module) if not each.startswith("_"))
            place.fail(f"{module_name} has no {attribute!r}. {suggest(attribute, public)}")
        return pkgutil.resolve_name(name)


def call(
    function: Callable[..., Any],
    options: Mapping[str, Place],
    place: Place,
    *args: Any,
    **ready: Any,
) -> Any:
    """Call it with the options, once each is known to be one that it takes."""
    every = enumerate(_signature(function).parameters.values())
    parameters = [p for n, p in every if n >= len(args) or p.kind == p.KEYWORD_ONLY]
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    values = dict(ready)
    for name, option in options.items():
        if name not in named and not takes_any:
            option.fail(f"there is no such key. {suggest(name, named)}")
        values[name] = _argument(option, named[name].annotation if name in named else Any)
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in values:
            place.fail(f"the key {name!r} is missing. Add it.")
    with place.blamed():
        return function(*args, **values)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except NameError:  # an annotation that only a type checker can resolve
        return inspect.signature(function)


def _argument(place: Place, annotation: Any) -> Any:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    kinds = set(typing.get_args(annotation)) if is_union else {annotation}
    if isinstance(place.value, dict) and any(getattr(k, "__name__", "") == "Model" for k in kinds):
        return build("models", place)
    ours = [k for k in kinds if inspect.isclass(k) and k.__module__.startswith("wakeloop")]
    if isinstance(place.value, dict) and len(ours) == 1 and "use" not in place.value:
        return call(ours[0], place.table(), place)  # such as a Price, or an Smtp
    wants_code = "Callable" in str(annotation) and str not in kinds
    if wants_code and isinstance(place.value, str) and _REFERENCE.fullmatch(place.name()):
        return imported(place)
    value = plain(place)
    if str in kinds and kinds <= _TEXTS and not isinstance(value, str):
        place.fail(f"expected a string in quotes, not {type(value).__name__}.")
    if kinds <= _SCALARS:  # "${PORT}" is text until here
        try:
            return msgspec.convert(value, annotation, strict=False)
        except msgspec.ValidationError as error:
            place.fail(f"{error}.")
    return value


def plain(place: Place) -> Any:
    """The value with its variables filled in. `{use = "module:attribute"}` is that object."""
    if isinstance(place.value, str):
        return place.string()
    if isinstance(place.value, list):
        return [plain(item) for item in place.items()]
    if not isinstance(place.value, dict):
        return place.value
    table = place.table()
    if table.keys() == {"use"} and _REFERENCE.fullmatch(str(table["use"].value).strip()):
        return imported(table["use"])
    return {key: plain(item) for key, item in table.items()}
