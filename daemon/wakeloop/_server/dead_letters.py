"""Sends that were given up on: list them, send one again, or drop it."""

from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from .._core import records as r
from .._core.instance import Address
from .._core.state import moment
from .._ingest.sources import Rejected
from .._store.journal import StoredDeadLetter
from .call import Call
from .replies import json_reply
from .schemas import DeadLetter, DeadLetters

_LISTED = 1000


class OffsetQuery(msgspec.Struct):
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**31, description="Leave out this many.")] = 0


async def list_dead_letters(call: Call) -> web.Response:
    """The sends that were given up on, oldest first: up to 1,000, after the first `offset`."""
    offset = call.query(OffsetQuery).offset
    return json_reply(await some_dead_letters(call, _LISTED, offset))


async def some_dead_letters(call: Call, count: int, offset: int = 0) -> DeadLetters:
    stored = call.engine.store.dead_letters
    if call.caller.scope is None:
        page, total = await stored.oldest(count, offset), await stored.count()
    else:
        page, total = await stored.sent_by(call.reaches, count, offset)
    letters = [
        DeadLetter(d.send.id, d.agent, d.key, moment(d.time), _to(d.send), d.send.event, d.why)
        for d in page
    ]
    return DeadLetters(letters, total)


def _to(send: r.Outgoing) -> str:
    """A URL's path and query may be a secret that a reviewer should not learn."""
    if send.tool:
        return f"the tool {send.tool}"
    if send.url is None:
        return f"{send.agent} {send.key}"
    return urlsplit(send.url).hostname or send.url


async def resend_dead_letter(call: Call) -> web.Response:
    """Try the send once more, now. If that fails, it stays a dead letter and the reply is 502."""
    letter = await _find(call)
    outcome = await call.engine.courier.deliver(Address(letter.agent, letter.key), letter.send)
    if not isinstance(outcome, r.Sent):
        raise Rejected(502, f"It failed again. {outcome.why}")
    return await drop_dead_letter(call)


async def drop_dead_letter(call: Call) -> web.Response:
    """Forget a dead letter. Its record stays in the sender's log."""
    await call.engine.store.dead_letters.drop(id := (await _find(call)).send.id)
    call.note("sent again" if call.request.method == "POST" else "dropped", f"the dead letter {id}")
    return web.Response(status=204)


async def _find(call: Call) -> StoredDeadLetter:
    id = call.request.match_info["id"]
    stored = await call.engine.store.dead_letters.get(id)
    if stored is None or not await call.reaches(Address(stored.agent, stored.key)):
        raise Rejected(404, f"There is no dead letter {id!r}. `wakeloop dead-letters` lists them.")
    return stored
