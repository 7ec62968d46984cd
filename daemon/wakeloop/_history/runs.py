"""The runs in a log: the state that each began in, its inputs, and how its calls were answered.

A run here lasts from rest to rest, so a restart in its course does not divide it.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from .._core import notices
from .._core import records as r
from .._core.diff import rebuild
from .._core.fold import fold
from .._core.inputs import next_alarm
from .._core.instance import Address, Instance
from .._core.messages import Message, ToolCall
from .._core.patch import Deny
from .._core.state import Status
from .._core.usage import NO_USAGE, Usage
from .._store.journal import Journal, Step


class RecordedInput(NamedTuple):
    """What one commit took in, as it could be given to a worker again, and what it met with."""

    commit: r.Commit
    records: list[r.Record]  # the input, and then what a tool added to its result
    status: Status  # before it
    alarm: int | None  # when the next timer or deadline was due
    send: r.Outgoing | None  # the one whose outcome this is


@dataclass(eq=False)
class RecordedCall:
    asked: ToolCall  # as the model or a hook made it
    seq: int
    ran: ToolCall | None = None  # as it started, if it did
    result: Message | None = None  # as the model got it, be it a denial or a cancellation
    child: Address | None = None
    answers: list[RecordedInput] = field(default_factory=list)  # its deferral and its result
    held: ToolCall | None = None  # as a person was first shown it
    verdicts: list[r.Controlled] = field(default_factory=list)


class RecordedRun:
    """It is built a commit at a time, and may be unfinished."""

    def __init__(self, before: Instance) -> None:
        self.before = self.after = before
        self.commits: list[r.Commit] = []
        self.inputs: list[RecordedInput] = []
        self.put_off: set[int] = set()  # commits that left an action due, as for a backlog
        self.calls: list[RecordedCall] = []
        self.ending: r.Rested | None = None
        self.usage: Usage = NO_USAGE  # without that of its sub-agents
        self._by_id: dict[str | None, RecordedCall] = {}

    @property
    def address(self) -> Address:
        return self.before.address

    def call(self, id: str | None) -> RecordedCall | None:
        """The latest with this id."""
        return self._by_id.get(id)

    def add(self, step: Step) -> None:
        before, commit, self.after, _ = step
        self.commits.append(commit)
        if self.after.next_action:
            self.put_off.add(commit.seq)
        if given := _input_of(step):
            self.inputs.append(given)
            self._note_input(given)
        for record in commit.records:
            self._note(record, step)
            if usage := r.own_usage(record):
                self.usage += usage
        for each in self.after.calls:
            if each.state == "held" and (call := self.call(each.id)):
                call.held = call.held or each
        for each in (*before.calls, *before.running):
            if (call := self.call(each.id)) and not (call.result or self.after.open_call(each.id)):
                results = (m for m in reversed(self.after.messages) if m.tool_call_id == each.id)
                call.result = next(results, None)

    def _note_input(self, given: RecordedInput) -> None:
        first = given.records[0]
        if call := self.call(call_id_of(first)):
            if isinstance(first, r.Controlled):
                call.verdicts.append(first)
            else:
                call.answers.append(given)

    def _note(self, record: r.Record, step: Step) -> None:
        for message in _messages_in(record):
            if (call := self.call(message.tool_call_id)) and not call.result:
                call.result = message
            for asked in message.tool_calls:
                self._by_id[asked.id] = RecordedCall(asked, step.commit.seq)
                self.calls.append(self._by_id[asked.id])
        match record:
            case r.ToolStarted(id=id, rerun=False) if started := step.after.open_call(id):
                if id not in self._by_id:  # it came with a new transcript
                    self._by_id[id] = RecordedCall(started, step.commit.seq)
                    self.calls.append(self._by_id[id])
                self._by_id[id].ran = started
            case r.Spawned() if call := self.call(record.id):
                call.child = Address(record.agent, record.key)
            case r.Patched() if isinstance(step.commit.records[0], r.Matched):
                self._note_verdicts(record, step.before)
            case r.RunStarted():
                self.ending = None
            case r.Rested():
                self.ending = record

    def _note_verdicts(self, patch: r.Patched, before: Instance) -> None:
        """A person has answered in a chat, and a hook has passed that on."""
        for id, ruling in patch.calls.items():
            held, call = before.open_call(id), self.call(id)
            if call and held and held.state == "held" and isinstance(ruling, r.Approved):
                call.verdicts.append(r.Controlled("approve", by=ruling.by, call=held))
            elif call and held and held.state == "held" and isinstance(ruling, Deny):
                call.verdicts.append(r.Controlled("deny", ruling.why, call=held))


async def recorded_runs(journal: Journal, address: Address) -> AsyncIterator[RecordedRun]:
    """Oldest first. One whose beginning `max_log` has dropped is left out."""
    run = None
    async for step in journal.history(address):
        if not step.before.in_run and step.after.run_number > step.before.run_number:
            run = RecordedRun(step.before)
        if run:
            run.add(step)
            if not step.after.in_run:
                yield run
                run = None
    if run:
        yield run


async def recorded_child(journal: Journal, address: Address) -> RecordedRun | None:
    """A sub-agent's log as one run, up to its answer to its parent. None if that is gone."""
    run = None
    async for step in journal.history(address):
        if step.commit.seq == 1:
            run = RecordedRun(step.before)
        if run is None:
            break
        run.add(step)
        if not step.after.owes_parent:
            break
    return run


