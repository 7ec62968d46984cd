"""Turn what is waiting for an instance into the first record of its next commit."""

from typing import get_args

from msgspec.structs import replace

from . import notices
from . import records as r
from .draft import Draft
from .errors import SetupError
from .events import Event
from .instance import Instance
from .messages import Message, as_message, is_blank
from .state import RunResult
from .subscriptions import start_ms

STOPS_WORK = ("interrupt", "cancel-tools")
_FIRES_HOOKS = frozenset((*get_args(r.ChangeRecord), r.Resumed))


def fires_hooks(record: r.Record) -> bool:
    return type(record) in _FIRES_HOOKS


def receive(draft: Draft, record: r.Record) -> bool:
    """Add an input to the draft, or a note that it came too late. Says whether hooks fire."""
    i = draft.instance
    match record:
        case r.ToolAnswered(message=message):
            call = i.open_call(message.tool_call_id)
            if not (call and call.state == "started" and call.since == record.since):
                record = r.Ignored("the call was already closed", record)
            elif (told := notices.with_what_ran(i, call, message)) is not message:
                record = replace(record, message=told)
        case r.Responded() | r.ModelErred() | r.Retrying():
            if record.since != i.model_call:
                record = r.Ignored("the model call was cancelled", record)
        case r.ToolDeferred() if (record.id, record.since) not in _started(i):
            record = r.Ignored("the call was already closed", record)
        case r.Matched():
            record = _match(i, record)
        case r.Controlled():
            record = _control(i, record)
    draft.add(record)
    if type(record) is r.Controlled and record.name == "cancel-tools":
        why = record.reason or "by an operator"
        draft.add(r.Cancelled(tuple(notices.cancelled(c, why) for c in (*i.running, *i.calls))))
    elif type(record) is r.Controlled and record.name == "resume" and i.waits_at_gate:
        draft.add(r.Rechecked())
    elif type(record) is r.Skipped and i.change.kind == "response" and i.skipped_answers:
        why = "a second answer was set aside, so the model was not asked again"
        draft.add(r.Rested("stopped", RunResult(turns=i.turn), why))
    return fires_hooks(record)


def _started(i: Instance) -> list[tuple[str, int]]:
    return [(call.id, call.since) for call in i.running]


def _match(i: Instance, match: r.Matched) -> r.Record:
    """The index only narrows the search. Of an event that is not wanted, the log keeps no text."""
    event, name = match.event, i.subscription_name(match.subscription)
    if name is None:
        why = "the subscription had ended"
    elif match.arrived < start_ms(i.subscriptions[name]):
        why = "it came before the subscription began"
    elif not i.subscriptions[name].matches(event):
        why = "the subscription does not ask for it"
    else:
        return match
    return r.Ignored(why, replace(match, event=Event(event.type, id=event.id, source=event.source)))


def _control(i: Instance, control: r.Controlled) -> r.Record:
    if control.name == "pause" and i.held:
        return r.Ignored(f"the instance is already {i.status}", control)
    if control.name == "resume" and not (i.held or i.waits_at_gate):
        return r.Ignored("the instance is neither paused nor failed", control)
    if control.name in STOPS_WORK and i.failure:
        return r.Ignored("the instance has failed meanwhile. Resume or restart it", control)
    if control.name == "resume" and i.undo:
        if not control.skip:
            return r.Resumed()
        call = i.change.call if i.change.kind == "tool_result" else None
        return r.Skipped((notices.set_aside(call),) if call else ())
    if control.name == "cancel-tools" and not (i.calls or i.running):
        return r.Ignored("no call is open", control)
    if control.call:
        call = i.open_call(control.call.id)
        if not (call and call.state == "held" and call.since == control.call.since):
            return r.Ignored("the call has been answered or changed", control)
        if control.name == "deny":
            return replace(control, message=notices.denied(call, control.reason))
    return control


def next_alarm(i: Instance) -> tuple[int, r.Record] | None:
    """The earliest change that time alone will bring, and when."""
    if not (i.timers or i.deferred):
        return None
    alarms: list[tuple[int, r.Record]] = [(due, r.TimerFired(n)) for n, due in i.timers.items()]
    for call in i.running:
        if deadline := i.deferred.get(call.id):
            alarms.append((deadline, r.ToolAnswered(call.since, notices.timed_out(call))))
    return None if i.held else min(alarms, key=lambda alarm: alarm[0], default=None)


def as_prompt(prompt: object) -> Message:
    """A user's message from anything that `as_message` takes, or from a list of parts."""
    message = as_message({"content": prompt} if isinstance(prompt, list | tuple) else prompt)
    if message.role != "user" or is_blank(message):
        raise SetupError("The content of a message is a user's text or parts, and cannot be empty.")
    return message
