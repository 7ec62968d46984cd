"""What `erase` asks of Redis: find the traces of instances, and remove those outside their keys.

Each command takes a page of one key, so none blocks Redis for long or spans Cluster slots.
"""

import asyncio
import hashlib
import re
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Container,
    Iterable,
    Iterator,
    Sequence,
)
from typing import Any, NamedTuple, TypeVar

import msgspec
from redis.exceptions import OutOfMemoryError

from ..._core.errors import StoreError
from ..._core.instance import Address
from ..._core.values import encode
from ..base import Owner
from ..journal import StoredDeadLetter
from .link import Argument
from .store import RedisStore

T = TypeVar("T")

_PAGE = 500


class InFeed(NamedTuple):
    shard: int
    id: bytes
    address: Address
    incarnation: str
    is_deletion: bool
    fork: bytes  # its records, if they begin a fork


def batched(items: Sequence[T], size: int = _PAGE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _literal(text: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", text)


class Traces:
    def __init__(self, store: RedisStore) -> None:
        self._store, self._link, self._keys = store, store._link, store._keys
        self._call = store._link.call

    async def _pages(self, command: str, key: str) -> AsyncIterator[list[Any]]:
        """Whatever is in the key throughout comes at least once, however it changes meanwhile."""
        cursor: Argument = 0
        while cursor != b"0":
            cursor, page = await self._call(command, key, cursor, "COUNT", _PAGE)
            yield page

    async def agents(self) -> set[str]:
        """Those that have instances, whether or not the app still has them."""
        start = self._keys[0].instances("")
        pattern = _literal(start).replace("{0}:instances:", "{*}:instances:") + "*"
        return {key.decode().rpartition(":")[2] async for key in self._link.scan(pattern)}

    async def instances(self, agent: str) -> AsyncIterator[list[Address]]:
        """Those with no commit yet come first, so one that makes its first is not missed."""
        for k in self._keys:
            async for page in self._pages("SSCAN", k.uncommitted(agent)):
                yield [Address(agent, key.decode()) for key in page]
            async for page in self._pages("ZSCAN", k.instances(agent)):
                yield [Address(agent, key.decode()) for key in page[::2]]

    async def forked_from(self, address: Address) -> list[str] | None:
        """None if its head does not say: format 1 did not, and a new instance has no head."""
        keys = await self._call("HGET", self._store._shard(address).head(address), "forked_from")
        return keys and msgspec.json.decode(keys, type=list[str])

    async def first_input(self, address: Address) -> bytes | None:
        k = self._store._shard(address)
        ids = await self._call("ZRANGE", k.pending(address), 0, 0)
        return await self._call("HGET", k.inputs(address), ids[0]) if ids else None

    async def feed(self) -> AsyncIterator[list[InFeed]]:
        """The entries that each shard has when its turn comes."""
        for shard, k in enumerate(self._keys):
            after, (_, last) = b"0-0", await self._store.feed.bounds(shard)
            while page := (await self._link.script("feed_page", [k.feed], [after, last]))[2]:
                yield [
                    InFeed(
                        shard,
                        id,
                        Address(agent.decode(), key.decode()),
                        incarnation.decode(),
                        status == b"deleted",
                        fork,
                    )
                    for id, agent, key, incarnation, status, fork in page
                ]
                after = page[-1][0]

    async def drop_from_feed(self, wanted: Callable[[InFeed], bool]) -> int:
        dropped = 0
        async for page in self.feed():
            if ids := [entry.id for entry in page if wanted(entry)]:
                dropped += await self._call("XDEL", self._keys[page[0].shard].feed, *ids)
        return dropped

    async def rewrite_feeds(self, addresses: Iterable[Address]) -> list[str]:
        """Free the bytes of these instances' dropped entries. Returns what has prevented that."""
        obstacles = set()
        for k in set(map(self._store._shard, addresses)):
            await self._call("UNLINK", k.feed_copy)
            outcome, keys = b"more", [k.feed, k.feed_copy]
            try:
                while outcome == b"more":
                    outcome, _ = await self._link.script("rewrite_feed", keys, [], grows=True)
            except StoreError as error:
                if not isinstance(error.__cause__, OutOfMemoryError):
                    raise
                await self._call("UNLINK", k.feed_copy)
                obstacles.add("Redis has no room for a copy of the feed")
            if outcome == b"groups":
                obstacles.add("the feed has consumer groups")
        return sorted(obstacles)

    async def drop_dead_letters(self, addresses: Container[Address]) -> int:
        """Those that these instances sent, and those that were meant for them."""
        dropped = 0
        for k in self._keys:
            async for page in self._pages("HSCAN", k.dead):
                for id, body in batched(page, 2):
                    letter = msgspec.json.decode(body, type=StoredDeadLetter)
                    receiver = letter.send.agent, letter.send.key
                    if (letter.agent, letter.key) in addresses or receiver in addresses:
                        await self._call("ZREM", k.dead_order, id)
                        dropped += await self._call("HDEL", k.dead, id)
        return dropped

    async def drop_notes(self, notes: Iterable[bytes]) -> int:
        deliveries = self._keys[0].deliveries
        return sum([await self._call("LREM", deliveries, 0, note) for note in notes])

    async def drop_links(self, addresses: Collection[Address]) -> None:
        """The aliases that a source has pointed at these keys."""
        for agent in {address.agent for address in addresses}:
            pattern = _literal(self._keys[0].link(agent, "")) + "*"
            links = [link async for link in self._link.scan(pattern)]
            for page in batched(links):
                keys = await asyncio.gather(*(self._call("GET", link) for link in page))
                for link, key in zip(page, keys, strict=True):
                    if key and (agent, key.decode()) in addresses:
                        await self._call("UNLINK", link)


class Unfinished:
    """The instances that an erase has begun on. Once they are gone, nothing else names them."""

    def __init__(self, traces: Traces, request: object) -> None:
        self._traces = traces
        digest = hashlib.blake2b(encode(request), digest_size=12).hexdigest()
        self._key = traces._keys[0].erasing(digest)

    async def owners(self) -> list[Owner]:
        pages = self._traces._pages("SSCAN", self._key)
        return [msgspec.json.decode(each, type=Owner) async for page in pages for each in page]

    async def add(self, owners: Iterable[Owner]) -> None:
        for page in batched([encode(owner) for owner in owners]):
            await self._traces._link.script("note_erasing", [self._key], page, durable=True)

    async def clear(self) -> None:
        await self._traces._call("UNLINK", self._key)
