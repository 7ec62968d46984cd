"""The tasks that one instance has in flight, kept in step with what its log says is in flight."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any

import anyio
import msgspec

from .._agent.compiled import CompiledAgent
from .._core import notices
from .._core import records as r
from .._core.instance import Instance
from .._core.messages import ToolCall
from .._core.state import Failure
from .._core.usage import NO_USAGE, Usage
from .crash_guard import CrashGuard
from .model_call import ModelCall
from .queue import InputQueue
from .services import Services
from .tool_call import run_tool, send_to_tool

Run = Callable[[], Awaitable[list[r.Record]]]


class _Job(msgspec.Struct):
    scope: anyio.CancelScope
    has_result: bool = False
    done: bool = False


class Jobs:
    """They are bare tasks, since a task group would make each cost three times as much."""

    def __init__(
        self, services: Services, compiled: CompiledAgent, queue: InputQueue, guard: CrashGuard
    ) -> None:
        self.compiled = compiled
        self.crash: Exception | None = None
        self._services, self._queue, self._guard = services, queue, guard
        self._jobs: dict[Hashable, _Job] = {}  # a job stays until the log has closed its work
        self._tasks: set[Any] = set()
        self._model_call: ModelCall | None = None

    @property
    def busy(self) -> bool:
        return bool(self._tasks) and any(not job.done for job in self._jobs.values())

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
        in_flight = {(call.id, call.since): call for call in i.in_flight}
        sends = {(send.id, send.attempts) for send in i.outbox} if i.outbox else ()
        for key in list(self._jobs):
            is_wanted = key == i.model_call or key in in_flight or key in sends
            if not is_wanted and not (job := self._jobs.pop(key)).done:
                job.scope.cancel()
        for record in records:
            if type(record) is r.ModelCalled:
                self._model_call = ModelCall(self.compiled, self._services, i)
                self._start(i.model_call, self._work, self._model_call.run, i, None)
            elif type(record) is r.ToolStarted:
                for key, call in in_flight.items():
                    if call.id == record.id:
                        run = partial(run_tool, self.compiled, self._services, i, call)
                        self._start(key, self._work, run, i, call)

    def is_sending(self, send: r.Outgoing) -> bool:
        return (send.id, send.attempts) in self._jobs

    def send(self, sender: Instance, send: r.Outgoing) -> None:
        self._start((send.id, send.attempts), self._send, sender, send)

    def _start(self, key: Hashable, work: Callable[..., Awaitable[None]], *args: object) -> None:
        self._jobs[key] = job = _Job(anyio.CancelScope())
        self._tasks.add(asyncio.create_task(self._run(job, partial(work, job, *args))))

    async def _run(self, job: _Job, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self.crash = error
        finally:
            job.done = True
            self._tasks.discard(asyncio.current_task())
            self._queue.wake()

    async def _work(self, job: _Job, run: Run, i: Instance, call: ToolCall | None) -> None:
        compiled, observer, records = self.compiled, self._services.observer, None
        began = time.perf_counter()
        with job.scope:
            records = await observer.watched(i, call, run())
        observer.worked(i, call, time.perf_counter() - began)
        if records:  # outside the scope: a result is stored even if it has become late
            job.has_result = True
            is_repeatable = call is None or _is_idempotent(compiled, call)
            is_safe = not (self._guard.is_open or self.compiled.has_blocked)
            await self._queue.add_result(records, is_repeatable and is_safe)

    async def _send(self, job: _Job, sender: Instance, send: r.Outgoing) -> None:
        with job.scope:
            if sender.dry and not send.input:  # only its parent and children hear from it
                outcome: list[r.Record] = [r.Withheld(send.id)]
            elif send.tool:
                outcome = await send_to_tool(self.compiled, self._services, sender, send)
            else:
                outcome = [await self._services.courier.deliver(sender.address, send)]
            self._queue.add_send_outcome(outcome)

    def unreported_usage(self, i: Instance) -> Usage | None:
        """What the model call in flight has used, should it be cancelled now."""
        job = self._jobs.get(i.model_call)
        if job is None or job.has_result or self._model_call is None:
            return None
        usage = self._model_call.stream.usage
        return None if usage == NO_USAGE else usage

    def orphan(self, i: Instance) -> r.Record | None:
        """The record that settles one piece of work which an earlier holder left in flight."""
        if i.model_call and i.model_call not in self._jobs:
            lost = Failure(kind="lost", message="The process stopped during the model call.")
            return r.Retrying(i.model_call, NO_USAGE, lost)
        for call in i.in_flight:
            if (call.id, call.since) not in self._jobs:
                if (i.dry or _is_idempotent(self.compiled, call)) and not self._guard.is_poison:
                    return r.ToolStarted(call.id, call.name, rerun=True)
                return r.ToolAnswered(call.since, notices.lost(call))
        return None


def _is_idempotent(compiled: CompiledAgent, call: ToolCall) -> bool:
    tool = compiled.tools.get(compiled.tool_name(call.name))
    return bool(tool and tool.idempotent)
