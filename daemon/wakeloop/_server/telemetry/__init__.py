"""Metrics and traces, fed by the engine and the HTTP server."""

from ..._core import records as r
from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._engine.diagnostics import Work
from .metrics import Metrics
from .tracing import Tracing


class Telemetry(Metrics):
    def __init__(self) -> None:
        super().__init__()
        self.tracing = Tracing.if_wanted()

    def watched(self, i: Instance, call: ToolCall | None, work: Work) -> Work:
        return self.tracing.work(i, call, work) if self.tracing else work

    def committed(self, i: Instance, commit: r.Commit) -> None:
        self.count(i.agent, commit)
        if self.tracing:
            self.tracing.committed(i, commit)
