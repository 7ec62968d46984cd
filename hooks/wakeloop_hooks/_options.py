"""Check and use the options that several hooks take."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeVar

from wakeloop import Agent, SetupError
from wakeloop.models import Model

A = TypeVar("A")
T = TypeVar("T")


async def called(function: Callable[[A], T | Awaitable[T]], argument: A) -> T:
    """The result of a user's function, sync or async."""
    result = function(argument)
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
