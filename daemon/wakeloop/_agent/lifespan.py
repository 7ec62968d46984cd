"""An app's `lifespan=`, and the value that it gives to tools and hooks while it is open."""

import asyncio
import inspect
import itertools
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import Any

import anyio

from .._core.errors import SetupError
from .._tasks import Background, backoff, is_ours
from .._usercode import users_traceback

log = logging.getLogger("wakeloop")

Manager = AbstractAsyncContextManager[Any]
LifespanLike = Manager | Callable[..., Manager | AsyncIterator[Any]]

OPEN_SECONDS = 60
CLOSE_SECONDS = 10
_CLOSED: Any = object()


def as_factory(lifespan: Any, app: object) -> Callable[[], Manager]:
    """A function that makes a new context manager, from any form that `App` takes."""
    if isinstance(lifespan, AbstractAsyncContextManager):
        return lambda: lifespan
    if inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    if callable(lifespan) and not inspect.iscoroutinefunction(lifespan):
        parameters = inspect.signature(lifespan).parameters.values()
        needed = [p for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
        if len(needed) < 2:
            return partial(lifespan, *[app] * len(needed))
    raise SetupError(
        f"App(lifespan=) cannot be {lifespan!r}. Pass an @asynccontextmanager function that takes "
        "nothing, or the app, and yields what the tools need."
    )


class Lifespan:
    """The agents of one load of an app share one, so work keeps the value that it began with."""

    def __init__(self, factory: Callable[[], Manager] | None = None) -> None:
        self.factory = factory
        self._value = _CLOSED
        self._holder: Background | None = None
        self._unwanted = asyncio.Event()

    @classmethod
    def of_value(cls, value: Any) -> "Lifespan":
        """One that is open from the start, for a caller that looks after the value itself."""
        lifespan = cls(lambda: nullcontext(value))
        lifespan._value = value
        return lifespan

    @property
    def is_open(self) -> bool:
        return self._value is not _CLOSED

    def value(self) -> Any:
        if self.is_open:
            return self._value
        if self.factory is None:
            raise SetupError(
                "There are no deps. Give the App a lifespan=, or pass deps= to run() or Harness."
            )
        raise SetupError(
            "The app's lifespan has failed, and is being entered again. The log says why."
            if self._holder
            else "The app's lifespan is not open. With a Harness, use `async with`, or pass deps=."
        )

    async def __aenter__(self) -> None:
        await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Raises `SetupError` if it fails or takes too long, and then leaves nothing open."""
        if self.factory is None or self.is_open:
            return
        opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unwanted = asyncio.Event()
        self._holder = Background(partial(self._hold, self.factory, opened))
        try:
            with anyio.move_on_after(OPEN_SECONDS):
                return await opened
            raise SetupError(
                f"The app's lifespan did not yield within {OPEN_SECONDS} s. "
                "Check what it connects to, and move slow work elsewhere."
            )
        except BaseException:
            await self.close()
            raise

    async def _hold(self, factory: Callable[[], Manager], opened: asyncio.Future[None]) -> None:
        """One task enters and leaves it, as a task group or a cancel scope in it requires."""
        for attempt in itertools.count():
            try:
                async with factory() as self._value:
                    if not opened.done():
                        opened.set_result(None)
                    await self._unwanted.wait()
            except BaseException as error:
                if is_ours(error):
                    raise
                failure = f"The app's lifespan failed.\n{users_traceback(error).rstrip()}"
                if not opened.done():
                    return opened.set_exception(SetupError(failure))
                log.error("%s", failure)
            finally:
                self._value = _CLOSED
            if self._unwanted.is_set():
                return None
            await anyio.sleep(backoff(attempt))  # a task that it had started has brought it down

    async def close(self) -> None:
        if not (holder := self._holder):
            return
        self._holder, was_open = None, self.is_open
        self._unwanted.set()
        with anyio.CancelScope(shield=True):
            if was_open and (await asyncio.wait([holder.task], timeout=CLOSE_SECONDS))[1]:
                log.warning("The app's lifespan is cancelled after %d s of closing.", CLOSE_SECONDS)
            holder.task.cancel()  # once, so that its `finally` blocks can still await
            await asyncio.wait([holder.task], timeout=CLOSE_SECONDS)
