"""Sends that were given up on, in the order of their time.

A commit, an import or a daemon of an earlier release writes only the letter. The index of their
order is brought up to date when they are listed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from ..._core.instance import Address
from ..journal import StoredDeadLetter
from .keys import Keys
from .link import Link

_decode = msgspec.json.Decoder(StoredDeadLetter).decode
_BATCH = 1000

_Place = tuple[int, bytes, str]  # a letter's time, its id, and the hash that has it


class DeadLetters:
    def __init__(self, link: Link, keys: Sequence[Keys]) -> None:
        self._call, self._keys = link.call, keys
        self._senders: dict[bytes, Address] = {}  # by a letter's id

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
        page = (await self._places(last=skip + count - 1))[skip : skip + count]
        letters = await self._read(page)
        return letters if len(letters) == len(page) else await self.oldest(count, skip)

    async def sent_by(
        self, wanted: Callable[[Address], Awaitable[bool]], count: int, skip: int = 0
    ) -> tuple[list[StoredDeadLetter], int]:
        """The oldest letters of some senders, and how many they have in all.

        It goes through every id, and reads another sender's letter only the first time.
        """
        places, known = await self._places(last=-1), self._senders
        senders = {id: known[id] for _, id, _ in places if id in known}
        new = [place for place in places if place[1] not in senders]
        for start in range(0, len(new), _BATCH):
            for letter in await self._read(new[start : start + _BATCH]):
                senders[letter.send.id.encode()] = Address(letter.agent, letter.key)
        self._senders = senders
        accepted = {each for each in set(senders.values()) if await wanted(each)}
        theirs = [place for place in places if senders.get(place[1]) in accepted]
        return await self._read(theirs[skip : skip + count]), len(theirs)

    async def _places(self, last: int) -> list[_Place]:
        """Oldest first, up to this rank in each shard."""
        found: list[_Place] = []
        for k in self._keys:
            await self._index(k)
            flat = await self._call("ZRANGE", k.dead_order, 0, last, "WITHSCORES")
            found += [(int(t), id, k.dead) for id, t in zip(flat[::2], flat[1::2], strict=True)]
        return sorted(found)

    async def _read(self, places: Sequence[_Place]) -> list[StoredDeadLetter]:
        """Those that have gone are left out, and leave the index."""
        letters = await asyncio.gather(*(self._call("HGET", key, id) for _, id, key in places))
        gone = [id for (_, id, _), letter in zip(places, letters, strict=True) if not letter]
        await asyncio.gather(*(self.drop(id.decode()) for id in gone))
        return [_decode(letter) for letter in letters if letter]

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
