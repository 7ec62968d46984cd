"""Check and use the options that several hooks take."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TypeVar

from wakeloop import Agent, SetupError, State, Tool
from wakeloop.models import Model

T = TypeVar("T")
Tools = str | Tool | Callable[..., object] | Sequence[str | Tool | Callable[..., object]]


async def called(function: Callable[..., T | Awaitable[T]], *arguments: object) -> T:
    """The result of a user's function, sync or async."""
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


def check_count(option: str, value: object, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise SetupError(f"{option} is a whole number that is {least} or more, not {value!r}.")


def check_function(option: str, value: object, *, of: str) -> None:
    if value is not None and not callable(value):
        raise SetupError(f"{option} is a function of {of}, not {value!r}.")


def as_model(option: str, model: str | Model | None) -> Model | None:
    """The model behind a name, so that a misspelt one is refused before it is needed."""
    try:
        return Agent("any", model=model).model
    except SetupError as error:
        raise SetupError(f"{option}: {error}") from None


def as_seconds(option: str, time: str | float) -> float:
    """A time that is written as an agent's `retain` is."""
    with suppress(SetupError):
        if duration := Agent("any", retain=time).retain:
            return duration.total_seconds()
    raise SetupError(f'{option} is a time such as "1h" or "30m", or seconds, not {time!r}.')


def name_of(tool: object) -> str:
    """The name of a tool, from the tool, its function or the name itself. Empty if it has none."""
    name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", ""))
    return name if isinstance(name, str) else ""


def name_globs(option: str, tools: Tools) -> list[str]:
    """From tools, their functions, or globs of their names."""
    given = tools if isinstance(tools, list | tuple) else [tools]
    globs = list(map(name_of, given))
    # A permission's brackets would match nothing here, and the guard would let every call through.
    if not globs or not all(glob and "(" not in glob for glob in globs):
        raise SetupError(f"{option} takes tools, or names such as 'send_*', not {tools!r}.")
    return globs


def present_name(s: State, tool: str) -> str:
    return s.renamed_tools.get(tool, tool)


def all_names(s: State, tool: str) -> list[str]:
    """A tool's present name, and then its former ones."""
    present = present_name(s, tool)
    return [present, *(old for old, new in s.renamed_tools.items() if new == present)]


def is_among(s: State, tool: str, globs: Iterable[str]) -> bool:
    """Whether one of the globs matches the tool, under its present name or a former one."""
    names = all_names(s, tool) if s.renamed_tools else [tool]
    for glob in globs:
        for name in names:
            if fnmatchcase(name, glob):
                return True
    return False
