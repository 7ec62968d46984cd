"""What the engine tells metrics and tracing. This one listens to nothing."""

from contextlib import AbstractContextManager, nullcontext

from .._core import records as r
from .._core.instance import Instance
from .._core.messages import ToolCall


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
