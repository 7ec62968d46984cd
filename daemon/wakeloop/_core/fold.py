"""What each record does to an instance. Nothing else changes one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from . import records as r
from .diff import rebuild
from .events import INBOX, Event, StoredEvent, as_event, frozen_event
from .instance import Attempts, Instance, measured
from .messages import Message, ToolCall, result_of
from .patch import Hold
from .state import Change, Relative, moment
from .transcript import Transcript, open_calls
from .usage import NO_USAGE
from .values import FrozenList, encode, freeze, merged, same
from .variant import variant_of

MINUTE_MS = 60_000


def fold(instance: Instance, commit: r.Commit) -> Instance:
    instance = replace(instance, now=commit.time)
    for record in commit.records:
        instance = apply(instance, record)
    return committed(instance)


def committed(i: Instance) -> Instance:
    if i.children:
        i = replace(i, children=i.active_children)
    if i.failure and i.undo:
        return replace(i, seq=i.seq + 1)
    return replace(i, seq=i.seq + 1, undo=None, patches=())


def apply(i: Instance, record: r.Record) -> Instance:
    if usage := r.usage_of(record):
        i = replace(i, usage=i.usage + usage, run_usage=i.run_usage + usage)
    match record:
        case r.Responded():
            return _responded(i, record)
        case r.ToolAnswered(message=message):
            call = i.open_call(message.tool_call_id)
            i = _with_checkpoint(i, record.checkpoint) if record.checkpoint else i
            ext = record.ext and freeze(record.ext)
            change = Change(kind="tool_result", message=message, call=call, ext=ext)
            return _place(_changed(i, change), [message])
        case r.ModelCalled():
            variant = variant_of(i.definition.system, record.model, record.version)
            return replace(i, model_call=i.seq + 1, kept_open=False, variant=variant)
        case r.ToolStarted(rerun=False):
            call = i.open_call(record.id)
            assert call is not None
            started = replace(call, state="started", reason=None, since=i.seq + 1)
            return replace(i, calls=_without(i.calls, call.id), running=(*i.running, started))
        case r.Patched():
            return _patched(replace(i, patches=(*i.patches, record)), record)
        case r.MessageReceived(message=message):
            change = Change(kind="message", message=message, arrived=_arrived(record))
            i = _from_outside(_changed(i, change))
            i = replace(i, parent=record.parent or i.parent, trace=record.trace or i.trace)
            i = replace(i, owes_parent=True) if record.parent else i
            return _place(_with_ext(i, record.ext), [message])
        case r.EventReceived():
            change = Change(kind="event", arrived=_arrived(record))
            return _event_received(_from_outside(_changed(i, change)), record)
        case r.Matched(event=event, arrived=arrived):
            name, event = i.subscription_name(record.subscription), frozen_event(event)
            change = Change(kind="match", name=name, event=event, arrived=moment(arrived))
            return _from_outside(_changed(i, change))
        case r.ExtChanged():
            return _with_ext(_from_outside(_changed(i, Change(kind="ext"))), record.ext)
        case r.TimerFired(name=name):
            i = _changed(i, Change(kind="timer", name=name))
            return replace(i, timers=merged(i.timers, {name: None}), hops=0)
        case r.ModelErred():
            attempts = Attempts(errors=i.attempts.errors + 1)
            i = _changed(i, Change(kind="error", error=record.error))
            return _place(replace(i, model_call=0, attempts=attempts), [])
        case r.Controlled():
            return _controlled(i, record)
        case r.Defined():
            return measured(replace(i, definition=record))
        case r.Renamed():
            return _renamed(i, record)
        case r.Migrated():
            return replace(_with_ext(i, record.ext), migrations=record.number)
        case r.Forked() if i.seq == 0:
            return _forked(i, record)
        case r.Dry():
            return replace(i, dry=record)
        case r.Introduced():
            return replace(i, messages=Transcript([record.message, *i.messages]), introduced=True)
        case r.Finished() if i.messages[-1].role == "tool":
            return replace(i, finish=record.result)
        case r.Corrected():
            return _place(replace(i, corrections=i.corrections + 1), record.inject)
        case r.Spawned():
            child = Relative(agent=record.agent, key=record.key)
            i = replace(i, children={**i.children, record.id: child})
            return replace(i, deferred={**i.deferred, record.id: None})
        case r.Posted():
            return _posted(i, record.emit)
        case r.RunStarted():
            return _run_started(i, record)
        case r.Restarted():
            messages = rebuild(i.messages, record.rewrite)
            i = replace(i, messages=Transcript(), queued=(), silent=False, uncounted_tokens=0)
            i = replace(i, patched_system=None, patched_tools=None, patched_model=None)
            i = replace(i, introduced=any(message.hidden for message in messages[:1]))
            i = replace(i, restart_seq=i.seq + 1)
            return _place(_with_prompt(measured(i), record), messages)
        case r.Retrying():
            attempts = replace(
                i.attempts,
                until=record.until,
                gate="",
                why=record.error.message,
                retries=i.attempts.retries + (record.error.kind != r.HELD_BACK),
                cutoffs=i.attempts.cutoffs + bool(record.max_tokens),
                max_tokens=record.max_tokens or i.attempts.max_tokens,
            )
            return _place(replace(i, model_call=0, attempts=attempts), [])
        case r.Postponed():
            gate = max(i.patches, key=lambda patch: patch.wait or 0, default=r.Patched("a hook"))
            attempts = replace(
                i.attempts, until=record.until, gate=gate.hook, why=gate.reason or ""
            )
            return replace(i, attempts=replace(attempts, tools=record.tools))
        case r.Rechecked() if i.waits_at_gate:
            return replace(i, attempts=replace(i.attempts, until=0, gate="", why=""))
        case r.Repaired():
            return replace(_with_ext(i, record.ext), undo=i.undo and _with_ext(i.undo, record.ext))
        case r.Ignored(input=r.Controlled(name="approve", call=ToolCall() as call)):
            return _refused(i, call, record.why)
        case r.ToolDeferred():
            i = _with_checkpoint(i, record.checkpoint) if record.checkpoint else i
            return replace(i, deferred={**i.deferred, record.id: record.until})
        case r.Cancelled():
            return _place(replace(i, model_call=0), record.inject)
        case r.KeptOpen():
            return replace(i, kept_open=True)
        case r.Rested():
            i = replace(i, outcome=record.outcome, reason=record.reason, result=record.result)
            i = replace(i, in_run=False, kept_open=False, turn=0, attempts=Attempts())
            return measured(replace(i, patched_system=None, patched_tools=None, patched_model=None))
        case r.Charging():
            return replace(i, own_accounts=record.names)
        case r.Paused():
            return replace(i, paused=record.reason)
        case r.Failed():
            return replace(i, failure=record.error, undo=i.undo if record.unfinished else None)
        case r.Resumed():
            return replace(i, failure=None, own_runs=(), corrections=0)
        case r.Skipped():
            return _place(_undone(i), record.inject)
        case r.Sent(id=sent) | r.Withheld(id=sent) | r.DeadLetter(send=r.Outgoing(id=sent)):
            return replace(i, outbox=tuple(send for send in i.outbox if send.id != sent))
        case r.SendFailed():
            outbox = (
                replace(s, attempts=s.attempts + 1, until=record.until) if s.id == record.id else s
                for s in i.outbox
            )
            return replace(i, outbox=tuple(outbox))
    return i


def _changed(i: Instance, change: Change) -> Instance:
    return replace(i, change=change, event=None, kept_open=False, undo=i, patches=())


def _arrived(record: r.MessageReceived | r.EventReceived) -> datetime | None:
    return moment(record.arrived) if record.arrived else None


def _from_outside(i: Instance) -> Instance:
    return replace(i, own_runs=(), hops=0)


def _without(calls: tuple[ToolCall, ...], call_id: str) -> tuple[ToolCall, ...]:
    return calls and tuple([call for call in calls if call.id != call_id])


def _with_call(i: Instance, call: ToolCall) -> Instance:
    return replace(i, calls=tuple(call if each.id == call.id else each for each in i.calls))


def _place(i: Instance, arriving: Sequence[Message]) -> Instance:
    """Append what may be appended now, and queue the rest. A result jumps the queue."""
    queue = [*i.queued, *arriving]
    waiting: list[Message] = []
    for message in queue:
        if message.role == "tool" and (call := i.open_call(message.tool_call_id)):
            if call.id in i.deferred:
                i = replace(i, deferred={id: t for id, t in i.deferred.items() if id != call.id})
            calls, running = _without(i.calls, call.id), _without(i.running, call.id)
            messages = i.messages.plus(message)
            i = replace(i, messages=messages, calls=calls, running=running, silent=False)
        elif waiting or i.calls or i.running or i.model_call:
            waiting.append(message)
        elif message.role != "tool":
            calls = tuple(message.tool_calls)
            messages = i.messages.plus(message)
            i = replace(i, messages=messages, calls=calls, silent=False, finish=None)
    if waiting or i.queued:
        i = replace(i, queued=tuple(waiting))
    if i.attempts.tools and not i.calls:  # nothing is left for a tool gate's wait to hold back
        i = replace(i, attempts=Attempts())
    return _place(i, []) if waiting and len(waiting) < len(queue) else i


def _responded(i: Instance, record: r.Responded) -> Instance:
    change, queued = Change(kind="response", message=record.message), i.queued
    i = replace(
        _changed(i, change),
        model_call=0,
        turn=i.turn + 1,
        attempts=Attempts(),
        silent=True,
        queued=(),
    )
    i = _place(i, [record.message] if record.message else [])
    if counted := record.usage.tokens:
        estimate = i.prompt_tokens + i.messages.tokens
        i = replace(i, uncounted_tokens=counted - estimate)
    return _place(i, [*record.inject, *queued]) if record.inject or queued else i


def _event_received(i: Instance, record: r.EventReceived) -> Instance:
    stored = StoredEvent(record.event)
    if record.into != (INBOX,):
        i = _with_ext(i, {name: stored for name in record.into if name != INBOX})
    if record.fills_inbox:
        i = _with_inbox(i, [*i.inbox, stored], i.ext_bytes.get(INBOX, 0) + stored.size)
    i = replace(i, event=stored.event, hops=record.hops, trace=record.trace or i.trace)
    return _with_aliases(i, record.event.aliases)


def _forked(i: Instance, copy: r.Forked) -> Instance:
    i = replace(_with_ext(_place(i, copy.transcript), copy.ext), migrations=copy.migrations)
    i = _run_started(i, r.RunStarted(1)) if copy.in_run else i
    i = replace(i, calls=copy.calls, sections=freeze(copy.sections), timers=copy.timers)
    i = replace(i, setup=copy.setup, definition=copy.definition, introduced=bool(i.messages))
    i = replace(i, checkpoints=copy.checkpoints, copied_accounts=copy.accounts)
    i = replace(i, forked_from=(*copy.ancestors, copy.key), copied_lineage=copy.lineage)
    paused = f"copied from {copy.key!r} at commit {copy.seq}"
    return replace(measured(_with_prompt(i, copy)), paused=paused)


def _renamed(i: Instance, record: r.Renamed) -> Instance:
    """A call keeps its standing, so an approval or a result that is on its way still counts."""
    if record.model and i.patched_model:
        i = replace(i, patched_model=record.model)
    elif record.model:
        i = replace(i, setup=replace(i.setup, model=record.model))
        i = replace(i, definition=replace(i.definition, model=record.model))

    def renamed(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(replace(each, name=record.tools.get(each.name, each.name)) for each in items)

    i = replace(i, calls=renamed(i.calls), running=renamed(i.running))
    return replace(i, patched_tools=i.patched_tools and renamed(i.patched_tools))


def _posted(i: Instance, sends: tuple[r.Outgoing, ...]) -> Instance:
    for send in sends:
        if isinstance(send.input, r.ToolAnswered | r.Spent):
            owes = i.owes_parent and isinstance(send.input, r.Spent)
            i = replace(i, reported=i.reported + (send.input.usage or NO_USAGE), owes_parent=owes)
    return replace(i, outbox=i.outbox + sends)


def _with_ext(i: Instance, changes: Mapping[str, Any]) -> Instance:
    if INBOX in changes:
        i = _with_inbox(i, [StoredEvent(as_event(event)) for event in changes[INBOX] or ()])
    if values := {name: freeze(value) for name, value in changes.items() if name != INBOX}:
        sizes = {
            name: None if value is None else len(name) + len(encode(value))
            for name, value in values.items()
        }
        i = replace(i, ext=merged(i.ext, values), ext_bytes=merged(i.ext_bytes, sizes))
    return i


def _with_appended(i: Instance, name: str, items: list[Any]) -> Instance:
    """The old items are shared, and not measured again."""
    old = i.ext.get(name)
    if not (old and isinstance(old, list)):
        # A tool's patch was checked when its call began, and the key may have been set since.
        return _with_ext(i, {name: items if old in (None, []) else [old, *items]})
    longer = FrozenList(old)
    list.extend(longer, freeze(items))
    size = i.ext_bytes[name] + len(encode(items)) - 1  # a comma more, and two brackets fewer
    return replace(i, ext=merged(i.ext, {name: longer}), ext_bytes={**i.ext_bytes, name: size})


def _with_inbox(i: Instance, events: list[StoredEvent], size: int | None = None) -> Instance:
    size = sum(event.size for event in events) if size is None else size
    ext = merged(i.ext, {INBOX: FrozenList(events)})
    return replace(i, ext=ext, ext_bytes={**i.ext_bytes, INBOX: size})


def _with_checkpoint(i: Instance, checkpoint: r.Checkpoint) -> Instance:
    kept = (id for id in i.checkpoints if id not in checkpoint.replaces)
    return replace(i, checkpoints=tuple(dict.fromkeys([*kept, *checkpoint.ids])))


def _with_aliases(i: Instance, aliases: Iterable[str]) -> Instance:
    return replace(i, aliases=tuple(dict.fromkeys([*i.aliases, *aliases]))) if aliases else i


def _with_prompt(i: Instance, record: r.Patched | r.Restarted | r.Forked) -> Instance:
    given = {
        f"patched_{name}": value
        for name in ("system", "tools", "model")
        if (value := getattr(record, name)) is not None
    }
    return measured(replace(i, **given)) if given else i


def _controlled(i: Instance, record: r.Controlled) -> Instance:
    call = record.call
    if record.name == "restart" and i.failure:
        i = replace(i, failure=None, undo=None)
    held = i.open_call(call.id) if call and record.name == "approve" else None
    edited = bool(call and held and not same(held.args, call.args))
    name, message = record.name, record.message
    change = Change(kind="control", name=name, call=call, message=message, edited=edited)
    i = _from_outside(_changed(i, change))
    if record.name == "resume":
        attempts = Attempts() if i.failure else i.attempts
        return replace(i, paused=None, failure=None, attempts=attempts)
    if record.setup:
        return replace(i, setup=record.setup)
    if record.name == "approve" and call:
        return _with_call(i, replace(call, state="approved", reason=None))
    if record.name == "deny" and call:
        return _place(i, [record.message or result_of(call, "", is_error=True)])
    return i


def _refused(i: Instance, approved: ToolCall, why: str) -> Instance:
    held = {call.id: call.since for call in i.calls if call.state == "held"}
    if held.get(approved.id) != approved.since:
        return i  # it merely came too late
    refusals = {id: reasons for id, reasons in i.refusals.items() if id in held}
    return replace(i, refusals={**refusals, approved.id: (*refusals.get(approved.id, ()), why)})


def _run_started(i: Instance, record: r.RunStarted) -> Instance:
    own_runs = (*(time for time in i.own_runs if time > i.now - MINUTE_MS), i.now)
    i = replace(i, in_run=True, kept_open=False, outcome=None, reason=None, attempts=Attempts())
    i = replace(i, run_number=record.number, run_started=i.now, run_usage=NO_USAGE, turn=0)
    return replace(i, own_runs=own_runs, finish=None, corrections=0, skipped_answers=0)


def _patched(i: Instance, patch: r.Patched) -> Instance:
    for call_id, ruling in patch.calls.items():
        call = i.open_call(call_id)
        if call and isinstance(ruling, Hold):
            i = _with_call(i, replace(call, state="held", reason=ruling.why, since=i.seq + 1))
        elif call and isinstance(ruling, r.Approved):
            i = _with_call(i, replace(call, state="approved", reason=None))
        elif call and isinstance(ruling, r.Rewrite):
            i = _with_call(i, _rewritten(i, call, ruling.name, ruling.args))
    if patch.rewrite is not None:
        i = _with_transcript(i, Transcript(rebuild(i.messages, patch.rewrite)))
    if patch.inject or patch.rewrite is not None:
        i = _place(i, patch.inject)
    if patch.inbox is not None:
        pieces = [StoredEvent(p) if isinstance(p, Event) else p for p in patch.inbox]
        i = _with_inbox(i, rebuild(i.inbox, pieces))
    if patch.sections:
        i = measured(replace(i, sections=merged(i.sections, patch.sections)))
    if patch.timers:
        due = {name: None if s is None else due_in(i, s) for name, s in patch.timers.items()}
        i = replace(i, timers=merged(i.timers, due))
    if patch.subscriptions:
        i = replace(i, subscriptions=merged(i.subscriptions, patch.subscriptions))
    if patch.remove is not None:
        i = replace(i, to_remove=patch.remove)
    if patch.emit:
        i = replace(i, outbox=i.outbox + patch.emit)
    i = _with_ext(i, patch.ext)
    for name, items in patch.append.items():
        i = _with_appended(i, name, items)
    return _with_aliases(_with_prompt(i, patch), patch.aliases)


def due_in(i: Instance, seconds: float) -> int:
    return i.now + max(1, math.ceil(seconds * 1000))


def _rewritten(i: Instance, call: ToolCall, name: str, args: Mapping[str, Any]) -> ToolCall:
    state = "held" if call.state == "held" else "proposed"
    return replace(call, name=name, args=args, state=state, since=i.seq + 1)


def _with_transcript(i: Instance, messages: Transcript) -> Instance:
    """The open calls follow the new transcript. One that it leaves as it was keeps its standing."""
    calls, running = [], []
    for call in open_calls(messages):
        known = i.open_call(call.id)
        if known and known.state == "started":
            running.append(known)
        elif known and i.messages.call(call.id) != call:
            calls.append(_rewritten(i, known, call.name, call.args))
        else:
            calls.append(known or call)
    return replace(
        i,
        messages=messages,
        calls=tuple(calls),
        running=tuple(running),
        deferred={call.id: i.deferred[call.id] for call in running if call.id in i.deferred},
        silent=i.silent and messages[-1:] == i.messages[-1:],
        finish=i.finish if messages[-1:] == i.messages[-1:] else None,
        model_call=0,
        uncounted_tokens=0,
    )


def _undone(i: Instance) -> Instance:
    before = i.undo or i
    i = replace(i, skipped_answers=i.skipped_answers + (i.change.kind == "response"))
    # A skipped approval has used up its `since`; a new one lets the call be answered again.
    calls = tuple(replace(c, since=i.seq + 1) if c.state == "held" else c for c in before.calls)
    restored = ("messages", "queued", "silent", "finish", "running", "deferred", "ext", "ext_bytes")
    i = replace(i, **{name: getattr(before, name) for name in (*restored, "migrations")})
    return replace(i, calls=calls, kept_open=before.kept_open, failure=None, undo=None, own_runs=())
