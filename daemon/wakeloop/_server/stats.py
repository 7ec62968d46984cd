"""`GET /v1/stats`: each score with its count and cost, by prompt, model and app version."""

from datetime import datetime
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .._core.spelling import suggest
from .._core.state import moment
from .._core.variant import Variant, variant_of
from .._history.scores import DIMENSIONS, StatsRow, is_row, rows_of
from .._ingest.sources import Rejected
from .._store.redis.totals import read_totals
from .call import Call
from .replies import json_reply


class StatsQuery(Struct):
    agent: Annotated[str | None, Meta(description="Only this agent.")] = None
    by: Annotated[str, Meta(description="What splits the rows, with commas between.")] = ",".join(
        DIMENSIONS
    )
    limit: Annotated[int, Meta(ge=1, description="The most rows of each agent.")] = 100


class OtherTotal(Struct):
    """A group that a hook of your own has added to with `Patch(totals=)`."""

    agent: str
    group: str
    updated: datetime
    sums: dict[str, float]


class Stats(Struct):
    """`omitted` counts the rows and totals that are past the limit."""

    rows: list[StatsRow]
    totals: list[OtherTotal]
    omitted: int


async def show_stats(call: Call) -> web.Response:
    """Each score with its count and cost, by the prompt, model and app version that did the work.

    They are running totals, so they include instances that have been archived or removed.
    """
    query, engine, census = call.query(StatsQuery), call.engine, call.service.census
    by = [name.strip() for name in query.by.split(",")]
    for name in (name for name in by if name not in DIMENSIONS):
        raise Rejected(400, f"Rows cannot be split by {name!r}. {suggest(name, DIMENSIONS)}")
    agents = [*census.agents, *census.removed]
    if query.agent is not None:
        agents = [engine.names.present(call.known_agent(query.agent))]

    stats = Stats([], [], 0)
    for agent in agents:
        compiled = engine.agents.get(agent)
        totals = await read_totals(engine.store.space, set(compiled.names if compiled else [agent]))
        current: Variant | None = None
        if compiled:
            defined = compiled.definition()
            current = variant_of(defined.system, defined.model, compiled.version_name)
        rows = rows_of(agent, totals, by, current)
        others = [
            OtherTotal(agent, group, moment(total.updated), total.sums)
            for group, total in totals.items()
            if not is_row(group)
        ]
        others.sort(key=lambda total: total.updated, reverse=True)
        stats.rows += rows[: query.limit]
        stats.totals += others[: query.limit]
        stats.omitted += len(rows[query.limit :]) + len(others[query.limit :])
    return json_reply(stats)
