"""The API's routes that go forward from a commit or an event, to all that it led to."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .._core.instance import Address
from .._core.values import clean
from .._history.effects.search import EffectSearch
from .call import Call
from .history import commit_number, find_event, trimmed
from .replies import json_reply
from .schemas import EventQuery

Direct = Annotated[bool, Meta(description="Leave out the indirect effects.")]
Limit = Annotated[int, Meta(ge=1, le=100_000, description="The most effects to list.")]


class EffectsQuery(Struct):
    direct: Direct = False
    limit: Limit = 1000


class EventEffectsQuery(EventQuery):
    direct: Direct = False
    limit: Limit = 1000


def _search(call: Call, query: EffectsQuery | EventEffectsQuery) -> EffectSearch:
    engine, scope = call.engine, call.caller.scope
    agents = [*call.census.agents, *call.census.removed]
    return EffectSearch(
        engine.store,
        engine.journal,
        engine.names,
        agents,
        limit=query.limit,
        only_direct=query.direct,
        prefix=scope.prefix if scope else "",
        reaches=call.reaches,
    )


async def effects_of_commit(call: Call) -> web.Response:
    """Every call, reply, sub-agent, note and emit that a commit led to, across instances."""
    search = _search(call, call.query(EffectsQuery))
    seq = await commit_number(call, call.request.match_info["seq"])
    if seq < await call.engine.journal.first_seq(call.address):
        raise trimmed(call.address, seq)
    search.start_at_commit(call.address, seq)
    return json_reply(await search.run())


async def effects_of_event(call: Call) -> web.Response:
    """Every call, reply, sub-agent, note and emit that the events with an id led to.

    With `agent` and `key`, that instance's log is searched too, however old the event is.
    """
    query, service = call.query(EventEffectsQuery), call.service
    search, id, found = _search(call, query), clean(query.id), await find_event(call, query)
    for each in found.findings:
        if each.agent and each.key and each.outcome == "applied":
            time = int(each.time.timestamp() * 1000)
            search.start_at_event(Address(each.agent, each.key), each.source, id, time)
        elif each.agent:
            search.gaps.append(each.text)
    if not any(each.agent for each in found.findings):
        search.gaps.append(found.summary)

    notes = await service.delivery_log.find(id, service.router.sources)
    for note in notes:  # one names only the first few of the instances that it went to
        if note.others and query.source in (None, note.source):
            search.look_for_event(note.source, id, since=notes[0].time)
    return json_reply(await search.run())
