"""How often each of many streams is read.

A read costs about the same for one token as for twenty, so the more streams there are, the less
often each is read.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from anyio.lowlevel import RunVar

_READS_A_SECOND = 2000  # of all streams together
_LONGEST_REST = 0.25
_A_CROWD = 32  # fewer streams are read as fast as they come


class Pacer:
    def __init__(self) -> None:
        self.loading = asyncio.Lock()
        self._streams = 0

    @contextmanager
    def streaming(self) -> Iterator[None]:
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    @property
    def crowded(self) -> bool:
        return self._streams >= _A_CROWD

    async def rest(self) -> None:
        await asyncio.sleep(min(self._streams / _READS_A_SECOND, _LONGEST_REST))


_of_loop: RunVar[Pacer] = RunVar("pacer")


def pacer() -> Pacer:
    """The running loop's."""
    if (found := _of_loop.get(None)) is None:
        _of_loop.set(found := Pacer())
    return found
