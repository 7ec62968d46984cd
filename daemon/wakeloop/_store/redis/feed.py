"""The feed of all commits, one stream for each shard, and the channel of tokens."""

from collections.abc import Callable, Sequence

from ..._config import Limits
from ..._core.instance import Address
from ..base import Entry, FeedEntry
from .keys import Keys
from .link import TIMEOUT_SECONDS, Link, fields

_SHARE_OF_MAXMEMORY = 8  # the feeds together take at most one part in this many


def as_dict(flat: Sequence[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def as_texts(flat: Sequence[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in as_dict(flat).items()}


def as_entry(seq: bytes, fields: dict[bytes, bytes]) -> Entry:
    return Entry(int(seq), int(fields[b"time"]), fields[b"status"].decode(), fields[b"records"])


class Feed:
    def __init__(self, link: Link, keys: Sequence[Keys], limits: Limits) -> None:
        self.cap = self._limit = limits.feed_bytes  # for each shard
        self._link, self._keys = link, keys
        self._readers: dict[int, Link] = {}  # a blocking read needs a connection to itself

    async def close(self) -> None:
        for link in self._readers.values():
            await link.close()

    async def fit(self) -> bool:
        """Have the cap follow the smallest primary's `maxmemory`. Says whether that lowered it."""
        primaries = (await self._link.call_primaries("INFO", "memory")).values()
        sizes = [size for info in primaries if (size := int(fields(info).get("maxmemory", 0)))]
        shards_each = -(-len(self._keys) // len(primaries))
        old = self.cap
        self.cap = min(
            [self._limit, *(size // _SHARE_OF_MAXMEMORY // shards_each for size in sizes)]
        )
        for k in self._keys if self.cap < self._limit else ():
            await self._link.script("trim_feed", [k.feed, k.feed_meter, k.feed_parts], [self.cap])
        return self.cap < old

    async def bounds(self, shard: int) -> tuple[str, str]:
        """The id of the last entry that was trimmed, and of the newest. "0-0" stands for none."""
        k = self._keys[shard]
        trimmed = await self._link.call("HGET", k.feed_meter, "trimmed")
        newest = await self._link.call("XREVRANGE", k.feed, "+", "-", "COUNT", 1)
        return (trimmed or b"0-0").decode(), newest[0][0].decode() if newest else "0-0"

    async def read(self, shard: int, after: str, count: int, wait: bool) -> list[FeedEntry]:
        """Entries after an id. With `wait`, block for a while if there are none."""
        link, block = self._link, []
        if wait:
            if shard not in self._readers:
                self._readers[shard] = Link(self._link.url)
            link, block = self._readers[shard], ["BLOCK", str(TIMEOUT_SECONDS * 250)]
        stream = self._keys[shard].feed
        reply = await link.call("XREAD", "COUNT", count, *block, "STREAMS", stream, after)
        entries = []
        for id, flat in reply[0][1] if reply else ():
            found = as_dict(flat)
            address = Address(found[b"agent"].decode(), found[b"key"].decode())
            incarnation, commit = found[b"incarnation"].decode(), as_entry(found[b"seq"], found)
            entries.append(FeedEntry(shard, id.decode(), address, incarnation, commit))
        return entries

    async def tokens(self, notify: Callable[[bytes | None], None]) -> None:
        """Until cancelled, report each published payload, after a None on connecting."""
        await self._link.subscribe([k.tokens for k in self._keys], notify)
