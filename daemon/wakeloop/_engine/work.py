"""The tasks that one instance has in flight, kept in step with what its log says is in flight."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from .._core import notices
from .._core import records as r
from .._core.instance import Address, Instance
from .._core.messages import ToolCall
from .._core.state import Failure
from .._core.usage import NO_USAGE, Usage
from .kit import Kit
from .model_calls import ModelCall
from .sends import next_sends
from .tool_calls import run_tool

if TYPE_CHECKING:
    from .engine import Engine

Run = Callable[[], Awaitable[list[r.Record]]]


@dataclass
class _Job:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    done: bool = False


class Work:
    """`hand_in` stores a job's records as an input; `ring` says that a job has ended."""

    def __init__(
        self,
        kit: Kit,
        engine: Engine,
        tasks: TaskGroup,
        hand_in: Callable[[list[r.Record]], Awaitable[None]],
        ring: Callable[[], None],
    ) -> None:
        self.kit, self._engine = kit, engine
        self._tasks, self._hand_in, self._ring = tasks, hand_in, ring
        self._jobs: dict[Hashable, _Job] = {}  # a job stays until the log has closed its work
        self._model_call: ModelCall | None = None
        self.deliveries: list[r.Record] = []  # outcomes of sends, not yet committed

    @property
    def busy(self) -> bool:
        return any(not job.done for job in self._jobs.values())

    def follow(self, i: Instance, records: Sequence[r.Record]) -> None:
        """Cancel what a commit closed, and start what it began."""
        in_flight = {call.id: call for call in i.in_flight}
        wanted: set[Hashable] = {i.model_call, *((c.id, c.since) for c in in_flight.values())}
        wanted.update((send.id, send.attempts) for send in i.outbox)
        for key in self._jobs.keys() - wanted:
            self._jobs.pop(key).scope.cancel()
        engine = self._engine
        for record in records:
            if isinstance(record, r.ModelCalled):
                self._model_call = ModelCall(self.kit, engine.store, engine.throttles, i)
                self._start(i.model_call, partial(self._observed, self._model_call.run, i, None))
            elif isinstance(record, r.ToolStarted) and (call := in_flight.get(record.id)):
                run = partial(run_tool, self.kit, engine.journal, i, call)
                self._start((call.id, call.since), partial(self._observed, run, i, call))

    async def _observed(self, run: Run, i: Instance, call: ToolCall | None) -> list[r.Record]:
        records: list[r.Record] = []
        with self._engine.observer.work(i, call, records):
            records += await run()
        return records

    def send_due(self, i: Instance, now: int) -> None:
        for send in next_sends(i):
            if send.until <= now and (send.id, send.attempts) not in self._jobs:
                self._start((send.id, send.attempts), partial(self._send, i.address, send))

    async def _send(self, sender: Address, send: r.Outgoing) -> list[r.Record]:
        outcome = await self._engine.courier.deliver(sender, send)
        self.deliveries.append(outcome)  # losing this costs only a second delivery
        return []

    def _start(self, key: Hashable, run: Run) -> None:
        self._jobs[key] = job = _Job()
        self._tasks.start_soon(self._run, job, run)

    async def _run(self, job: _Job, run: Run) -> None:
        with job.scope:
            records = await run()
            job.scope.shield = True  # a result is stored even if it has just become late
            if records:
                await self._hand_in(records)
        job.done = True
        self._ring()

    def unreported_usage(self, i: Instance) -> Usage | None:
        """What the model call in flight has used, should it be cancelled now."""
        job = self._jobs.get(i.model_call)
        if job is None or job.scope.shield or self._model_call is None:
            return None
        usage = self._model_call.stream.usage
        return None if usage == NO_USAGE else usage

    def orphan(self, i: Instance, may_rerun: bool) -> r.Record | None:
        """The record that settles one piece of work which an earlier holder left in flight."""
        if i.model_call and i.model_call not in self._jobs:
            lost = Failure(kind="lost", message="The process stopped during the model call.")
            return r.Retrying(i.model_call, NO_USAGE, lost)
        for call in i.in_flight:
            if (call.id, call.since) not in self._jobs:
                if (tool := self.kit.tools.get(call.name)) and tool.idempotent and may_rerun:
                    return r.ToolStarted(call.id, call.name, rerun=True)
                return r.ToolAnswered(call.since, notices.lost(call))
        return None
