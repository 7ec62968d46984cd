"""The inputs that are stored for an instance and not yet applied: list them, or withdraw one."""

from aiohttp import web

from .._core import records as r
from .._core.state import moment
from .._engine.controlling import put_first
from .._ingest.sources import Rejected
from .._store.base import Lane, Pending
from .call import Call
from .replies import json_reply
from .schemas import PendingInput, PendingInputs, PendingQuery, WithdrawQuery
from .state_replies import reply_once

_TEXT_CHARACTERS = 2000


async def list_pending(call: Call) -> web.Response:
    """Inputs that are stored and not yet applied, in the order in which they will be."""
    address, query = call.address, call.query(PendingQuery)
    if (origin := await call.engine.store.origin(address)) is None:
        raise call.no_instance()
    page = await call.engine.store.pending(address, query.offset, query.limit)
    return json_reply(PendingInputs(list(map(_described, page)), origin.pending))


def _described(pending: Pending) -> PendingInput:
    try:
        record = r.decode(pending.body)[0]
    except ValueError:
        return PendingInput(pending.id, moment(pending.time), "unreadable", "", True)
    answers = None
    match record:
        case r.MessageReceived(message=message):
            text = message.text
        case r.EventReceived(event=event) | r.Matched(event=event):
            text = f"{event.source} {event.type}: {event.text}".strip(" :")
        case r.ExtChanged(ext=ext):
            text = ", ".join(ext)
        case r.Controlled(name=name, call=call):
            text = f"{name} {call.name}" if call else name
            answers = call.id if call else None
        case r.ToolAnswered(message=message):
            text = f"{message.tool_name}: {message.text}"
            answers = message.tool_call_id
        case _:
            text = ""
    # A result says what has happened, and the first answer to a held call stands.
    is_plain_control = isinstance(record, r.Controlled) and not record.call
    can_go = (
        isinstance(record, r.MessageReceived | r.EventReceived | r.Matched)
        and pending.lane == Lane.OTHER
    )
    can_go |= isinstance(record, r.ExtChanged) or (is_plain_control and pending.lane != Lane.HOLD)
    kind = str(record.__struct_config__.tag)
    text = text[:_TEXT_CHARACTERS]
    return PendingInput(pending.id, moment(pending.time), kind, text, can_go, answers)


async def withdraw(call: Call) -> web.Response:
    """Take a pending message, event, change of `ext` or control back. The log notes that.

    One that was applied first gets 409. A withdrawn event's id still counts as a duplicate.
    """
    address, id, store = call.address, call.request.match_info["id"], call.engine.store
    if (origin := await store.origin(address)) is None:
        raise call.no_instance()
    found: list[Pending] = []
    while (place := await store.place(address, id)) is not None and not found:
        found = [each for each in await store.pending(address, place, 1) if each.id == id]
    if not found:
        raise Rejected(409, f"{address} has no pending input {id!r}. It may have been applied.")
    if not (shown := _described(found[0])).can_be_withdrawn:
        raise Rejected(409, f"That input ({shown.type}) cannot be withdrawn. Use interrupt.")
    by = call.caller.by(call.query(WithdrawQuery).by)
    await put_first(store, address, origin.incarnation, r.Withdrawn(id, by))

    def applied(record: r.Record) -> bool:
        if isinstance(record, r.Withdrawn) and record.id == id and record.too_late:
            raise Rejected(409, f"The input {id} was applied before it could be withdrawn.")
        return isinstance(record, r.Withdrawn) and record.id == id

    return await reply_once(call, origin.seq, applied)
