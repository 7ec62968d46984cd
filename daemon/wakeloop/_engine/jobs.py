"""The tasks that one instance has in flight, kept in step with what its log says is in flight."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

from .._agent.compiled import CompiledAgent
from .._core import notices
from .._core import records as r
from .._core.instance import Address, Instance
from .._core.messages import ToolCall
from .._core.state import Failure
from .._core.usage import NO_USAGE, Usage
from .model_call import ModelCall
from .outbox import next_sends
from .tool_call import run_tool

if TYPE_CHECKING:
    from .scheduler import Engine

Run = Callable[[], Awaitable[list[r.Record]]]


class _Job(msgspec.Struct):
    repeatable: bool  # were its result lost, it would be run again
    scope: anyio.CancelScope
    records: list[r.Record] | None = None
    done: bool = False


class Work:
    """`hand_in` takes a job's records, and whether it is repeatable; `ring` says that it ended.

    Jobs are bare tasks, since a task group would make each cost three times as much.
    """

    def __init__(
        self,
        compiled: CompiledAgent,
        engine: Engine,
        hand_in: Callable[[list[r.Record], bool], Awaitable[None]],
        ring: Callable[[], None],
    ) -> None:
        self.compiled, self._engine = compiled, engine
        self._hand_in, self._ring = hand_in, ring
        self._jobs: dict[Hashable, _Job] = {}  # a job stays until the log has closed its work
        self._tasks: set[Any] = set()
        self._model_call: ModelCall | None = None
        self.deliveries: list[r.Record] = []  # outcomes of sends, not yet committed
        self.crash: Exception | None = None

    @property
    def busy(self) -> bool:
        return any(not job.done for job in self._jobs.values())

    def has_all_of(self, i: Instance) -> bool:
        """Whether something is in flight, and none of it is an earlier holder's."""
        return 0 < len(self._jobs) == bool(i.model_call) + len(i.running)

    @property
    def has_tasks(self) -> bool:
        return bool(self._tasks)

    async def close(self) -> None:
        """Cancel every job, and wait for those that are storing a result."""
        for job in self._jobs.values():
            job.scope.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def follow(self, i: Instance, records: Sequence[r.Record]) -> None:
        """Cancel what a commit closed, and start what it began."""
        in_flight = {call.id: call for call in i.in_flight}
        wanted: set[Hashable] = {i.model_call, *((c.id, c.since) for c in in_flight.values())}
        wanted.update((send.id, send.attempts) for send in i.outbox)
        for key in self._jobs.keys() - wanted:
            if not (job := self._jobs.pop(key)).done:
                job.scope.cancel()
        for record in records:
            if isinstance(record, r.ModelCalled):
                self._call_model(i)
            elif isinstance(record, r.ToolStarted) and (call := in_flight.get(record.id)):
                self._call_tool(i, call)

    def _call_model(self, i: Instance) -> None:
        self._model_call = ModelCall(self.compiled, self._engine.store, self._engine.throttles, i)
        run = partial(self._observed, self._model_call.run, i, None)
        self._start(i.model_call, run, repeatable=True)

    def _call_tool(self, i: Instance, call: ToolCall) -> None:
        run = partial(run_tool, self.compiled, self._engine.journal, i, call)
        repeatable = self._is_idempotent(call)
        self._start((call.id, call.since), partial(self._observed, run, i, call), repeatable)

    def _is_idempotent(self, call: ToolCall) -> bool:
        return call.name in self.compiled.tools and self.compiled.tools[call.name].idempotent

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

    def _start(self, key: Hashable, run: Run, repeatable: bool = False) -> None:
        self._jobs[key] = job = _Job(repeatable, anyio.CancelScope())
        self._tasks.add(asyncio.create_task(self._run(job, run)))

    async def _run(self, job: _Job, run: Run) -> None:
        try:
            with job.scope:
                job.records = await run()
            if job.records:  # outside the scope: a result is stored even if it has become late
                await self._hand_in(job.records, job.repeatable)
        except Exception as error:
            self.crash = error
        finally:
            job.done = True
            self._tasks.discard(asyncio.current_task())
            self._ring()

    def unreported_usage(self, i: Instance) -> Usage | None:
        """What the model call in flight has used, should it be cancelled now."""
        job = self._jobs.get(i.model_call)
        if job is None or job.records or self._model_call is None:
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
                if may_rerun and self._is_idempotent(call):
                    return r.ToolStarted(call.id, call.name, rerun=True)
                return r.ToolAnswered(call.since, notices.lost(call))
        return None
