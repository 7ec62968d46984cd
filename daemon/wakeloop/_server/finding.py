"""Search by `ext`: the parameters that ask for it, and the task that keeps its indexes."""

from collections.abc import Iterable

import anyio

from .._core.errors import StoreError
from .._core.spelling import suggest
from .._core.values import clean
from .._engine.scheduler import Engine
from .._ingest.sources import Rejected
from .._store.redis.store import RedisStore
from .._store.search import Where
from .access import READERS
from .call import Call

EXT = "ext."

_PATIENCE_SECONDS = 2  # for a new index of a few instances
_RETRY_SECONDS = 1
_DECLARE_SECONDS = 60


async def where_of(call: Call) -> Where:
    """The request's `ext.KEY=VALUE` parameters."""
    given = call.request.query.items()
    return await searchable(call, ((n.removeprefix(EXT), v) for n, v in given if n.startswith(EXT)))


async def searchable(call: Call, values: Iterable[tuple[str, str]]) -> Where:
    """Refuse a key that is not indexed, and wait a moment for an index that is new."""
    if not (where := [(clean(name), clean(text)) for name, text in values]):
        return ()
    call.require(READERS)
    compiled, is_built = call.engine.agents.get(call.agent), call.engine.store.indexing.is_built
    indexed, names = compiled.agent.index if compiled else (), dict(where)
    for name in names:
        if name not in indexed:
            others = f" {suggest(name, indexed)}" if indexed else ""
            raise Rejected(
                400,
                f"Agent {call.agent!r} cannot be searched by ext.{name}, which is not indexed."
                f"{others} To index it, add it to the agent's index=.",
            )
    with anyio.move_on_after(_PATIENCE_SECONDS):
        for name in names:
            for agent in call.engine.names.stored(call.agent):
                while not await is_built(agent, name):
                    await anyio.sleep(0.05)
    return list(dict.fromkeys(where))


def refuse_search(call: Call) -> None:
    """On any other route, which would answer as if the parameter were not there."""
    for name in call.request.query:
        if name.startswith(EXT):
            raise Rejected(400, f"Only GET /v1/agents/AGENT searches by {clean(name)}.")


async def keep_indexing(engine: Engine[RedisStore]) -> None:
    """For the engine's present agents, under each of their names."""
    indexing = engine.store.indexing
    wanted = {agent: compiled.agent.index for agent, compiled in engine.agents.items()}
    while True:
        is_done = False
        try:
            # Daemons of format 1 would commit without keeping an index up.
            if not any(wanted.values()) or await engine.store.format.upgrade():
                for agent, names in wanted.items():
                    await indexing.declare(agent, names)
                is_done = all([await indexing.build(a, n) for a in wanted for n in wanted[a]])
        except StoreError as error:
            engine.services.report(error)
        await anyio.sleep(_DECLARE_SECONDS if is_done else _RETRY_SECONDS)
