"""The chain of causes behind a commit, in words, newest first."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from .._core import records as r
from .._core.events import Event
from .._core.instance import Address
from .._core.messages import Message, ToolCall
from .._core.state import moment
from .._core.values import encode
from .._store.journal import Journal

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
    """An instance's commits, with the events that left the inbox in each."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.commits: dict[int, r.Commit] = {}
        self.taken: dict[int, list[Event]] = {}

    async def read(self, journal: Journal, last: int) -> "_Past":
        async for before, commit, after, _ in journal.history(self.address, last):
            self.commits[commit.seq] = commit
            if any(isinstance(x, r.Patched) and x.inbox is not None for x in commit.records):
                had = [each.event for each in before.inbox]
                had += [x.event for x in commit.records[:1] if isinstance(x, r.EventReceived)]
                left = {(each.event.source, each.event.id) for each in after.inbox}
                self.taken[commit.seq] = [e for e in had if (e.source, e.id) not in left]
        return self

    def latest(self, seq: int, wanted: Callable[[r.Record], object]) -> _Link | None:
        for at in range(seq, 0, -1):
            for record in reversed(self.commits[at].records) if at in self.commits else ():
                if wanted(record):
                    return _Link(self.address, at, record)
        return None


async def why(
    journal: Journal, address: Address, seq: int, *, ext: str | None = None, system: bool = False
) -> list[Cause]:
    """With `ext` or `system`, start from whatever last set that, up to commit `seq`."""
    pasts = {address: await _Past(address).read(journal, seq)}
    link: _Link | None = _Link(address, seq)
    if ext is not None or system:
        link = pasts[address].latest(seq, _sets_system if ext is None else lambda x: _sets(x, ext))

    causes: list[Cause] = []
    while link and len(causes) < _MOST_CAUSES:
        if link.address not in pasts:
            pasts[link.address] = await _Past(link.address).read(journal, link.seq)
        past = pasts[link.address]
        if (commit := past.commits.get(link.seq)) is None:
            break  # deleted, or trimmed
        text, following = _explain(past, commit, link.record or _point_of(commit))
        causes.append(Cause(*link.address, link.seq, moment(commit.time), text))
        link = following
    return causes


def _sets(record: r.Record, name: str) -> bool:
    if isinstance(record, r.EventReceived):
        return name in record.into
    edits_inbox = name == "inbox" and getattr(record, "inbox", None) is not None
    return edits_inbox or name in getattr(record, "ext", ())


def _sets_system(record: r.Record) -> bool:
    return getattr(record, "system", None) is not None or bool(getattr(record, "sections", None))


def _point_of(commit: r.Commit) -> r.Record:
    """The record that a person most likely asks about."""
    kinds = (r.Failed, r.ToolStarted, r.Patched, r.ModelCalled)
    found = (x for kind in kinds for x in reversed(commit.records) if isinstance(x, kind))
    return next(found, commit.records[0])


def _quote(text: str) -> str:
    line = " ".join(text[: _LONGEST_QUOTE * 4].split())
    return f'"{line}"' if len(line) <= _LONGEST_QUOTE else f'"{line[:_LONGEST_QUOTE]}…"'


def _calls(calls: Sequence[ToolCall]) -> str:
    return ", ".join(f"{c.name}({encode(c.args).decode()[1:-1][:_LONGEST_QUOTE]})" for c in calls)


def _spoken(record: r.Record) -> list[Message]:
    """The messages that a record added."""
    rewrite = (each for each in getattr(record, "rewrite", None) or () if isinstance(each, Message))
    given = getattr(record, "message", None)
    return [*([given] if given else []), *rewrite, *getattr(record, "inject", ())]


def _asks(record: r.Record) -> bool:
    own = not isinstance(record, r.Introduced | r.Restarted)
    return own and any(message.role == "user" for message in _spoken(record))


