"""Call code that a user wrote, and describe how it failed."""

import asyncio
import ctypes
import inspect
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Generator
from pathlib import Path
from types import FrameType, coroutine
from typing import Any, cast

import anyio

from ._config import mask
from ._core.values import clean
from ._tasks import is_ours, note_abandoned

_PLUMBING = (str(Path(__file__).parent) + "/", str(Path(anyio.__file__).parent), "<frozen ")
_LONGEST_TRACEBACK = 8000
_MOST_IGNORED = 3  # cancellations. Honest clean-up in nested `finally` blocks also meets a few


class Raised(Exception):
    """User code raised `error`."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(describe(error))
        self.error = error


class TimedOut(Exception):
    pass


async def call(function: Callable[[], Any], timeout: float, name: str = "") -> Any:
    """Call it, await what it returns if need be, and let only our own cancellation through."""
    result = begin(function, name=name)
    return await finish(result, timeout, name) if inspect.isawaitable(result) else result


def begin(function: Callable[..., Any], *args: object, name: str = "") -> Any:
    """The first half of `call`. `culprit` finds `name` in the frame of either half."""
    try:
        return function(*args)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and is_ours(error):
            raise
        raise Raised(error) from None


async def finish(result: Awaitable[Any], timeout: float, name: str = "") -> Any:
    steps: Any = result if inspect.iscoroutine(result) else _awaiting(result)
    try:
        try:
            awaited = steps.send(None)
        except StopIteration as done:  # most hooks never wait, and so need no timer
            return done.value
        return await _Watch(timeout, name).go_on(steps, awaited)
    except BaseException as error:
        if isinstance(error, TimedOut) or is_ours(error):
            raise
        raise Raised(error) from None


async def _awaiting(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class _Watch:
    """Stands between a task and a user's coroutine, so that it can stop resuming that coroutine.

    No cancel scope ends a loop that catches every exception. Once its time is up, the coroutine is
    cancelled each second. If it keeps ignoring cancellation, from here or outside, it is abandoned.
    """

    def __init__(self, timeout: float, name: str) -> None:
        self._task = task = cast(asyncio.Task[Any], asyncio.current_task())
        self._name, self._cancelling = name, task.cancelling()
        self._strikes = self._ignored = 0
        self._give_up_at = math.inf
        self._alarm = task.get_loop().call_later(min(timeout, 1e9), self._strike)

    def _strike(self) -> None:
        self._strikes += 1
        self._task.cancel()
        self._alarm = self._task.get_loop().call_later(1, self._strike)

    @coroutine
    def go_on(self, steps: Any, awaited: Any) -> Generator[Any, None, Any]:
        try:
            while True:
                try:
                    yield awaited
                except BaseException as error:
                    awaited = self._throw(steps, error)
                else:
                    awaited = steps.send(None)
        except StopIteration as done:
            return done.value
        except asyncio.CancelledError:
            if self._strikes and self._cancellations() <= self._strikes:
                raise TimedOut from None
            raise
        finally:
            self._alarm.cancel()
            for _ in range(self._strikes):
                self._task.uncancel()

    def _cancellations(self) -> int:
        return self._task.cancelling() - self._cancelling

    def _throw(self, steps: Any, error: BaseException) -> Any:
        if not isinstance(error, asyncio.CancelledError):
            return steps.throw(error)
        if time.monotonic() > self._give_up_at:
            # Collecting it would raise GeneratorExit in it, which it would ignore too.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(steps))
            why = "ignores cancellation, and is not resumed again. Let it raise CancelledError"
            note_abandoned(self._name or "A function", why)
            raise error
        awaited = steps.throw(error)
        self._ignored = self._ignored + 1 if self._cancellations() > 0 else 0
        if self._ignored <= _MOST_IGNORED:
            self._give_up_at = (
                time.monotonic() + 0.9 if self._ignored == _MOST_IGNORED else math.inf
            )
        return awaited


def culprit(frame: FrameType | None) -> str | None:
    """Whose code a thread is in, and at which line, given its innermost frame."""
    place = None
    while frame:
        if frame.f_code in (begin.__code__, finish.__code__) and (
            name := frame.f_locals.get("name")
        ):
            return f"{name}, at {place}," if place else str(name)
        if not frame.f_code.co_filename.startswith(_PLUMBING):
            place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        frame = frame.f_back
    return None


def describe(error: BaseException) -> str:
    name = type(error).__name__
    try:
        said = str(error)
    except Exception:  # its __str__ is users' code too
        said = ""
    return clean(mask(f"{name}: {said}" if said else name))


def users_traceback(error: BaseException) -> str:
    """The traceback without Wakeloop's own frames."""
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_PLUMBING)]
        link = link.__cause__ or link.__context__
    return clean(mask("".join(summary.format())))[-_LONGEST_TRACEBACK:]
