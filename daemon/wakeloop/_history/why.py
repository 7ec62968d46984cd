"""The chain of causes behind a commit, in words, newest first."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from .._core import records as r
from .._core.events import Event
from .._core.fold import fold
from .._core.instance import Address
from .._core.messages import Message, ToolCall
from .._core.state import moment
from .._core.subscriptions import described
from .._core.values import encode
from .._store.base import Entry
from .._store.journal import Journal, Trimmed, reading

_MOST_CAUSES = 50
_LONGEST_QUOTE = 120


class Cause(msgspec.Struct):
    agent: str
    key: str
    seq: int
    time: datetime
    text: str


class _Link(NamedTuple):
    """Where to look next, and at which record. None is for whatever the commit began."""

    address: Address
    seq: int
    record: r.Record | None = None


class _Past:
    """An instance's log. Only a page of it is in memory at a time."""

    def __init__(self, journal: Journal, address: Address) -> None:
        self.address = address
        self._journal = journal

    def _decoded(self, entry: Entry) -> r.Commit:
        with reading(self.address, f"commit {entry.seq}"):
            return entry.decoded()

    async def commit(self, seq: int) -> r.Commit | None:
        async for entry in self._journal.entries(self.address, seq - 1, seq):
            return self._decoded(entry)
        return None

    async def latest(self, seq: int, wanted: Callable[[r.Record], object]) -> _Link | None:
        async for entry in self._journal.backwards(self.address, seq):
            for record in reversed(self._decoded(entry).records):
                if wanted(record):
                    return _Link(self.address, entry.seq, record)
        return None

    async def is_dry(self) -> bool:
        loaded = await self._journal.load(self.address)
        return bool(loaded and loaded.instance.dry)

    async def taken(self, commit: r.Commit) -> list[Event]:
        """The events that left the inbox in this commit."""
        with suppress(Trimmed):
            if loaded := await self._journal.load(self.address, commit.seq - 1):
                had = [each.event for each in loaded.instance.inbox]
                had += [x.event for x in commit.records[:1] if isinstance(x, r.EventReceived)]
                left = {(e.event.source, e.event.id) for e in fold(loaded.instance, commit).inbox}
                return [event for event in had if (event.source, event.id) not in left]
        return []


async def why(
    journal: Journal, address: Address, seq: int, *, ext: str | None = None, system: bool = False
) -> list[Cause]:
    """With `ext` or `system`, start from whatever last set that, up to commit `seq`."""
    link: _Link | None = _Link(address, seq)
    if ext is not None or system:
        sets = _sets_system if ext is None else lambda record: _sets(record, ext)
        link = await _Past(journal, address).latest(seq, sets)

    causes: list[Cause] = []
    while link and len(causes) < _MOST_CAUSES:
        past = _Past(journal, link.address)
        if (commit := await past.commit(link.seq)) is None:
            break  # deleted, or trimmed
        text, following = await _explain(past, commit, link.record or _point_of(commit))
        causes.append(Cause(*link.address, link.seq, moment(commit.time), text))
        link = following
    return causes


def _sets(record: r.Record, name: str) -> bool:
    if isinstance(record, r.EventReceived):
        return name in record.into
    edits_inbox = name == "inbox" and getattr(record, "inbox", None) is not None
    return edits_inbox or any(name in getattr(record, field, ()) for field in ("ext", "append"))


def _sets_system(record: r.Record) -> bool:
    return getattr(record, "system", None) is not None or bool(getattr(record, "sections", None))


def _point_of(commit: r.Commit) -> r.Record:
    """The record that a person most likely asks about."""
    kinds = (r.Failed, r.ToolStarted, r.Patched, r.ModelCalled)
    found = (x for kind in kinds for x in reversed(commit.records) if isinstance(x, kind))
    return next(found, commit.records[0])


def quote(text: str) -> str:
    line = " ".join(text[: _LONGEST_QUOTE * 4].split())
    return f'"{line}"' if len(line) <= _LONGEST_QUOTE else f'"{line[:_LONGEST_QUOTE]}…"'


def _by(name: str | None) -> str:
    return f", by {name}" if name else ""


def shown(calls: Sequence[ToolCall]) -> str:
    return ", ".join(f"{c.name}({encode(c.args).decode()[1:-1][:_LONGEST_QUOTE]})" for c in calls)


def spoken(record: r.Record) -> list[Message]:
    """The messages that a record added."""
    rewrite = (each for each in getattr(record, "rewrite", None) or () if isinstance(each, Message))
    given = getattr(record, "message", None)
    return [*([given] if given else []), *rewrite, *getattr(record, "inject", ())]


def _asks(record: r.Record) -> bool:
    own = not isinstance(record, r.Introduced | r.Restarted)
    return own and any(message.role == "user" for message in spoken(record))


def _makes(record: r.Record, call_id: str) -> bool:
    return any(call.id == call_id for message in spoken(record) for call in message.tool_calls)


def _answers(record: r.Record, call_id: str) -> bool:
    if isinstance(record, r.Patched):
        return isinstance(record.calls.get(call_id), r.Approved)
    return isinstance(record, r.Controlled) and bool(record.call and record.call.id == call_id)


