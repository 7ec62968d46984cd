"""Metrics and traces, fed by the engine and the HTTP server."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..._core import records as r
from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._engine.observer import Observer
from .metrics import Metrics
from .tracing import Tracing


class Telemetry(Observer):
    def __init__(self) -> None:
        self.metrics = Metrics()
        self.tracing = Tracing.if_wanted()

    def woke(self, i: Instance, waited_ms: int) -> None:
        self.metrics.wake_latency.labels(i.agent).observe(waited_ms / 1000)

    def hook_ran(self, i: Instance, name: str, seconds: float) -> None:
        self.metrics.hook_time.labels(i.agent, name).observe(seconds)

    @contextmanager
    def work(self, i: Instance, call: ToolCall | None, records: list[r.Record]) -> Iterator[None]:
        with self.metrics.timing(i, call):
            if self.tracing is None:
                yield
            else:
                with self.tracing.work(i, call, records):
                    yield

    def committed(self, i: Instance, commit: r.Commit) -> None:
        self.metrics.count(i.agent, commit)
        if self.tracing:
            self.tracing.committed(i, commit)
