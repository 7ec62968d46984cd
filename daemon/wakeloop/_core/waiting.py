"""What an instance is waiting for, in words."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

import msgspec

from .instance import Instance
from .state import moment
from .subscriptions import described


class Wait(msgspec.Struct, frozen=True):
    """`call` is the id of the call that it is about, and `until` when it ends by itself."""

    kind: Literal["approval", "result", "event", "sub-agent", "gate", "retry", "input", "daemon"]
    text: str
    until: datetime | None = None
    call: str | None = None


def waits_of(i: Instance) -> Iterator[Wait]:
    """A subscription ends with the timer of its name, and is for a call if named `...:CALL_ID`."""
    listening = set()
    for name, subscription in i.subscriptions.items():
        call_id = next((id for id in i.deferred if name.endswith(f":{id}")), None)
        until = moment(i.timers[name]) if name in i.timers else None
        listening.add(call_id)
        yield Wait("event", described(subscription), until, call_id)
    for call in i.calls:
        if call.state == "held":
            yield Wait("approval", f"approval of {call.name}: {call.reason}", call=call.id)
    for call in i.running:
        if child := i.children.get(call.id):
            yield Wait("sub-agent", f"the sub-agent {child.agent} {child.key!r}", call=call.id)
        elif call.id in i.deferred and call.id not in listening:
            until = moment(due) if (due := i.deferred[call.id]) else None
            why = f": it is a dry copy, and the record has none. Answer the call {call.id}"
            yield Wait("result", f"the result of {call.name}{why if i.dry else ''}", until, call.id)
    if i.in_run and not i.model_call and i.attempts.until > i.now:
        if gate := i.attempts.gate:
            text = f"the gate {gate!r}" + f": {i.attempts.why}" * bool(i.attempts.why)
            yield Wait("gate", text, moment(i.attempts.until))
        else:
            text = f"another try of the model call. {i.attempts.why}".strip()
            yield Wait("retry", text, moment(i.attempts.until))
    elif i.kept_open and i.status == "waiting" and not (i.calls or i.running):
        until = moment(min(i.timers.values())) if i.timers else None
        yield Wait(
            "input", "a message, an event or a timer, since a hook keeps the run open", until
        )
