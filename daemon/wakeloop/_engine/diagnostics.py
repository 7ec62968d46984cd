"""What the engine tells the log, metrics and tracing."""

import logging
import sys
import threading
import time
from collections.abc import Awaitable
from types import FrameType

import anyio

from .._agent.compiled import CompiledAgent
from .._core import records as r
from .._core.instance import Instance
from .._core.messages import ToolCall
from .._usercode import culprit

UNDRAINED_INBOX = (
    "events reach its inbox, but no hook takes them out, so the model never sees them. "
    "Add deliver() from wakeloop_hooks to its hooks."
)

Work = Awaitable[list[r.Record]]


class Observer:
    """This one listens to nothing."""

    def woke(self, i: Instance, waited_ms: int) -> None:
        """An input from outside is about to be applied."""

    def hook_ran(self, i: Instance, name: str, seconds: float) -> None: ...

    def watched(self, i: Instance, call: ToolCall | None, work: Work) -> Work:
        """What to await in place of a tool call, or with no `call` of a model call."""
        return work

    def worked(self, i: Instance, call: ToolCall | None, seconds: float) -> None: ...

    def committed(self, i: Instance, commit: r.Commit) -> None: ...


log = logging.getLogger("wakeloop")

_BEAT_SECONDS = 0.25
_STALL_SECONDS = 0.5


def log_commit(compiled: CompiledAgent, i: Instance, commit: r.Commit) -> None:
    for record in commit.records if i.failure else ():
        if type(record) is r.Failed:
            trace = f"\n{record.error.traceback.rstrip()}" if record.error.traceback else ""
            log.error("%s failed. %s%s", i.address, record.error, trace, extra=i.address._asdict())
    if type(first := commit.records[0]) is r.DeadLetter:
        log.error("%s gave up on a send. %s", i.address, first.why)
    if type(first) is r.EventReceived and first.fills_inbox and not (i.timers or i.in_run):
        unheeded = not any(isinstance(record, r.Patched) for record in commit.records)
        if unheeded and not (i.held or any(hook.drains_inbox for hook in compiled.agent.hooks)):
            compiled.warn_once("inbox", UNDRAINED_INBOX)


async def watch_for_stalls() -> None:
    """Name the hook or tool that blocks the event loop, while it does."""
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