def _brings(record: r.Record, event: Event) -> bool:
    brought = record.event if isinstance(record, r.EventReceived) else None
    return brought is not None and (brought.source, brought.id) == (event.source, event.id)


async def _explain(past: _Past, commit: r.Commit, record: r.Record) -> tuple[str, _Link | None]:
    seq, first = commit.seq, commit.records[0]
    change = None if record is first else _Link(past.address, seq, first)

    match record:
        case r.ToolStarted():
            cause = await past.latest(seq, lambda x: _answers(x, record.id) or _makes(x, record.id))
            did = "was called in a dry copy" if await past.is_dry() else "ran"
            return f"the tool {record.name} {did}", cause
        case r.ToolAnswered(since=since, message=result):
            started = r.ToolStarted(result.tool_call_id or "", result.tool_name or "")
            text = f"{result.tool_name} returned {quote(result.text)}{_by(record.by)}"
            return text, _Link(past.address, since, started)
        case r.Responded(message=message):
            calls = shown(message.tool_calls) if message else ""
            said = (
                f"asked for {calls}" if calls else f"said {quote(message.text if message else '')}"
            )
            return f"the model {said}", await past.latest(record.since, _asks)
        case r.ModelCalled():
            return f"{record.model} was called", await past.latest(seq, _asks)
        case r.ModelErred() | r.Retrying():
            return f"the model call failed: {record.error}", await past.latest(record.since, _asks)
        case r.Failed():
            return f"the instance failed: {record.error}", change
        case r.Patched():
            taken = [] if record.inbox is None else await past.taken(commit)
            # The newest of those is the cause, and may have come long before.
            arrival = await past.latest(seq, lambda x: _brings(x, taken[-1])) if taken else None
            return _hook_did(record, taken), arrival or change
        case r.MessageReceived(parent=parent) if parent:
            link = _Link(
                Address(parent.agent, parent.key),
                parent.call.since,
                r.ToolStarted(parent.call.id, parent.call.name),
            )
            return f"its parent gave it the task {quote(record.message.text)}", link
        case r.MessageReceived():
            return f"{record.by or 'a user'} sent {quote(record.message.text)}", None
        case r.EventReceived(event=event, sender=sender):
            text = f"{event.source} delivered {event.type} (id {event.id}){_by(record.by)}"
            return text, _Link(Address(*sender[:2]), sender[2]) if sender else None
        case r.Matched(event=event):
            return f"{event.source} delivered {event.type} (id {event.id}) to a subscription", None
        case r.TimerFired(name=name):
            setter = await past.latest(seq - 1, lambda x: name in getattr(x, "timers", ()))
            return f"the timer {name!r} fired", setter
        case r.Controlled(call=call):
            why = f": {record.reason}" if record.reason else ""
            text = f"{record.by or 'an operator'} said {record.name}{why}"
            return text, await past.latest(seq, lambda x: _makes(x, call.id)) if call else None
        case r.ExtChanged():
            return f"ext was set from outside: {', '.join(record.ext)}{_by(record.by)}", None
        case r.Repaired():
            return f"{record.by or 'an operator'} repaired ext: {', '.join(record.ext)}", None
        case r.Migrated() if record.name:
            return (
                f"migration {record.number} ({record.name}) set ext: {', '.join(record.ext)}",
                None,
            )
        case r.Withdrawn():
            return f"{record.by or 'an operator'} withdrew the pending input {record.id}", None
        case r.Defined():
            return "the agent's definition gave it", None
        case r.Forked():
            original = past.address._replace(key=record.key)
            return f"it was copied from {record.key!r}{_by(record.by)}", _Link(original, record.seq)
    return f"the engine noted {type(record).__struct_config__.tag}", change


def _hook_did(patch: r.Patched, taken: list[Event]) -> str:
    did = [name for name in ("restart", "interrupt", "pause", "stop") if getattr(patch, name)]
    verbs = {"deny": "denied", "hold": "held", "approve": "approved", "rewrite": "rewrote"}
    said = [f"said {' and '.join(did)}"] if did else []
    for ruling in patch.calls.values():
        by = f" for {ruling.by}" if isinstance(ruling, r.Approved) and ruling.by else ""
        said.append(f"{verbs[str(ruling.__struct_config__.tag)]} a call{by}")
    answers = [m for m in patch.inject if m.tool_name and m.tool_call_id not in patch.calls]
    said += [f"answered {message.tool_name}" for message in answers]
    if asked := [message for message in spoken(patch) if message.role == "user"]:
        events = f" for {len(taken)} event(s)" if taken and patch.inbox is not None else ""
        said.append(
            f"injected a message{events}" if events else f"injected {quote(asked[-1].text)}"
        )
    said += [f"set ext.{name}" for name in patch.ext]
    said += [f"appended to ext.{name}" for name in patch.append]
    said += [
        f"set the timer {name!r}" for name, seconds in patch.timers.items() if seconds is not None
    ]
    said += [f"subscribed to {described(each)}" for each in patch.subscriptions.values() if each]
    said += ["asked to remove the instance"] * bool(patch.remove)
    if _sets_system(patch):
        said.append("set the system prompt")
    if patch.emit:
        said.append("emitted an event")
    reason = f" ({patch.reason})" if patch.reason and not taken else ""
    return f"the hook {patch.hook} {', '.join(said) or 'patched the state'}{reason}"
