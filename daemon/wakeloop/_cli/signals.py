"""The signals that reload a daemon, and those that stop it."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._tasks import Bell

_LAST_SECONDS = 4


@contextmanager
def hangups() -> Iterator[Bell]:
    """A bell that SIGHUP rings, even while the daemon starts or stops and has no event loop."""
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


def on_stop_signals(stop: Callable[[], object]) -> None:
    """Call `stop` at each. After the second, exit in a few seconds even if the loop is blocked."""
    loop, received = asyncio.get_running_loop(), list[int]()

    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 2:
            deadline = threading.Timer(_LAST_SECONDS, _exit_now)
            deadline.daemon = True
            deadline.start()
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    # Where SIGHUP does not reload, as in the demo, it means that the terminal has gone.
    hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL else []
    for number in (signal.SIGTERM, signal.SIGINT, *hangup):
        signal.signal(number, handle)


def _exit_now() -> None:
    os.write(2, b"Some code would not stop, so the daemon exits without waiting for it.\n")
    os._exit(1)
