"""Metrics and traces, fed by the engine and the HTTP server."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ..._core import records as r
from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._engine.diagnostics import Observer
from .metrics import Metrics
from .tracing import Tracing


class Telemetry(Observer):
    def __init__(self) -> None:
        self.metrics = Metrics()
        self.tracing = Tracing.if_wanted()

    def woke(self, i: Instance, waited_ms: int) -> None:
        self.metrics.wake_latency(i.agent).observe(waited_ms / 1000)

    def hook_ran(self, i: Instance, name: str, seconds: float) -> None:
        self.metrics.hook_time(i.agent, name).observe(seconds)

    def work(
        self, i: Instance, call: ToolCall | None, records: list[r.Record]
    ) -> AbstractContextManager[object]:
        timing = self.metrics.timing(i, call)
        return _both(timing, self.tracing.work(i, call, records)) if self.tracing else timing

    def committed(self, i: Instance, commit: r.Commit) -> None:
        self.metrics.count(i.agent, commit)
        if self.tracing:
            self.tracing.committed(i, commit)


@contextmanager
def _both(
    outer: AbstractContextManager[object], inner: AbstractContextManager[object]
) -> Iterator[None]:
    with outer, inner:
        yield