def call_id_of(input: r.Record) -> str | None:
    """The call that an input answers, approves or denies."""
    match input:
        case r.ToolAnswered():
            return input.message.tool_call_id
        case r.ToolDeferred(id=id) | r.Controlled(call=ToolCall(id=id)):
            return id
    return None


def whole_patch(i: Instance, patch: r.Patched) -> r.Patched:
    """A logged patch with its differences spelled out again."""
    events = [each.event for each in i.inbox]
    return replace(
        patch,
        rewrite=None if patch.rewrite is None else tuple(rebuild(i.messages, patch.rewrite)),
        inbox=None if patch.inbox is None else tuple(rebuild(events, patch.inbox)),
    )


def _messages_in(record: r.Record) -> list[Message]:
    if isinstance(record, r.Responded | r.ToolAnswered | r.Controlled) and record.message:
        return [record.message, *getattr(record, "inject", ())]
    return list(getattr(record, "inject", ()))


def _input_of(step: Step) -> RecordedInput | None:
    """None for a commit that took nothing in, or only what the engine or a provider made."""
    before, commit = step.before, step.commit
    first, send = commit.records[0], None
    match first:
        case r.ToolAnswered():
            if call := before.open_call(first.message.tool_call_id):
                first = replace(first, message=notices.without_what_ran(call, first.message))
        case r.Resumed() | r.Skipped():
            first = r.Controlled("resume", skip=isinstance(first, r.Skipped))
        case r.Ignored(input=r.Controlled(name="approve") as refused):
            first = refused
        case r.Sent(id=id):
            send = next((each for each in before.outbox if each.id == id), None)
        case r.ToolDeferred() | r.Forked() | r.Repaired() | r.Rechecked():
            pass
        case _ if not isinstance(first, r.ChangeRecord):
            return None
    alarm = next_alarm(before)
    records = [first, *_of_tool(step)]
    return RecordedInput(commit, records, before.status, alarm and alarm[0], send)


def _of_tool(step: Step) -> list[r.Record]:
    added: list[r.Record] = []
    for position, record in enumerate(step.commit.records):
        if isinstance(record, r.Patched) and record.hook.startswith("tool:"):
            earlier = r.Commit(step.commit.seq, step.commit.time, step.commit.records[:position])
            added.append(whole_patch(fold(step.before, earlier), record))
        elif isinstance(record, r.Finished) or (
            isinstance(record, r.Completed) and record.hook.startswith("tool:")
        ):
            added.append(record)
    return added
