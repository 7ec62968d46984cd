"""Play a recorded run again, on the engine's own worker.

The record sets the pace. For each of its commits the replay moves its clock there and takes the
same kind of input: the event itself, the result of the same call, or a new answer from the model.
So a replay that does as the record did makes the same commits. One that does otherwise passes over
what does not fit, does what it needs to reach the next turn, and goes on alone at the end.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import anyio

from .._agent.chain import complaint_about
from .._agent.compiled import CompiledAgent
from .._core import records as r
from .._core.inputs import next_alarm
from .._core.instance import Instance
from .._core.messages import ToolCall
from .._core.state import Failure
from .._core.subscriptions import id_of, start_ms
from .._core.usage import NO_USAGE
from .._core.values import same
from .._engine.capacity import Capacity
from .._engine.dry import seeming_dry, would_act
from .._engine.model_call import ModelCall
from .._engine.outbox import Courier
from .._engine.services import Services
from .._engine.stepping import SteppedWorker
from .._engine.throttle import Throttles
from .._engine.tool_call import run_tool
from .._history.runs import RecordedCall, RecordedInput, RecordedRun
from .._store.journal import Journal, Step
from .._store.mailbox import Mailbox
from .._store.names import Names
from .agents import Agents
from .history import History
from .matching import Matcher, Tree
from .past_store import PastStore, Writes

Divergence = Literal["stand-in", "stopped"]

_MOST_ALARMS = 100  # after the record has ended
_WAITED = Failure(kind=r.HELD_BACK, message="The recorded call was tried again here.")


class _Diverged(Exception):
    """A call has neither a recorded answer nor a stand-in."""


@dataclass
class _Family:
    """What a replay shares with its sub-agents."""

    history: History
    agents: dict[str, CompiledAgent]
    stand_ins: frozenset[str]
    divergences: dict[RecordedCall, Divergence] = field(default_factory=dict)
    writes: Writes = field(default_factory=dict)


async def replay(
    recorded: Tree, agents: Agents, history: History
) -> tuple[Tree, dict[RecordedCall, Divergence]]:
    """What the present app does, and which of those calls the record could not answer."""
    offered = {run.address.agent: run.after.definition.tools for run in recorded.runs()}
    family = _Family(history, await agents.ready_for(offered), frozenset(agents.stand_ins))
    root = _Replay(family, recorded.run.before, recorded)
    with suppress(_Diverged):
        await root.play()
    return root.tree, family.divergences


class _Replay:
    """Of one instance. A sub-agent's is played when its parent comes to need its answer."""

    def __init__(
        self,
        family: _Family,
        start: Instance,
        recorded: Tree,
        task: r.MessageReceived | None = None,
    ) -> None:
        self.tree = Tree(RecordedRun(start), {})
        self._family, self._recorded, self._task = family, recorded, task
        self._compiled = compiled = family.agents[start.agent]
        self._store = PastStore(
            family.history, start, compiled.names[0], compiled.limits, family.writes
        )
        self._services = _services(self._store, family.agents)
        self._worker = SteppedWorker(self._services, seeming_dry(start), self._committed)
        self._matcher = Matcher(recorded.run, compiled.tool_name)
        self._began: dict[str | None, Instance] = {}  # by call id, and None for the model's call
        self._unplayed: dict[str, _Replay] = {}  # sub-agents, by call id
        self._answer: r.ToolAnswered | None = None  # for its parent
        self._was_cancelled = False  # or else left at work, by its parent in the record

    @property
    def _i(self) -> Instance:
        return self.tree.run.after

    async def play(self, *, to_the_end: bool = True) -> None:
        recorded = self._recorded.run
        inputs = {each.commit.seq: each for each in recorded.inputs}
        if self._task and not recorded.commits:
            await self._worker.apply([self._task])
        for commit in recorded.commits:
            may_act = commit.seq not in recorded.put_off
            if given := inputs.get(commit.seq):
                await self._catch_up(given)
                self._store.go_to(commit)
                await self._take(given, may_act, skips_stop=to_the_end and self._was_cancelled)
            else:
                self._store.go_to(commit)
                await self._mirror(commit.records[0], may_act)
        if to_the_end:
            await self._finish(may_wait=bool(recorded.ending or not recorded.commits))
        for child in self._unplayed.values():  # it did not answer in the record either
            if child._was_cancelled:
                await child.play(to_the_end=False)

    async def _catch_up(self, given: RecordedInput) -> None:
        """Do what the record had done by then, and fire the timers that only the replay has."""
        until = min(given.commit.time + 1, given.alarm or given.commit.time + 1)
        while True:
            is_behind = given.status != "running" and self._i.status == "running"
            if not ((is_behind and await self._work()) or await self._fire_alarm(before=until)):
                return

    async def _take(self, given: RecordedInput, may_act: bool, skips_stop: bool) -> None:
        record = given.records[0]
        match record:
            case _ if self._i.held and given.status not in ("paused", "failed"):
                pass  # only the replay has paused or failed, and nobody is there to resume it
            case r.Responded() | r.ModelErred():
                while not self._i.model_call and await self._work():
                    pass
                await self._ask_model(may_act)
            case r.ToolAnswered() | r.ToolDeferred() | r.Controlled(call=ToolCall()):
                twin, calls = self._matcher.awaiting(record), (*self._i.calls, *self._i.running)
                if call := next((c for c in calls if twin and self._matcher.twin(c) is twin), None):
                    await self._advance(call, may_act)
            case r.TimerFired():
                await self._fire_alarm(given.commit.time + 1, may_act)
            case r.Sent():
                await self._pretend_sent(given, may_act)
            case r.Matched():
                await self._worker.apply([self._readdressed(record)], may_act)
            case r.MessageReceived(parent=r.Parent()) if self._task:
                await self._worker.apply([self._task], may_act)
            case r.Controlled(name="stop") if skips_stop:
                pass
            case _:
                await self._worker.apply(given.records, may_act)

    async def _mirror(self, first: r.Record, may_act: bool) -> None:
        """Make a commit where the record has one that no input from outside caused."""
        records: list[r.Record] = []
        if isinstance(first, r.Retrying) and self._i.model_call:
            records = [r.Retrying(self._i.model_call, NO_USAGE, _WAITED, first.until)]
        elif isinstance(first, r.Ignored | r.Spent) and (self._unplayed or not r.is_relayed(first)):
            records = [first]  # what came too late, and what cancelled work had used
        await self._worker.apply(records, may_act)

    async def _finish(self, may_wait: bool) -> None:
        for _ in range(_MOST_ALARMS):
            while await self._work():
                pass
            i, start = self._i, self.tree.run.before
            is_yet_to_begin = i.run_number == start.run_number and i.timers != start.timers
            if not (may_wait and (i.in_run or is_yet_to_begin)) or i.held or i.active_children:
                return
            if i.attempts.until > self._store.time:
                self._store.time = i.attempts.until
            elif i.calls or not await self._fire_alarm(before=sys.maxsize):
                return  # nobody can say how soon a person would have answered

    async def _work(self) -> bool:
        """Do the next thing that needs neither time nor an event, if there is one."""
        i = self._i
        if i.held:
            return False
        if i.action_at(max(i.now, self._store.time)):
            await self._worker.apply([])
            return True
        if i.model_call:
            await self._ask_model()
            return True
        for call in (*i.running, *i.calls):
            if await self._advance(call):
                return True
        return False

    async def _ask_model(self, may_act: bool = True) -> None:
        while self._i.model_call:
            records = await ModelCall(self._compiled, self._services, self._began[None]).run()
            if not isinstance(retry := records[0], r.Retrying):
                return await self._worker.apply(records, may_act)
            await anyio.sleep(max(0, retry.until - self._store.time) / 1000)
            self._store.time = max(self._store.time, retry.until)
            await self._worker.apply(records)

    async def _advance(self, call: ToolCall, may_act: bool = True) -> bool:
        """Give an open call what it waits for, if that can be had."""
        records: Sequence[r.Record] | None = None
        if call.state == "held":
            records = self._verdict(call)
        elif child := self._unplayed.pop(call.id, None):
            await child.play()
            if child._answer:
                records = [self._services.redactions.record(self._i, child._answer)]
        elif call.state == "started" and self.tree.run.call(call.id) not in self.tree.children:
            records = await self._result(call)
        if records:
            await self._worker.apply(records, may_act)
        return bool(records)

    def _verdict(self, call: ToolCall) -> list[r.Record] | None:
        if verdict := self._matcher.verdict(call):
            return [verdict]
        twin = self._matcher.twin(call)
        if twin and (call.name not in self._family.stand_ins or (twin.held and not twin.ran)):
            return None
        self._diverge(call)
        return [r.Controlled("approve", by="eval", call=call)]

    async def _result(self, call: ToolCall) -> list[r.Record] | None:
        if call.id in self._i.deferred:
            return self._matcher.answer(call, is_deferred=True)
        began = self._began[call.id]
        if would_act(self._compiled, began, call) and not complaint_about(self._compiled, call):
            if records := self._matcher.answer(call, is_deferred=False):
                return records
            self._diverge(call)
        return await run_tool(self._compiled, self._services, began, call)

    def _diverge(self, call: ToolCall) -> None:
        has_stand_in = call.name in self._family.stand_ins
        if made := self.tree.run.call(call.id):
            self._family.divergences[made] = "stand-in" if has_stand_in else "stopped"
        if not has_stand_in:
            raise _Diverged

    async def _fire_alarm(self, before: int, may_act: bool = True) -> bool:
        if not (alarm := next_alarm(self._i)) or alarm[0] >= before:
            return False
        self._store.time = max(self._store.time, alarm[0])
        await self._worker.apply([alarm[1]], may_act)
        return True

    async def _pretend_sent(self, given: RecordedInput, may_act: bool) -> None:
        """A send that the record does not have stays in the outbox, where it holds nothing up."""
        for send in self._i.outbox:
            if given.send and _destination(send) == _destination(given.send):
                return await self._worker.apply([r.Sent(send.id), *given.records[1:]], may_act)

    def _readdressed(self, match: r.Matched) -> r.Matched:
        """A subscription's id follows from when it began, which may have changed."""
        if self._i.subscription_name(match.subscription) is None:
            for name, each in self._i.subscriptions.items():
                if each.matches(match.event):
                    return r.Matched(
                        match.event, id_of(name, each), max(match.arrived, start_ms(each))
                    )
        return match

    def _committed(self, _: CompiledAgent, i: Instance, commit: r.Commit) -> None:
        run = self.tree.run
        known = len(run.calls)
        run.add(Step(run.after, commit, i))
        for made in run.calls[known:]:
            self._matcher.note(made.asked)
        for record in commit.records:
            if isinstance(record, r.ModelCalled | r.ToolStarted):
                self._began[getattr(record, "id", None)] = i
            for send in record.emit if isinstance(record, r.Posted) else ():
                if isinstance(send.input, r.ToolAnswered):
                    self._answer = send.input
                elif isinstance(send.input, r.MessageReceived):
                    self._spawn(send, send.input)

    def _spawn(self, send: r.Outgoing, task: r.MessageReceived) -> None:
        call = task.parent and self._i.open_call(task.parent.call.id)
        if not (call and (made := self.tree.run.call(call.id))):
            return
        twin = self._matcher.delegation(call)
        recorded = twin and self._recorded.children.get(twin)
        if twin and twin.answers and not recorded and same(twin.asked.args, made.asked.args):
            return  # the sub-agent's log is gone, so it gives its recorded answer, as a tool does
        incarnation = recorded.run.before.incarnation if recorded else send.id
        start = Instance(send.agent or "", send.key or "", incarnation, now=self._i.now)
        task = self._services.redactions.record(start, task)
        child = _Replay(self._family, start, recorded or Tree(RecordedRun(start), {}), task)
        child._was_cancelled = bool(twin and not twin.answers)
        self._unplayed[call.id], self.tree.children[made] = child, child.tree


def _destination(send: r.Outgoing) -> object:
    return send.agent, send.url, send.tool, type(send.input), send.look_back is None


def _services(store: PastStore, agents: dict[str, CompiledAgent]) -> Services:
    limits = next(iter(agents.values())).limits
    courier = Courier(Mailbox(store, limits), "unused", partial(Names().locate, store))
    services = Services(store, Journal(store), courier, Throttles(1), Capacity(1), agents)
    services.redactions.by_agent = {n: c.agent.redact for n, c in agents.items() if c.agent.redact}
    return services
