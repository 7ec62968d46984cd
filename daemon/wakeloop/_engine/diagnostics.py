"""What the engine tells metrics and tracing. This one listens to nothing."""

import logging
import sys
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from types import FrameType

import anyio

from .._core import records as r
from .._core.instance import Instance
from .._core.messages import ToolCall
from .._usercode import culprit


class Observer:
    def woke(self, i: Instance, waited_ms: int) -> None:
        """An input from outside is about to be applied."""

    def hook_ran(self, i: Instance, name: str, seconds: float) -> None: ...

    def work(
        self, i: Instance, call: ToolCall | None, records: list[r.Record]
    ) -> AbstractContextManager[object]:
        """Around a tool call, or a model call. By the end, `records` holds what came of it."""
        return nullcontext()

    def committed(self, i: Instance, commit: r.Commit) -> None: ...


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
