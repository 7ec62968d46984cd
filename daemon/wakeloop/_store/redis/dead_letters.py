"""Sends that were given up on, in the order of their time.

A commit, an import or a daemon of an earlier release writes only the letter. The index of their
order is brought up to date when they are listed.
"""

import asyncio
from collections.abc import Sequence

import msgspec

from ..journal import StoredDeadLetter
from .keys import Keys
from .link import Link

_decode = msgspec.json.Decoder(StoredDeadLetter).decode


class DeadLetters:
    def __init__(self, link: Link, keys: Sequence[Keys]) -> None:
        self._call, self._keys = link.call, keys

    async def count(self) -> int:
        return sum([await self._call("HLEN", k.dead) for k in self._keys])

    async def get(self, id: str) -> StoredDeadLetter | None:
        for k in self._keys:
            if letter := await self._call("HGET", k.dead, id):
                return _decode(letter)
        return None

    async def drop(self, id: str) -> None:
        for k in self._keys:
            await self._call("HDEL", k.dead, id)
            await self._call("ZREM", k.dead_order, id)

    async def oldest(self, count: int, skip: int = 0) -> list[StoredDeadLetter]:
        found: list[tuple[int, bytes, str]] = []
        for k in self._keys:
            await self._index(k)
            flat = await self._call("ZRANGE", k.dead_order, 0, skip + count - 1, "WITHSCORES")
            found += [
                (int(time), id, k.dead) for id, time in zip(flat[::2], flat[1::2], strict=True)
            ]
        page = sorted(found)[skip : skip + count]
        letters = await asyncio.gather(*(self._call("HGET", key, id) for _, id, key in page))
        if gone := [id for (_, id, _), letter in zip(page, letters, strict=True) if not letter]:
            await asyncio.gather(*(self.drop(id.decode()) for id in gone))
            return await self.oldest(count, skip)
        return list(map(_decode, letters))

    async def _index(self, k: Keys) -> None:
        if await self._call("HLEN", k.dead) == await self._call("ZCARD", k.dead_order):
            return
        ids = set(await self._call("HKEYS", k.dead))
        indexed = set(await self._call("ZRANGE", k.dead_order, 0, -1))
        await asyncio.gather(*(self._call("ZREM", k.dead_order, id) for id in indexed - ids))
        await asyncio.gather(*(self._add(k, id) for id in ids - indexed))

    async def _add(self, k: Keys, id: bytes) -> None:
        if letter := await self._call("HGET", k.dead, id):
            await self._call("ZADD", k.dead_order, _decode(letter).time, id)
