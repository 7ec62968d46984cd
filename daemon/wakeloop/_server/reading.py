"""The API's routes that change nothing."""

import base64

import msgspec
from aiohttp import web

from .._core.messages import ToolCall
from .._core.state import RunResult, moment, spelled_out
from .._core.usage import Usage
from .._core.values import clean
from .._ingest.sources import Rejected
from .._store.base import Listed, Where
from . import schemas as s
from .access import READERS
from .call import Call
from .chat_view import visible_definition, visible_head
from .finding import where_of
from .replies import json_reply
from .state_replies import reply_once, state_reply


async def list_agents(call: Call) -> web.Response:
    """This daemon's agents, and any `removed` ones that are still stored, with their instances."""
    definitions = await call.census.definitions()
    if call.caller.sees_only_chat:
        definitions = list(map(visible_definition, definitions))
    return json_reply(s.Definitions(definitions))


async def list_instances(call: Call) -> web.Response:
    """An agent's instances, the most recently changed first. Pass `next` as `cursor`.

    Each parameter `ext.KEY=VALUE` keeps those with that value in a key of the agent's `index`.
    """
    query = call.query(s.ListQuery)
    return json_reply(spelled_out(await instances_page(call, query, await where_of(call))))


async def instances_page(call: Call, query: s.ListQuery, where: Where = ()) -> s.Heads:
    agent = call.engine.names.present(call.agent)
    if where:
        call.require(READERS)
    try:
        position = base64.urlsafe_b64decode(query.cursor or "")
        before = msgspec.json.decode(position, type=tuple[s.Seq, str]) if position else None
    except ValueError:
        raise Rejected(400, "That is not a cursor. Pass the `next` of an earlier page.") from None
    search = clean(query.search)
    page = await call.census.instances(agent, query.status, before, query.limit + 1, search, where)
    page, more = page[: query.limit], len(page) > query.limit
    cursor = base64.urlsafe_b64encode(msgspec.json.encode(page[-1][:2])).decode() if more else None
    heads = [head_of(agent, each) for each in page]
    return s.Heads(list(map(visible_head, heads)) if call.caller.sees_only_chat else heads, cursor)


def head_of(agent: str, listed: Listed) -> s.Head:
    head = listed.head
    fields = {
        **head,
        "outcome": head["outcome"] or None,
        "reason": head["reason"] or None,
        "usage": msgspec.json.decode(head["usage"], type=Usage),
        "result": msgspec.json.decode(head["result"], type=RunResult | None),
        "updated": moment(int(head["updated"])),
        "held": msgspec.json.decode(head.get("held") or "[]", type=list[ToolCall]),
    }
    return msgspec.convert({"agent": agent, "key": listed.key, **fields}, s.Head, strict=False)


async def show_state(call: Call) -> web.Response:
    """An instance's state, now or after commit `at`, with all of its messages or a window."""
    query = call.query(s.StateQuery)
    instance = await call.instance(query.at)
    if query.at is None and instance.seq == 0:  # its first input is stored, and not yet applied
        return await reply_once(call, 0, lambda _: True)
    return await state_reply(call, instance, before=query.before)


async def show_log(call: Call) -> web.Response:
    """An instance's commits, oldest first. Pass `next` as `after`.

    With `before`, a commit or "end", they come newest first. Pass `next` as `before`.
    """
    query, last = call.query(s.LogQuery), await call.seq() or (await call.instance()).seq
    oldest = await call.engine.store.log(call.address, 0, 1)
    first = oldest[0].seq if oldest else 1
    floor = max(query.after, first - 1)
    if query.before is None:
        after, until = floor, min(last, floor + query.limit)
        following = until if until < last else None
    else:
        until = last if query.before == "end" else min(last, query.before - 1)
        after = max(floor, until - query.limit)
        following = after + 1 if after > floor else None
    commits = [
        {
            "seq": e.seq,
            "time": moment(e.time),
            "status": e.status,
            "records": msgspec.Raw(e.records),
        }
        async for e in call.engine.journal.entries(call.address, after, until)
    ]
    if query.before is not None:
        commits.reverse()
    return json_reply({"commits": commits, "next": following, "first": first, "last": last})
