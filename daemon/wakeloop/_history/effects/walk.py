"""Follow a cause forward through one instance's log.

A change is affected if it is a start, or answers something affected: a model call, a tool call or a
timer. What hooks do about an affected change is affected, and so is a model call that is given an
affected message or section. Only the log is read, so what a hook makes of `ext` is not followed.
"""

from collections.abc import Hashable
from datetime import datetime
from enum import IntEnum
from typing import Literal, Protocol
from urllib.parse import urlsplit

import msgspec

from ..._core import records as r
from ..._core.fold import apply, committed
from ..._core.instance import Address, Instance
from ..._core.messages import Message, ToolCall
from ..._core.notices import UNKNOWN_OUTCOME
from ..._core.state import moment
from ..._core.values import as_text
from ..._store.names import Names
from ..why import quote, shown, spoken

Kind = Literal["input", "call", "reply", "child", "note", "emit", "prompt", "control"]

_CONTROLS = ("stop", "restart", "interrupt", "pause", "remove")
_FATES = {r.Sent: "sent", r.Withheld: "withheld", r.DeadLetter: "given up"}


class Level(IntEnum):
    NONE = 0
    INDIRECT = 1  # in a later run whose context still had it, or by way of a note or a fork
    DIRECT = 2


class Effect(msgspec.Struct):
    """`outcome` says how a call or an emit fared. What is not `direct` may have another cause."""

    agent: str
    key: str
    seq: int
    time: datetime
    kind: Kind
    text: str
    direct: bool
    outcome: str | None = None


class Findings(Protocol):
    """Where a walk reports to. `i` is the instance in the commit that it is making."""

    def add(self, id: Hashable, effect: Effect) -> None: ...
    def sent(self, i: Instance, send: r.Outgoing, level: Level) -> None: ...
    def wrote(self, i: Instance, use: r.SharedUse) -> None: ...


