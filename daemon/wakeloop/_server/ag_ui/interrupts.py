"""Held calls as AG-UI's interrupts, and the entries of `resume` as answers to them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._core.values import encode
from ..._engine.subagents import family_of
from ..._ingest.sources import Rejected
from ..answering import give_answer
from ..call import Call
from ..schemas import AnswerBody
from .client_copy import Json
from .messages import Resume, Verdict

_RESPONSE_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def _held(call: Call, family: Sequence[Instance]) -> Iterator[tuple[str, Instance, ToolCall]]:
    """An interrupt's id stands for one form of a call, so a rewritten one is asked about anew."""
    for i in family:
        for held in call.view(i).calls if i.calls else ():
            if held.state == "held":
                form = encode([i.agent, i.key, i.incarnation, held.id, held.since])
                yield hashlib.blake2b(form, digest_size=12).hexdigest(), i, held


def interrupts_of(call: Call, family: Sequence[Instance]) -> list[Json]:
    """Only what the caller may answer, since a client sends nothing more until it has."""
    return [
        {
            "id": id,
            "reason": "tool_call",
            "message": held.reason or "",
            "responseSchema": _RESPONSE_SCHEMA,
            "metadata": {"name": held.name, "args": held.args},
            **({"toolCallId": held.id} if i is family[0] else {}),
        }
        for id, i, held in _held(call, family)
        if call.may_answer(i, held)
    ]


def verdict_of(entry: Resume) -> Verdict:
    if entry.status == "cancelled":
        return Verdict(approved=False)
    try:
        return msgspec.convert(entry.payload, Verdict)
    except msgspec.ValidationError as error:
        raise Rejected(
            400,
            f"The payload for the interrupt {entry.interrupt_id!r} is wrong: {error}. "
            'Send {"approved": true or false}, and perhaps a "reason".',
        ) from None


async def resume(call: Call, instance: Instance, verdicts: Mapping[str, Verdict]) -> list[str]:
    """Returns the ids that came too late, as those of a repeated request do."""
    late = dict.fromkeys(verdicts)
    family = await family_of(call.engine.journal, instance) if verdicts else []
    for id, i, held in _held(call, family):
        if verdict := verdicts.get(id):
            body = AnswerBody(
                verdict.reason, approve=verdict.approved, args=verdict.args, since=held.since
            )
            try:
                await give_answer(await call.about(i.key, i.agent), held.id, body)
                del late[id]
            except Rejected as refusal:
                if refusal.status != 409:
                    raise
    return list(late)
