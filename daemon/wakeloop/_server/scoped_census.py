"""The agents, counts and lists that a scoped token sees."""

from collections import Counter
from collections.abc import AsyncIterator

from .._agent.compiled import CompiledAgent
from .._core.instance import Address
from .._store.base import HELD, Listed, Where
from .access import Reach, Scope
from .census import Census, Position

_PAGE = 500


class ScopedCensus(Census):
    """For one request. Where the prefix is not enough, it goes through the keys that have it."""

    def __init__(self, whole: Census, reach: Reach, scope: Scope) -> None:
        super().__init__(whole.engine)
        self._reach, self._scope, self._prefix = reach, scope, scope.prefix
        self._within = reach.agents(scope)
        self._tallies: dict[str, Counter[str]] = {}
        self.seen = whole.seen & set(self._within)

    @property
    def agents(self) -> dict[str, CompiledAgent]:
        return {name: each for name, each in super().agents.items() if name in self._within}

    async def _count(self, name: str, status: str) -> int:
        if self._reach.has_every_key(self._scope, name):
            return await super()._count(name, status)
        if name not in self._tallies:
            tally = Counter[str]()
            async for _, _, head in self._ours(name, None, None, _PAGE, "", (), results=False):
                tally.update([head["status"], *[HELD] * bool(head.get("held"))])
            self._tallies[name] = tally
        return self._tallies[name][status]

    async def _page(
        self,
        name: str,
        status: str | None,
        before: Position | None,
        count: int,
        containing: str,
        where: Where,
    ) -> list[Listed]:
        page = []
        async for listed in self._ours(name, status, before, count, containing, where):
            page.append(listed)
            if len(page) == count:
                break
        return page

    async def _ours(
        self,
        name: str,
        status: str | None,
        before: Position | None,
        step: int,
        containing: str,
        where: Where,
        results: bool = True,
    ) -> AsyncIterator[Listed]:
        while page := await self._store.instances(
            name,
            status,
            before,
            step,
            containing,
            results=results,
            prefix=self._prefix,
            where=where,
        ):
            for listed in page:
                address, lineage = Address(name, listed.key), listed.head.get("lineage")
                if await self._reach.includes(self._scope, address, lineage):
                    yield listed
            before, step = page[-1][:2], min(_PAGE, step * 2)
