"""SIGHUP, which must not kill a daemon, not even while it starts or stops."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from .._tasks import Bell


@contextmanager
def hangups() -> Iterator[Bell]:
    """A bell that SIGHUP rings. A loop's own handler would last only as long as the loop."""
    bell = Bell()

    def ring(*_: object) -> None:
        try:
            asyncio.get_running_loop().call_soon_threadsafe(bell.ring)
        except RuntimeError:  # there is no loop, so nobody is waiting yet
            bell.ring()

    signal.signal(signal.SIGHUP, ring)
    try:
        yield bell
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
