"""`GET /v1/overview`: how things stand, and what needs a person. It reads only indexes and sums."""

import asyncio
from collections import Counter
from datetime import datetime
from itertools import chain
from typing import Annotated, Literal, get_args

from aiohttp import web
from msgspec import Meta, Struct

from .._core.state import Status, moment, spelled_out
from .._core.usage import NO_USAGE
from .._ingest.delivery_log import Facts, Outcome
from .._ingest.sources import PushSource
from .._store.base import HELD, HOURS_KEPT, WINDOW_MS, window_number
from .call import Call
from .dead_letters import some_dead_letters
from .reading import head_of
from .replies import json_reply
from .schemas import DeadLetters, Head

_LISTED = 20
_REFUSALS = 10

_Traffic = Counter[tuple[int, str, str]]


class OverviewQuery(Struct):
    hours: Annotated[int, Meta(ge=1, le=HOURS_KEPT)] = 48


class AgentSummary(Struct):
    name: str
    model: str
    instances: dict[Status, int]
    held: int
    removed: bool = False  # the app no longer has it, and its instances do not run


class Hour(Struct):
    start: datetime
    events: int
    refused: int
    usd: float
    tokens: int
    turns: int


class Refusal(Struct):
    time: datetime
    status: int
    cause: str
    id: str | None


class SourceError(Struct):
    time: datetime
    cause: str


class SourceHealth(Struct):
    name: str
    kind: Literal["push", "pull"]
    last_accepted: datetime | None
    counts: dict[Outcome, int]
    failing: bool
    last_error: SourceError | None
    refusals: list[Refusal]


class Newest(Struct):
    total: int
    instances: list[Head]


class Overview(Struct):
    time: datetime
    agents: list[AgentSummary]
    hours: list[Hour]
    sources: list[SourceHealth]
    held: Newest
    failed: Newest
    paused: Newest
    dead_letters: DeadLetters
    archive_problem: str | None


async def show_overview(call: Call) -> web.Response:
    """Agents, events and spend by the hour, each source's health, and what needs a person.

    A scoped token gets no hours and no sources, since those are kept for all tenants together.
    """
    store, delivery_log = call.engine.store, call.service.delivery_log
    census, now = call.census, store.now()
    after = window_number("hour", now) + 1
    hours = range(after - call.query(OverviewQuery).hours, after)
    agents = [
        AgentSummary(a.name, a.model, a.instances, await census.count(a.name, HELD), a.removed)
        for a in await census.definitions()
    ]
    reply = Overview(
        moment(now),
        agents,
        hours=[],
        sources=[],
        held=await _newest(call, HELD, {a.name: a.held for a in agents}),
        failed=await _newest(call, "failed", {a.name: a.instances["failed"] for a in agents}),
        paused=await _newest(call, "paused", {a.name: a.instances["paused"] for a in agents}),
        dead_letters=await some_dead_letters(call, _LISTED),
        archive_problem=None,
    )
    if call.caller.scope is None:
        await delivery_log.write()
        traffic = await delivery_log.counts(hours)
        reply.hours = await _hours(call, hours, traffic)
        reply.sources = await _sources(call, traffic)
        reply.archive_problem = store.archive.problem
    return json_reply(spelled_out(reply))


async def _hours(call: Call, hours: range, traffic: _Traffic) -> list[Hour]:
    spent = await asyncio.gather(*map(call.engine.store.hourly_usage, call.engine.agents))
    events, refused = Counter[int](), Counter[int]()
    for (hour, _, outcome), count in traffic.items():
        if outcome != "spooled":  # those are counted again as they are forwarded
            (refused if outcome == "refused" else events)[hour] += count
    usage = {hour: sum((each.get(hour, NO_USAGE) for each in spent), NO_USAGE) for hour in hours}
    return [
        Hour(
            moment(hour * WINDOW_MS["hour"]), events[hour], refused[hour], u.usd, u.tokens, u.turns
        )
        for hour, u in usage.items()
    ]


async def _sources(call: Call, traffic: _Traffic) -> list[SourceHealth]:
    delivery_log, totals = call.service.delivery_log, Counter[tuple[str, str]]()
    for (_, name, outcome), count in traffic.items():
        totals[name, outcome] += count
    known, health = await delivery_log.facts(), []
    for name, source in call.service.router.sources.items():
        facts = known.get(name, Facts())
        health.append(
            SourceHealth(
                name,
                "push" if isinstance(source, PushSource) else "pull",
                None if facts.accepted is None else moment(facts.accepted),
                {outcome: totals[name, outcome] for outcome in get_args(Outcome)},
                facts.failing,
                SourceError(moment(error.time), error.cause) if (error := facts.error) else None,
                [
                    Refusal(moment(note.time), note.status, note.reasons[0], note.id or None)
                    for note in await delivery_log.refusals(name, _REFUSALS)
                ],
            )
        )
    return health


async def _newest(call: Call, status: str, counts: dict[str, int]) -> Newest:
    async def heads(agent: str) -> list[Head]:
        listed = await call.census.instances(agent, status, None, _LISTED)
        return [head_of(agent, each) for each in listed]

    found = chain(*await asyncio.gather(*(heads(agent) for agent in counts if counts[agent])))
    newest = sorted(found, key=lambda head: head.updated, reverse=True)
    return Newest(sum(counts.values()), newest[:_LISTED])
