"""`POST .../calls/{id}`: approve or deny a held call, or give a deferred one its result."""

import sys
from collections.abc import Mapping
from typing import Any

from aiohttp import web
from msgspec import UNSET
from msgspec.structs import replace

from .._agent.chain import REFUSED, complaint_about
from .._core import records as r
from .._core.instance import Instance
from .._core.messages import ToolCall, result_of
from .._ingest.sources import Rejected
from ..tools._results import as_result
from .access import FULL, REVIEWERS
from .call import Call
from .schemas import AnswerBody
from .state_replies import reply_once, state_reply


async def answer_call(call: Call) -> web.Response:
    """Approve or deny a held call with `approve`, or answer a deferred one with `result`.

    `args` approves it with other arguments. `since`, copied from the call, makes sure that it has
    not been rewritten since it was shown. The first answer wins; a later or stale one gets 409.
    Arguments that the tool's schema or a gate refuses get 422, and the call stays held.
    """
    return await give_answer(call, call.request.match_info["id"], await call.body(AnswerBody))


async def give_answer(call: Call, call_id: str, body: AnswerBody) -> web.Response:
    if (body.approve is None) == (body.result is UNSET):
        raise Rejected(400, 'Send either {"approve": true or false} or {"result": ...}.')
    instance, mailbox = await call.instance(), call.engine.mailbox
    answer: r.Controlled | r.ToolAnswered
    if body.approve is None:
        call.require(FULL)
        found = _find(instance, call_id, "started", body.since)
        result = body.result
        if redaction := mailbox.redactions.of(instance.agent, instance.parent):
            result = redaction.content(as_result(result, sys.maxsize))  # before it is cut
        content = as_result(result, call.engine.limits.tool_result_characters)
        message = result_of(found, content, is_error=body.is_error)
        answer = r.ToolAnswered(found.since, message, by=call.caller.by())
        first = await mailbox.result(instance, answer)
    else:
        found = _find(instance, call_id, "held", body.since)
        if body.args is not None:
            call.require(REVIEWERS)
        is_seen = any(each.id == found.id for each in call.view(instance).calls)
        if not (is_seen and call.may_answer(instance, found)):
            raise Rejected(
                403,
                "This takes the role review or full. A chat token can answer only the calls of "
                "tools in its agent's chat_approves=.",
            )
        edited = (
            _edited(call, found, body.args) if body.approve and body.args is not None else found
        )
        by = call.caller.by(body.by)
        answer = r.Controlled("approve" if body.approve else "deny", body.reason, by, call=edited)
        first = await mailbox.control(instance, answer)
    if not first:
        raise Rejected(409, f"The call {found.id} has already been answered.")
    if instance.held:
        return await state_reply(call, instance, 202)

    answer = mailbox.redactions.record(instance, answer)  # as the log will have it

    def applied(record: r.Record) -> bool:
        if isinstance(record, r.Ignored) and record.input == answer:
            if record.why.startswith(REFUSED):
                raise Rejected(422, f"The call is still held: {record.why}")
            raise Rejected(409, f"The answer came too late: {record.why}.")
        if isinstance(record, r.ToolAnswered) and isinstance(answer, r.ToolAnswered):
            return record.message.tool_call_id == found.id
        return isinstance(record, r.Controlled) and bool(record.call and record.call.id == found.id)

    return await reply_once(call, instance.seq, applied)


def _edited(call: Call, held: ToolCall, args: Mapping[str, Any]) -> ToolCall:
    compiled = call.engine.agents.get(call.agent)
    tool = compiled and compiled.tools.get(held.name)
    edited = replace(held, args=tool._coerced(args) if tool else args)
    if compiled and edited != held and (why := complaint_about(compiled, edited)):
        raise Rejected(422, f"The call is still held: {REFUSED} {why}")
    return edited


def _find(i: Instance, call_id: str, state: str, since: int | None) -> ToolCall:
    found = i.open_call(call_id)
    if found is None and not i.messages.call(call_id):
        raise Rejected(
            404, f"{i.address} has no call {call_id!r}. `wakeloop show` lists its calls."
        )
    if found is None:
        raise Rejected(409, f"The call {call_id} has already been answered or cancelled.")
    if found.state != state:
        raise Rejected(
            409, f"The call {call_id} is {found.state}; this answer is for a {state} one."
        )
    if since not in (None, found.since):
        raise Rejected(409, f"The call {call_id} has changed since it was shown. Look at it again.")
    return found
