"""Shared tables in Redis. Each is one hash, on the shard that its id picks."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable

from ..._core.values import encode
from ..shared import SharedEntry, TableId, Writer, decode_entry, in_order, new_revision
from .feed import as_dict
from .keys import Keys
from .link import Argument
from .namespace import Namespace

_PAGE = 500


class RedisTables:
    def __init__(self, space: Namespace) -> None:
        self._link, self._shards = space.link, space.shards

    def _shard(self, table: TableId) -> Keys:
        return self._shards[zlib.crc32(str(table).encode()) % len(self._shards)]

    def _key(self, table: TableId) -> str:
        return self._shard(table).shared(str(table))

    async def get(self, table: TableId, key: str) -> SharedEntry | None:
        stored = await self._link.call("HGET", self._key(table), key)
        return decode_entry(stored) if stored else None

    async def put(self, table: TableId, entry: SharedEntry, max_entries: int) -> bool:
        return await self._write(table, entry.key, encode(entry), max_entries)

    async def delete(self, table: TableId, key: str) -> None:
        await self._write(table, key, b"", 0)

    async def _write(self, table: TableId, key: str, entry: bytes, room: int) -> bool:
        keys = self._key(table), self._shard(table).revisions
        args = str(table), key, entry, new_revision(), room
        outcome, _ = await self._link.script("shared_write", keys, args, bool(entry), durable=True)
        return bool(outcome == b"ok")

    async def entries(self, table: TableId) -> list[SharedEntry]:
        found = {entry.key: entry async for entry in self.scan(table)}
        return in_order(list(found.values()))

    async def revision(self, table: TableId) -> str:
        revision = await self._link.call("HGET", self._shard(table).revisions, str(table))
        return str(revision.decode()) if revision else ""

    async def size(self, table: TableId) -> int:
        return int(await self._link.call("HLEN", self._key(table)))

    async def scan(self, table: TableId) -> AsyncIterator[SharedEntry]:
        """In no order, and with some perhaps twice."""
        async for page in self._pages(self._key(table)):
            for stored in page.values():
                yield decode_entry(stored)

    async def tables(self) -> list[TableId]:
        ids = {id for k in self._shards async for page in self._pages(k.revisions) for id in page}
        return [TableId.parse(id.decode()) for id in sorted(ids)]

    async def erase(self, is_erased: Callable[[Writer], bool], dry_run: bool) -> int:
        """Delete the entries that these have written, and say how many there are."""
        count = 0
        for table in await self.tables():
            keys = list({e.key async for e in self.scan(table) if e.writer and is_erased(e.writer)})
            count += len(keys)
            for start in () if dry_run else range(0, len(keys), _PAGE):
                await asyncio.gather(*(self.delete(table, k) for k in keys[start : start + _PAGE]))
        return count

    async def _pages(self, key: str) -> AsyncIterator[dict[bytes, bytes]]:
        cursor: Argument = 0
        while cursor != b"0":
            cursor, flat = await self._link.call("HSCAN", key, cursor, "COUNT", _PAGE)
            yield as_dict(flat)
