"""Read an instance's log, snapshots, ext and head, from Redis and from the archive alike."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import anyio
import msgspec

from ..._core.instance import Address
from ..._core.usage import Usage
from ..._core.values import encode
from ..base import ArchiveDown, Entry, Known, Origin, Owner, Unreadable
from .attachment import Attachment
from .feed import as_dict, as_entry, as_texts
from .namespace import Namespace

if TYPE_CHECKING:
    from ..archive.reading import Archived

T = TypeVar("T")

_RESULTS_AT_ONCE = 16
_RESULTS_SECONDS = 3  # a list does not wait for a slow archive
_SHORT_BYTES = 64  # Redis keeps a hash in half the memory if no value of it is longer


class Logs:
    def __init__(self, space: Namespace, archive: Attachment) -> None:
        self._space, self._archive = space, archive
        self._fetching_results = anyio.Semaphore(_RESULTS_AT_ONCE)

    async def origin(
        self, address: Address, known: Known | None = None, at: int | None = None
    ) -> Origin | None:
        k = self._space.shard(address)
        keys = [of(address) for of in (k.guard, k.pending, k.snapshot, k.log, k.bases)]
        args = () if known is None else known if at is None else (*known, at)
        outcome, _, *rest = await self._space.link.script("origin", keys, args)
        if outcome == b"gone":
            return None
        incarnation, seq, pending, write_id, is_known = rest[:5]
        taken, snapshot, manifest, archived, version = rest[5:]
        owner = Owner(address, incarnation.decode())
        if known and manifest:
            try:
                if known[0] == owner.incarnation and 0 < known[1] <= archived and not is_known:
                    is_known = await (await self._open(owner, manifest)).has(*known[1:])
                if taken and not snapshot and not (is_known and taken <= known[1]):
                    found = await self._open(owner, manifest)
                    snapshot = await found.whole(found.manifest.snapshots.get(taken, []))
            except Unreadable:
                if await self.is_current(address, manifest):
                    raise
                return await self.origin(address, known, at)
        facts = write_id.decode(), bool(is_known), 0 < seq == archived, version.decode()
        return Origin(owner.incarnation, seq, pending, snapshot, *facts)

    async def in_redis(self, address: Address, after: int, count: int) -> list[Entry]:
        log = self._space.shard(address).log(address)
        entries = await self._space.link.call("XRANGE", log, f"{after + 1}-0", "+", "COUNT", count)
        return [as_entry(id.partition(b"-")[0], as_dict(flat)) for id, flat in entries]

    async def log(self, address: Address, after: int, count: int) -> list[Entry]:
        entries = await self.in_redis(address, after, count)
        if entries and entries[0].seq == after + 1:
            return entries
        # The guard is read second, so it accounts for whatever had left the stream.
        guard = self._space.shard(address).guard(address)
        archived, start = await self._space.link.call("HMGET", guard, "archived", "start")
        if (after := max(after, int(start or 0))) >= int(archived or 0):
            return entries
        older = await self.from_archive(address, lambda found: found.entries(after, count))
        if not older:
            return entries
        if len(older) < count:
            older += await self.log(address, older[-1].seq, count - len(older))
        return older

    async def from_archive(
        self, address: Address, read: Callable[["Archived"], Awaitable[T]]
    ) -> T | None:
        """None if the instance has nothing there. A move may replace the objects meanwhile."""
        guard = self._space.shard(address).guard(address)
        while True:
            incarnation, name = await self._space.link.call(
                "HMGET", guard, "incarnation", "manifest"
            )
            if not name:
                return None
            try:
                return await read(await self._open(Owner(address, incarnation.decode()), name))
            except Unreadable:
                if await self.is_current(address, name):
                    raise

    async def objects_in_use(self, address: Address) -> set[str]:
        """The names of its manifest, segments and large values."""

        async def names(found: "Archived") -> set[str]:
            return {found.name, *found.manifest.names}

        return await self.from_archive(address, names) or set()

    async def _open(self, owner: Owner, manifest: bytes) -> "Archived":
        return await self._archive.reader().open(owner, manifest.decode())

    async def is_current(self, address: Address, manifest: bytes) -> bool:
        guard = self._space.shard(address).guard(address)
        return bool(await self._space.link.call("HGET", guard, "manifest") == manifest)

    async def head(self, address: Address, with_result: bool) -> dict[str, str]:
        """As it was before it was shortened. A result that cannot be read in time is null."""
        stored = await self._space.link.call("HGETALL", self._space.shard(address).head(address))
        head = as_texts(stored)
        if "spent" not in head:
            return head
        if with_result and "result" not in head:
            with anyio.move_on_after(_RESULTS_SECONDS), suppress(ArchiveDown, Unreadable):
                async with self._fetching_results:
                    head = (await self.from_archive(address, _long_fields) or {}) | head
        return restored({"result": "null"} | head)


async def _long_fields(found: "Archived") -> dict[str, str]:
    return found.manifest.head


def shortened(head: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """For a head whose instance moves out: the fields to add, and those to take to the archive."""
    try:
        usage, result = msgspec.json.decode(head["usage"], type=Usage), head["result"]
    except (KeyError, ValueError):  # another client has changed it
        return {}, {}
    names = ["usage", "result"] if len(result.encode()) > _SHORT_BYTES else ["usage"]
    spent = encode(msgspec.structs.astuple(usage)).decode()
    return {"spent": spent}, {name: head[name] for name in names}


def restored(head: dict[str, str]) -> dict[str, str]:
    spent = msgspec.json.decode(head.pop("spent"))
    return head | {
        "usage": encode(dict(zip(Usage.__struct_fields__, spent, strict=False))).decode()
    }
