"""`GET /v1/events/unrouted`: which types of event arrived and matched no route."""

from collections import defaultdict
from datetime import datetime

import msgspec
from aiohttp import web

from .._core.state import moment
from .._ingest.delivery_log import Note
from .call import Call
from .replies import json_reply

_TYPES_PER_SOURCE = 50


class UnroutedType(msgspec.Struct):
    """`time`, `id` and `reasons` are the latest such event's."""

    source: str
    type: str
    count: int
    time: datetime
    id: str
    reasons: list[str]


class Unrouted(msgspec.Struct):
    types: list[UnroutedType]


async def list_unrouted(call: Call) -> web.Response:
    """The events in the record of deliveries that no route took, by source and type.

    Each source's 50 most recent types are given, the newest first.
    """
    await call.service.delivery_log.write()
    stored = await call.engine.store.deliveries.find(b"", ())
    notes = (msgspec.json.decode(each, type=Note) for each in stored[::-1] if b'"ignored"' in each)
    sources = defaultdict[str, dict[str, UnroutedType]](dict)
    for note in (each for each in notes if each.outcome == "ignored"):
        types = sources[note.source]
        if note.type in types:
            types[note.type].count += 1
        elif len(types) < _TYPES_PER_SOURCE:
            time = moment(note.time)
            types[note.type] = UnroutedType(note.source, note.type, 1, time, note.id, note.reasons)
    return json_reply(Unrouted([each for types in sources.values() for each in types.values()]))
