"""Threads of a source's own, so that a slow one uses up nobody else's."""

from collections.abc import Callable
from typing import TypeVar

import anyio

T = TypeVar("T")


class Threads:
    """Runs at most `count` calls at once, outside the pool that tools share."""

    def __init__(self, count: int = 1) -> None:
        self._limiter = anyio.CapacityLimiter(count)

    async def run(self, function: Callable[..., T], *args: object) -> T:
        """A call that is cancelled goes on in its thread, and is not waited for."""
        return await anyio.to_thread.run_sync(
            function, *args, abandon_on_cancel=True, limiter=self._limiter
        )
