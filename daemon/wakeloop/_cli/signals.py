"""The signals that reload a daemon, and those that stop it."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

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


def on_stop_signals(stop: Callable[[], object]) -> Callable[[], object]:
    """Call `stop` at each. After the second, exit in a few seconds even if the loop is blocked.

    Call what this returns whenever the loop is started again, since that takes the signals back.
    """
    loop, (reader, writer) = asyncio.get_running_loop(), os.pipe()
    # Where SIGHUP does not reload, as in the demo, it means that the terminal has gone.
    hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL else []
    numbers = (signal.SIGTERM, signal.SIGINT, *hangup)

    def watch() -> None:
        """A handler runs only when the main thread runs Python, which blocked code may never do."""
        received = 0
        while received < 2:
            received += os.read(reader, 1)[0] in numbers
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(lambda: None)  # wakes it, so that handlers run
        time.sleep(_LAST_SECONDS)
        _exit_now()

    def handle(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    os.set_blocking(writer, False)
    for number in numbers:
        signal.signal(number, handle)
    threading.Thread(target=watch, name="wakeloop signals", daemon=True).start()
    signal.set_wakeup_fd(writer)
    return lambda: signal.set_wakeup_fd(writer)


def _exit_now() -> None:
    os.write(2, b"Some code would not stop, so the daemon exits without waiting for it.\n")
    os._exit(1)
