"""Find the instance that kills the process, without blaming those that died beside it.

A lease that ran out may mean that its holder died. The second try is like any other. The third runs
while no other instance is on its third, so if that one dies too, the instance is the cause.
"""

from collections.abc import Awaitable, Callable

import anyio

from .._core.state import Failure

POISON = Failure(
    kind="poison",
    message="The process died three times at this step, the last time with no other suspect. "
    "Mend the cause and resume, or set the change aside with resume --skip.",
)


class Trial:
    """`note` stores how many retries have begun; `dock` is shared by the daemon's workers."""

    def __init__(self, note: Callable[[int], Awaitable[None]], dock: anyio.Semaphore) -> None:
        self.is_open = self.guilty = False
        self._note, self._dock = note, dock
        self._in_dock = False

    async def open(self, retries: int) -> None:
        self.is_open, self.guilty = True, retries >= 2
        if retries == 1:
            await self._dock.acquire()
            self._in_dock = True
        if not self.guilty:
            await self._note(retries + 1)  # only now: waiting for the dock was no try

    async def close(self) -> None:
        if self.is_open:
            await self._note(0)
            self.is_open = self.guilty = False
            self.leave()

    def leave(self) -> None:
        if self._in_dock:
            self._in_dock = False
            self._dock.release()
