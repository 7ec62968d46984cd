"""Name the hook or tool that blocks the event loop, while it does."""

import logging
import sys
import threading
import time
from types import FrameType

import anyio

from .._usercode import culprit

log = logging.getLogger("wakeloop")

_BEAT_SECONDS = 0.25
_STALL_SECONDS = 0.5


async def watch_for_stalls() -> None:
    loop_thread, done, beat = threading.get_ident(), threading.Event(), time.monotonic()

    def watch() -> None:
        reported = None
        while not done.wait(_BEAT_SECONDS):
            if time.monotonic() - beat > _STALL_SECONDS and reported != beat:
                frame: FrameType | None = sys._current_frames().get(loop_thread)
                if who := culprit(frame):
                    reported = beat
                    log.warning("%s is blocking every agent. Await it, or use a thread.", who)

    threading.Thread(target=watch, name="wakeloop stalls", daemon=True).start()
    try:
        while True:
            await anyio.sleep(_BEAT_SECONDS)
            beat = time.monotonic()
    finally:
        done.set()
