"""The store's instances by agent: under its former names too, and where the app has lost it."""

import asyncio
from itertools import chain
from typing import get_args

from msgspec.structs import replace

from .._agent.compiled import CompiledAgent
from .._core.instance import Instance, with_names
from .._core.spelling import suggest
from .._core.state import State, Status, spelled_out
from .._engine.scheduler import Engine
from .._ingest.sources import Rejected
from .._store.base import Listed, Where
from .._store.redis.store import RedisStore
from .schemas import Definition

Position = tuple[int, str]


class Census:
    def __init__(self, engine: Engine[RedisStore]) -> None:
        self.engine = engine
        self.seen: set[str] = set()  # names that the store has had instances under, or may have
        self._store, self._names = engine.store, engine.names
        self._prefix = ""

    @property
    def agents(self) -> dict[str, CompiledAgent]:
        """The app's, by their present names."""
        return {each.agent.name: each for each in self.engine.agents.values()}

    @property
    def removed(self) -> list[str]:
        return sorted(self.seen - self.engine.agents.keys())

    def require_removed(self, agent: str, method: str) -> None:
        """Refuse a request for an agent that the app lacks, unless it reads or removes."""
        if agent not in self.seen:
            raise Rejected(404, f"There is no agent {agent!r}. {suggest(agent, self.agents)}")
        if method not in ("GET", "DELETE"):
            raise Rejected(
                404,
                f"There is no agent {agent!r} in the app any more, so its instances can only be "
                f"read and removed. To run them, give an agent formerly={agent!r}.",
            )

    async def definitions(self) -> list[Definition]:
        found = []
        for name, compiled in self.agents.items():
            defined = compiled.definition()
            hooks = list(dict.fromkeys(hook.name for hook in compiled.agent.hooks))
            tools, counts = spelled_out(list(defined.tools)), await self._counts(name)
            formerly = [other for other in compiled.names if other != name]
            each = Definition(name, defined.model, defined.system, tools, hooks, counts, formerly)
            found.append(replace(each, index=list(compiled.agent.index)))
        for name in self.removed:
            if any((counts := await self._counts(name)).values()):
                found.append(Definition(name, "", "", [], [], counts, removed=True))
        return found

    async def _counts(self, agent: str) -> dict[Status, int]:
        first, *others = statuses = get_args(Status)  # the first may do the work for all
        counts = [await self.count(agent, first)]
        counts += await asyncio.gather(*(self.count(agent, each) for each in others))
        return dict(zip(statuses, counts, strict=True))

    async def count(self, agent: str, status: str) -> int:
        return sum([await self._count(name, status) for name in self._names.stored(agent)])

    async def _count(self, name: str, status: str) -> int:
        return await self._store.count(name, status, prefix=self._prefix)

    async def backlog(self, agent: str) -> tuple[int, int]:
        backlogs = [await self._store.backlog(name) for name in self._names.stored(agent)]
        return sum(count for count, _ in backlogs), min(since for _, since in backlogs)

    async def instances(
        self,
        agent: str,
        status: str | None,
        before: Position | None,
        count: int,
        containing: str = "",
        where: Where = (),
    ) -> list[Listed]:
        pages = [
            await self._page(name, status, before, count, containing, where)
            for name in self._names.stored(agent)
        ]
        return sorted(chain(*pages), key=lambda each: each[:2], reverse=True)[:count]

    async def _page(
        self,
        name: str,
        status: str | None,
        before: Position | None,
        count: int,
        containing: str,
        where: Where,
    ) -> list[Listed]:
        return await self._store.instances(name, status, before, count, containing, where=where)

    def view(self, i: Instance) -> State:
        """With today's names, which the instance itself learns only when it next wakes."""
        if (compiled := self.engine.agents.get(i.agent)) is None:
            return i.view()
        state = with_names(i.view(), compiled.definition())
        calls = [replace(call, name=compiled.tool_name(call.name)) for call in state.calls]
        return replace(state, calls=calls)
