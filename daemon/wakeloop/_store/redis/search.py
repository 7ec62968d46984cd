"""Find and count an agent's instances by the start of their key, and by indexed values of `ext`.

Each condition is a range of a sorted set in lexical order. A search reads the shortest range, a
stretch at a time, and checks those keys against the rest.
"""

import asyncio
import hashlib
import heapq
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from itertools import chain
from typing import NamedTuple

from ..search import IndexBuilding, Where
from .keys import Keys
from .link import Argument, Link
from .surveys import Position

STRETCH = 1000  # keys in one command, while Redis does nothing else

_Found = dict[bytes, int]  # keys, with their times


class _Range(NamedTuple):
    """The members of a set that are a `term` and then a key with the `prefix`."""

    name: str
    term: bytes
    prefix: bytes

    @property
    def bounds(self) -> tuple[bytes, bytes]:
        start = self.term + self.prefix
        return b"[" + start, b"(" + start + b"\xff"  # no UTF-8 has that byte


def _term(text: str) -> bytes:
    """As `index_value` in _index.lua makes it."""
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()[:24].encode()


class Search:
    def __init__(self, link: Link, shards: Sequence[Keys]) -> None:
        self._link, self._shards = link, shards
        self._sorting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def newest(
        self,
        agent: str,
        status: str | None,
        before: Position | None,
        count: int,
        containing: str,
        prefix: str,
        where: Where,
    ) -> list[Position]:
        text = containing.encode().lower()

        def page_with(page: list[Position], found: _Found) -> list[Position]:
            more = ((time, key.decode()) for key, time in found.items() if text in key.lower())
            fitting = (each for each in more if before is None or each < before)
            return heapq.nlargest(count, {*page, *fitting})

        async def in_shard(k: Keys) -> list[Position]:
            order, page = k.instances(agent, status), list[Position]()
            size, ranges = await self._ranges(k, agent, prefix, where)
            # Where matches are common the newest instances fill a page sooner, and paging through
            # all of them is not quadratic. This is given up once it has cost as much as the range.
            if size > max(count, STRETCH):
                async for found in self._by_time(order, ranges, before, count, size):
                    if len(page := page_with(page, found)) == count:
                        return page
            page = []
            async for found in self._by_key(order, ranges):
                page = page_with(page, found)
            return page

        return heapq.nlargest(count, chain(*await asyncio.gather(*map(in_shard, self._shards))))

    async def count(self, agent: str, status: str | None, prefix: str, where: Where) -> int:
        async def in_shard(k: Keys) -> int:
            order = k.instances(agent, status)
            size, ranges = await self._ranges(k, agent, prefix, where)
            if (listed := await self._link.call("ZCARD", order)) < min(size, STRETCH):
                keys = await self._link.call("ZRANGE", order, 0, -1) if listed else []
                return len(await self._within(keys, ranges))
            return sum([len(found) async for found in self._by_key(order, ranges)])

        return sum(await asyncio.gather(*map(in_shard, self._shards)))

    async def _ranges(
        self, k: Keys, agent: str, prefix: str, where: Where
    ) -> tuple[int, list[_Range]]:
        """The shortest comes first, and its size with it."""
        call, start = self._link.call, prefix.encode()
        if where:
            names = [name for name, _ in where]
            progress = await call("HMGET", k.indexed(agent), *names)
            for name in (n for n, p in zip(names, progress, strict=True) if p != b"built"):
                raise IndexBuilding(name)
            ranges = [_Range(k.index_entries(agent, n), _term(text), start) for n, text in where]
        else:
            await self._sort_keys(k, agent)
            ranges = [_Range(k.sorted_keys(agent), b"", start)]
        sizes = await asyncio.gather(*(call("ZLEXCOUNT", r.name, *r.bounds) for r in ranges))
        return min(sizes), [each for _, each in sorted(zip(sizes, ranges, strict=True))]

    async def _sort_keys(self, k: Keys, agent: str) -> None:
        """The set is made by the first search by prefix, so that it costs other apps no memory.

        Commits keep it up from then on, but for those of an earlier release.
        """
        sets = k.instances(agent), k.sorted_keys(agent)
        async with self._sorting[sets[1]]:
            if (await self._link.script("same_size", sets, []))[0] == b"same":
                return
            for scanned in reversed(sets):
                cursor: Argument = 0
                while cursor != b"0":
                    args = [cursor, STRETCH]
                    *_, cursor = await self._link.script("sort_keys", [*sets, scanned], args)

    async def _by_key(self, order: str, ranges: Sequence[_Range]) -> AsyncIterator[_Found]:
        (first, *others), call = ranges, self._link.call
        start, end = first.bounds
        while members := await call("ZRANGEBYLEX", first.name, start, end, "LIMIT", 0, STRETCH):
            if keys := await self._within([m[len(first.term) :] for m in members], others):
                times = await call("ZMSCORE", order, *keys)
                yield {key: int(time) for key, time in zip(keys, times, strict=True) if time}
            if len(members) < STRETCH:
                return
            start = b"(" + members[-1]

    async def _by_time(
        self, order: str, ranges: Sequence[_Range], before: Position | None, first: int, most: int
    ) -> AsyncIterator[_Found]:
        """The matches among the `most` newest, in stretches that grow from the size `first`."""
        reached: Sequence[Argument] | None = before or ("", "")
        stretch = first
        while reached and most > 0:
            stretch = min(2 * stretch, STRETCH)
            args = [*reached, stretch, stretch, ""]
            _, _, listed, reached = await self._link.script("page", [order], args)
            times = {key: time for time, key in listed}
            yield {key: times[key] for key in await self._within(list(times), ranges)}
            most -= stretch

    async def _within(self, keys: list[bytes], ranges: Sequence[_Range]) -> list[bytes]:
        for name, term, prefix in ranges:
            if (keys := [key for key in keys if key.startswith(prefix)]) and term:
                scores = await self._link.call("ZMSCORE", name, *(term + key for key in keys))
                keys = [key for key, score in zip(keys, scores, strict=True) if score is not None]
        return keys
