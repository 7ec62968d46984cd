"""The tasks that one instance has in flight, kept in step with what its log says is in flight."""

import asyncio
import time
from collections.abc import Hashable, Sequence

import anyio
import msgspec

from .._agent.compiled import CompiledAgent
from .._core import notices
from .._core import records as r
from .._core.instance import Instance
from .._core.messages import ToolCall
from .._core.state import Failure
from .._core.usage import NO_USAGE, Usage
from .._tasks import cancel_scope
from .crash_guard import CrashGuard
from .model_call import ModelCall
from .queue import InputQueue
from .services import Services
from .tool_call import run_tool, send_to_tool


class _Job(msgspec.Struct, eq=False):
    work: ModelCall | ToolCall | r.Outgoing
    scope: anyio.CancelScope
    has_result: bool = False


class Jobs:
    """They are bare tasks, since a task group would make each cost three times as much."""

    def __init__(
        self, services: Services, compiled: CompiledAgent, queue: InputQueue, guard: CrashGuard
    ) -> None:
        self.compiled = compiled
        self.crash: Exception | None = None
        self._services, self._queue, self._guard = services, queue, guard
        self._jobs: dict[Hashable, _Job] = {}  # a job stays until the log has closed its work
        self._tasks: dict[_Job, asyncio.Task[None]] = {}  # until they end
        self._loop = asyncio.get_running_loop()

    @property
    def busy(self) -> bool:
        return not self._tasks.keys().isdisjoint(self._jobs.values())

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
            await asyncio.wait(self._tasks.values())

    def follow(self, i: Instance, records: Sequence[r.Record]) -> None:
        """Cancel what a commit closed, and start what it began."""
        wanted: set[Hashable] = {i.model_call}
        for call in i.in_flight:
            wanted.add((call.id, call.since))
        for send in i.outbox:
            wanted.add((send.id, send.attempts))
        for key in self._jobs.keys() - wanted:
            if (job := self._jobs.pop(key)) in self._tasks:
                job.scope.cancel()
        for record in records:
            if type(record) is r.ModelCalled:
                self._start(i.model_call, i, ModelCall(self.compiled, self._services, i))
            elif type(record) is r.ToolStarted:
                for call in i.in_flight:
                    if call.id == record.id:
                        self._start((call.id, call.since), i, call)

    def is_sending(self, send: r.Outgoing) -> bool:
        return (send.id, send.attempts) in self._jobs

    def send(self, sender: Instance, send: r.Outgoing) -> None:
        self._start((send.id, send.attempts), sender, send)

    def _start(self, key: Hashable, i: Instance, work: ModelCall | ToolCall | r.Outgoing) -> None:
        self._jobs[key] = job = _Job(work, cancel_scope())
        self._tasks[job] = self._loop.create_task(self._run(job, self.compiled, i))

    async def _run(self, job: _Job, compiled: CompiledAgent, i: Instance) -> None:
        services, work, records, began = self._services, job.work, None, time.perf_counter()
        try:
            if isinstance(work, r.Outgoing):
                with job.scope:
                    self._queue.add_send_outcome(await self._send(i, work))
                return
            with job.scope:
                if isinstance(work, ModelCall):
                    call, doing = None, work.run()
                else:
                    call, doing = work, run_tool(compiled, services, i, work)
                records = await services.observer.watched(i, call, doing)
            services.observer.worked(i, call, time.perf_counter() - began)
            if records:  # outside the scope: a result is stored even if it has become late
                job.has_result = True
                is_repeatable = call is None or _is_idempotent(compiled, call)
                is_safe = not (self._guard.is_open or self.compiled.has_blocked)
                await self._queue.add_result(records, is_repeatable and is_safe)
        except Exception as error:
            self.crash = error
        finally:
            del self._tasks[job]
            self._queue.wake()

    async def _send(self, sender: Instance, send: r.Outgoing) -> list[r.Record]:
        if sender.dry and not send.input:  # only its parent and children hear from it
            return [r.Withheld(send.id)]
        if send.tool:
            return await send_to_tool(self.compiled, self._services, sender, send)
        return [await self._services.courier.deliver(sender.address, send)]

    def unreported_usage(self, i: Instance) -> Usage | None:
        """What the model call in flight has used, should it be cancelled now."""
        job = self._jobs.get(i.model_call)
        if job is None or job.has_result or not isinstance(job.work, ModelCall):
            return None
        usage = job.work.stream.usage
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