def _explain(past: _Past, commit: r.Commit, record: r.Record) -> tuple[str, _Link | None]:
    seq, first = commit.seq, commit.records[0]
    change = None if record is first else _Link(past.address, seq, first)

    def maker_of(call_id: str | None) -> _Link | None:
        return past.latest(
            seq, lambda x: any(c.id == call_id for m in _spoken(x) for c in m.tool_calls)
        )

    match record:
        case r.ToolStarted():
            approved = past.latest(
                seq, lambda x: isinstance(x, r.Controlled) and x.call and x.call.id == record.id
            )
            return f"the tool {record.name} ran", approved or maker_of(record.id)
        case r.ToolAnswered(since=since, message=result):
            started = r.ToolStarted(result.tool_call_id or "", result.tool_name or "")
            text = f"{result.tool_name} returned {_quote(result.text)}"
            return text, _Link(past.address, since, started)
        case r.Responded(message=message):
            calls = _calls(message.tool_calls) if message else ""
            said = (
                f"asked for {calls}" if calls else f"said {_quote(message.text if message else '')}"
            )
            return f"the model {said}", past.latest(record.since, _asks)
        case r.ModelCalled():
            return f"{record.model} was called", past.latest(seq, _asks)
        case r.ModelErred() | r.Retrying():
            return f"the model call failed: {record.error}", past.latest(record.since, _asks)
        case r.Failed():
            return f"the instance failed: {record.error}", change
        case r.Patched():
            text = _hook_did(record, past.taken.get(seq, []))
            return text, _behind_patch(past, seq, record) or change
        case r.MessageReceived(parent=parent) if parent:
            link = _Link(
                Address(parent.agent, parent.key),
                parent.call.since,
                r.ToolStarted(parent.call.id, parent.call.name),
            )
            return f"its parent gave it the task {_quote(record.message.text)}", link
        case r.MessageReceived():
            return f"a user sent {_quote(record.message.text)}", None
        case r.EventReceived(event=event, sender=sender):
            text = f"{event.source} delivered {event.type} (id {event.id})"
            return text, _Link(Address(*sender[:2]), sender[2]) if sender else None
        case r.TimerFired(name=name):
            setter = past.latest(seq - 1, lambda x: name in getattr(x, "timers", ()))
            return f"the timer {name!r} fired", setter
        case r.Controlled():
            why = f": {record.reason}" if record.reason else ""
            text = f"{record.by or 'an operator'} said {record.name}{why}"
            return text, maker_of(record.call.id) if record.call else None
        case r.ExtChanged():
            return f"ext was set from outside: {', '.join(record.ext)}", None
        case r.Defined():
            return "the agent's definition gave it", None
        case r.Forked():
            original = past.address._replace(key=record.key)
            return f"it was copied from {record.key!r}", _Link(original, record.seq)
    return f"the engine noted {type(record).__struct_config__.tag}", change


def _behind_patch(past: _Past, seq: int, patch: r.Patched) -> _Link | None:
    """The newest of the events that it took from the inbox, which may have come long before."""
    if patch.inbox is None or not (taken := past.taken.get(seq)):
        return None
    newest = (taken[-1].source, taken[-1].id)
    return past.latest(
        seq, lambda x: isinstance(x, r.EventReceived) and (x.event.source, x.event.id) == newest
    )


def _hook_did(patch: r.Patched, taken: list[Event]) -> str:
    did = [name for name in ("restart", "interrupt", "pause", "stop") if getattr(patch, name)]
    verbs = {"deny": "denied", "hold": "held", "rewrite": "rewrote"}
    said = [f"said {' and '.join(did)}"] if did else []
    said += [f"{verbs[str(x.__struct_config__.tag)]} a call" for x in patch.calls.values()]
    if asked := [message for message in _spoken(patch) if message.role == "user"]:
        events = f" for {len(taken)} event(s)" if taken and patch.inbox is not None else ""
        said.append(
            f"injected a message{events}" if events else f"injected {_quote(asked[-1].text)}"
        )
    said += [f"set ext.{name}" for name in patch.ext]
    said += [
        f"set the timer {name!r}" for name, seconds in patch.timers.items() if seconds is not None
    ]
    if _sets_system(patch):
        said.append("set the system prompt")
    if patch.emit:
        said.append("emitted an event")
    reason = f" ({patch.reason})" if patch.reason and not taken else ""
    return f"the hook {patch.hook} {', '.join(said) or 'patched the state'}{reason}"