class Walk:
    """Give it the commits after a state, in order. Each of its dicts has only what is affected."""

    _begun: Level  # of any work that its commit begins

    def __init__(self, start: Instance, findings: Findings, names: Names) -> None:
        self._i = start  # after the record that is being looked at
        self._findings, self._names = findings, names
        self._inbox: dict[tuple[str, str], Level] = {}  # by source and id
        self._timers: dict[str, Level] = {}
        self._sections: dict[str | None, Level] = {}  # None is the system prompt
        # Messages, by their identity. Holding them keeps that from being used again.
        self._unread: dict[int, tuple[Message, Level]] = {}
        self._read: dict[int, Message] = {}
        self._calls: dict[str, tuple[Effect, Level]] = {}  # until they have a result
        self._sends: dict[str, tuple[Effect, Level]] = {}
        self._run = self._model_call = Level.NONE
        self.level = Level.NONE  # of the latest change

    def can_reach(self, least: Level) -> bool:
        """Whether a later commit can be affected to this level, other than by a new start."""
        levels = [self.level, self._run, self._model_call, self._of_transcript]
        for affected in (self._inbox, self._timers, self._sections):
            levels += affected.values()
        for pairs in (self._unread, self._calls, self._sends):
            levels += (level for _, level in pairs.values())
        return max(levels) >= least

    def take(self, commit: r.Commit, start: Level = Level.NONE, whole: bool = False) -> None:
        """The commit's change has at least the level `start`. With `whole`, so has all it began."""
        self._i = msgspec.structs.replace(self._i, now=commit.time)
        self._begun = start if whole else Level.NONE
        self.level = max(start, self._level_of(commit.records[0]))
        for number, record in enumerate(commit.records):
            self._i = apply(self._i, record)
            if start and number == 0 and (text := _arrival(record)):
                self._add("start", "input", text, start)
            self._take(number, record)

        self._i = i = committed(self._i)
        self._model_call = self._model_call if i.model_call else Level.NONE
        self._timers = {name: level for name, level in self._timers.items() if name in i.timers}
        for call in (call for call in i.calls if call.id in self._calls):
            self._calls[call.id][0].outcome = "held" if call.state == "held" else "not started"

    def _level_of(self, change: r.Record) -> Level:
        match change:
            case r.Responded() | r.ModelErred() | r.Retrying():
                return self._model_call
            case (
                r.ToolAnswered(message=Message(tool_call_id=str(id)))
                | r.ToolDeferred(id=id)
                | r.Controlled(call=ToolCall(id=id))
            ):
                return self._calls[id][1] if id in self._calls else Level.NONE
            case r.Sent(id=id) | r.SendFailed(id=id):
                return self._sends[id][1] if id in self._sends else Level.NONE
            case r.TimerFired(name=name):
                return self._timers.pop(name, Level.NONE)
        # A commit with no change of its own goes on with the last one, as a resume does.
        return Level.NONE if isinstance(change, r.ChangeRecord) else self.level

    @property
    def _of_transcript(self) -> Level:
        return Level.INDIRECT if self._read or self._unread else Level.NONE

    @property
    def _outgoing(self) -> Level:
        """For what leaves the instance, since a hook may quote the transcript at any change."""
        return max(self.level, self._of_transcript)

    def _add(self, id: Hashable, kind: Kind, text: str, level: Level) -> Effect:
        i, direct = self._i, level == Level.DIRECT
        agent = self._names.present(i.agent)
        effect = Effect(agent, i.key, i.seq + 1, moment(i.now), kind, text, direct)
        self._findings.add((i.address, i.seq, id), effect)
        return effect

    def _take(self, number: int, record: r.Record) -> None:
        level = self.level
        match record:
            case r.EventReceived(event=event) if level and record.fills_inbox:
                self._inbox[event.source, event.id] = level
            case r.Forked() if level:
                self._copied(record)
            case r.Responded(message=Message(text=text)) if level and text.strip():
                self._add(number, "reply", f"the model said {quote(text)}", level)
            case r.Patched():
                level = self._patched(number, record)
            case r.ModelCalled():
                self._called_model()
            case r.ToolStarted():
                self._started(record.id)
            case r.Spawned(id=id) if id in self._calls:
                child = Address(self._names.present(record.agent), record.key)
                self._add(number, "child", f"started the sub-agent {child}", self._calls[id][1])
            case r.SharedUse(method="put" | "delete") if record.result is not False:
                self._wrote(number, record)
            case r.Posted():
                for send in record.emit:
                    self._sent(send, self._outgoing)
            case r.Sent(id=id) | r.Withheld(id=id) | r.DeadLetter(send=r.Outgoing(id=id)):
                if id in self._sends:
                    self._sends.pop(id)[0].outcome = _FATES[type(record)]
            case r.Rested() | r.Restarted():
                self._ended_run()
        for message in spoken(record):
            self._said(message, record, level)
        if isinstance(record, r.Skipped) or getattr(record, "rewrite", None) is not None:
            self._forget_dropped_messages()

    def _patched(self, number: int, patch: r.Patched) -> Level:
        """Returns the level of the messages that it adds."""
        level = self.level
        if patch.inbox is not None:
            left = {(each.event.source, each.event.id) for each in self._i.inbox}
            taken = [self._inbox.pop(event) for event in self._inbox.keys() - left]
            level = max(taken, default=Level.NONE)  # it may be handing over other events
            self.level = max(self.level, level)
        for send in patch.emit:
            self._sent(send, self._outgoing)
        for name in patch.timers:
            self._timers.pop(name, None)
        texts = list[tuple[str | None, str | None]](patch.sections.items())
        texts += [(None, patch.system)] if patch.system is not None else []
        for section, _ in texts:
            self._sections.pop(section, None)

        if self.level:
            self._timers |= dict.fromkeys(patch.timers, self.level)
            for section, text in ((name, text) for name, text in texts if text):
                self._sections[section] = self.level
                part = "the system prompt" if section is None else f"the section {section!r}"
                did = f"the hook {patch.hook} set {part} to {quote(text)}"
                self._add((number, section), "prompt", did, self.level)
            if said := [name for name in _CONTROLS if getattr(patch, name)]:
                why = f" ({patch.reason})" if patch.reason else ""
                did = f"the hook {patch.hook} said {' and '.join(said)}{why}"
                self._add(number, "control", did, self.level)
            for id in patch.calls.keys() - self._calls.keys():
                if call := self._i.messages.call(id):
                    self._note_call(call, self.level)
        # A hook that rewrites an affected transcript, as with a summary, passes that on.
        return level if patch.rewrite is None else max(level, self._of_transcript)

    def _said(self, message: Message, record: r.Record, level: Level) -> None:
        if message.tool_call_id in self._calls:
            effect = self._calls.pop(message.tool_call_id)[0]
            effect.outcome = _outcome(effect, message, record)
        if not level or isinstance(record, r.Introduced):
            return
        if message.role == "assistant":
            self._read[id(message)] = message
        else:
            self._unread[id(message)] = message, level
        for call in message.tool_calls:
            if getattr(record, "rewrite", None) is None or self._i.open_call(call.id):
                self._note_call(call, level)

    def _note_call(self, call: ToolCall, level: Level) -> None:
        effect = self._add(("call", call.id), "call", shown([call]), level)
        effect.outcome = "not started"
        self._calls[call.id] = effect, level

    def _started(self, call_id: str) -> None:
        if call := self._i.open_call(call_id):
            if self._begun and call_id not in self._calls:
                self._note_call(call, self._begun)
            if call_id in self._calls:
                effect = self._calls[call_id][0]
                effect.text = shown([call])  # as a gate or a person has left it
                effect.outcome = "dry" if self._i.dry else "running"

    def _called_model(self) -> None:
        unread = (level for _, level in self._unread.values())
        given = (*unread, *self._sections.values(), self._of_transcript)
        self._run = self._model_call = max(self._run, self._begun, *given)
        self._read |= {id: message for id, (message, _) in self._unread.items()}
        self._unread.clear()

    def _ended_run(self) -> None:
        """Only a user's message that no model has seen is a direct cause of the next run."""
        self._run = Level.NONE
        self._sections = {name: Level.INDIRECT for name in self._sections if name is not None}
        for id in [id for id, (message, _) in self._unread.items() if message.role != "user"]:
            self._read[id] = self._unread.pop(id)[0]

    def _forget_dropped_messages(self) -> None:
        if self._of_transcript:
            kept = set(map(id, (*self._i.messages, *self._i.queued)))
            self._read = {id: each for id, each in self._read.items() if id in kept}
            self._unread = {id: each for id, each in self._unread.items() if id in kept}

    def _copied(self, copy: r.Forked) -> None:
        level = self.level
        self._read = {id(message): message for message in copy.transcript}
        self._inbox = {(each.event.source, each.event.id): level for each in self._i.inbox}
        for call in copy.calls:
            self._note_call(call, level)

    def _wrote(self, number: int, use: r.SharedUse) -> None:
        if level := self._outgoing:
            did = "wrote" if use.method == "put" else "deleted"
            scope = f" of {use.scope!r}" if use.scope else ""
            text = f"{did} {use.key!r} in the shared table {use.table}{scope}"
            self._add(number, "note", text, level)
            if use.method == "put":
                self._findings.wrote(self._i, use)

    def _sent(self, send: r.Outgoing, level: Level) -> None:
        if isinstance(task := send.input, r.MessageReceived) and task.parent:
            level = self._calls.get(task.parent.call.id, (None, Level.NONE))[1]
        if not level:
            return
        self._findings.sent(self._i, send, level)
        if event := send.event:
            text = f"emitted {event.type} to {self._receiver(send)}"
            body = event.text or ("" if event.data is None else as_text(event.data))
            effect = self._add(send.id, "emit", f"{text}: {quote(body)}" if body else text, level)
            effect.outcome = "not sent yet"
            self._sends[send.id] = effect, level

    def _receiver(self, send: r.Outgoing) -> str:
        if send.url:  # its path or its login may be a secret
            return urlsplit(send.url).hostname or "a URL"
        if send.tool:
            return f"the tool {send.tool}"
        return str(Address(self._names.present(send.agent or ""), send.key or ""))


def _outcome(effect: Effect, result: Message, record: r.Record) -> str:
    if effect.outcome == "dry":
        return "dry"
    if effect.outcome != "running":
        if not result.is_error:
            return "answered by a hook"
        return "denied" if result.text.startswith("Denied") else "not run"
    if not isinstance(record, r.ToolAnswered) or result.text.endswith(UNKNOWN_OUTCOME):
        return "unknown"
    return "failed" if result.is_error else "succeeded"


def _arrival(record: r.Record) -> str | None:
    match record:
        case r.EventReceived(event=event) | r.Matched(event=event):
            text = f": {quote(event.text)}" if event.text else ""
            return f"{event.source} delivered {event.type} (id {event.id}){text}"
        case r.MessageReceived(message=message):
            return f"{'its parent' if record.parent else 'a user'} sent {quote(message.text)}"
        case r.ToolAnswered(message=message):
            return f"{message.tool_name} returned {quote(message.text)}"
        case r.Forked():
            return f"it was copied from {record.key!r} at commit {record.seq}"
    return None
