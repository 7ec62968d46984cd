"""Move instances, and the old part of long logs, from Redis to the archive.

A move has three steps, and may be cut short anywhere. `_begin` reads the instance. `_write` stores
new objects, and changes no old one. `_end` is one script, which points the instance at them and
drops from Redis what they hold, unless it has changed meanwhile. So any daemon may try any move.

Moving back is no step of its own. The instance is read through `logs.py`, and its next commit
brings its ext, its head and a snapshot: see `journal.prepare`.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable
from itertools import chain
from typing import NamedTuple, TypeVar

from ..._config import MIB
from ..._core.errors import StoreError
from ..._core.instance import Address
from ..._tasks import together
from ..archive.layout import Manifest, folder_of
from ..archive.writing import Writer
from ..base import HEAVY_BYTES, Entry, Owner, Unreadable
from ..journal import next_page
from .attachment import Attachment
from .feed import as_dict, as_texts
from .keys import seq_number
from .link import Argument
from .logs import Logs, shortened
from .namespace import Namespace

T = TypeVar("T")
log = logging.getLogger("wakeloop")

LONGEST_MOVE_MS = 3_600_000  # after which the collector may take its objects for orphans
KEEP_REPLACED_MS = 60_000  # in case a crash or a failover of Redis undoes the move
_WORTH_MOVING_BYTES = MIB // 4
_AT_ONCE = 8
_PAGE = 64


class _Move(NamedTuple):
    owner: Owner
    began: int
    guard: dict[str, str]
    last: int  # the last commit that moves
    snapshots: dict[int, bytes]
    ext: dict[str, bytes]
    head: dict[str, str]  # empty unless the whole instance moves


class _Written(NamedTuple):
    manifest: str
    last: Entry
    new: list[str]
    replaced: set[str]


class Mover:
    def __init__(self, space: Namespace, archive: Attachment, logs: Logs) -> None:
        self._space, self._archive, self._logs = space, archive, logs
        self._damaged: set[Owner] = set()
        self._grown: dict[Address, bool] = {}  # whether each is heavy

    def note_growth(self, address: Address, is_heavy: bool) -> None:
        self._grown[address] = is_heavy

    async def shorten_long_logs(self) -> None:
        async def shorten(address: Address) -> None:
            is_heavy = self._grown.pop(address)
            try:
                await self.shorten(address, is_heavy)
            except StoreError:
                self._grown.setdefault(address, is_heavy)
                raise

        await several(list(self._grown), shorten)

    async def move_rested(self, rested_ms: int) -> bool:
        """Move a page of those that have been still for so long. Says whether more may be."""
        args, found = [rested_ms, min(max(rested_ms, 1000), 60_000), _PAGE], []
        for k in self._space.shards:
            _, _, members = await self._space.link.script("take", [k.awake], args)
            found.append(members)
        addresses = [Address(*member.decode().split(":", 1)) for member in chain(*found)]
        await several(addresses, lambda address: self.move_whole(address, rested_ms))
        return _PAGE in map(len, found)

    async def move_whole(self, address: Address, rested_ms: int = 0) -> None:
        if move := await self._begin(address, rested_ms):
            await self._move(move)

    async def shorten(self, address: Address, is_heavy: bool) -> None:
        """Move the commits that waking does not need, or of a heavy instance all but the last."""
        if move := await self._begin(address, None):
            needed = move.last if is_heavy else int(move.guard.get("snapshot", 0))
            await self._move(move._replace(last=min(needed, move.last - 1)))

    async def _move(self, move: _Move) -> None:
        try:
            if written := await self._write(move):
                await self._end(move, written)
        except Unreadable as error:
            address, manifest = move.owner.address, move.guard.get("manifest", "").encode()
            if move.owner not in self._damaged and await self._logs.is_current(address, manifest):
                self._damaged.add(move.owner)
                log.error("%s stays in Redis. %s", address, error)

    def _keys(self, address: Address) -> list[str]:
        k = self._space.shard(address)
        own = [of(address) for of in (k.guard, k.head, k.ext, k.snapshot, k.bases)]
        return [*own, k.awake, k.leases(address.agent), k.log(address), k.garbage]

    async def _begin(self, address: Address, rested_ms: int | None) -> _Move | None:
        args: list[Argument] = [*address, "" if rested_ms is None else rested_ms, HEAVY_BYTES]
        outcome, now, *rest = await self._space.link.script("move_begin", self._keys(address), args)
        if outcome != b"ok":
            return None
        noted, snapshot, bases, ext, head = rest
        guard = as_texts(noted)
        snapshots = {int(seq): state for seq, state in as_dict(bases).items()}
        if snapshot:
            snapshots[int(guard["snapshot"])] = snapshot
        values = {name.decode(): value for name, value in as_dict(ext).items()}
        owner, last = Owner(address, guard["incarnation"]), seq_number(guard["seq"])
        return _Move(owner, now, guard, last, snapshots, values, as_texts(head))

    async def _write(self, move: _Move) -> _Written | None:
        """None if there is too little to move, or another move has been quicker."""
        reader, guard = self._archive.reader(), move.guard
        old = Manifest()
        if "manifest" in guard:
            old = (await reader.open(move.owner, guard["manifest"])).manifest
        writer = Writer(reader.objects, move.owner, old, int(guard.get("start", 0)))

        last, size = None, sum(map(len, move.snapshots.values()))
        after, count = int(guard.get("archived", 0)), 1
        while after < move.last:
            count = min(count, move.last - after)
            page = await self._logs.in_redis(move.owner.address, after, count)
            if not page or page[-1].seq > move.last:
                return None
            for last in page:
                await writer.add(last)
                size += len(last.records)
            after, count = page[-1].seq, min(4 * count, next_page(page))
        if last is None or not (move.head or size >= _WORTH_MOVING_BYTES):
            return None

        needed = {int(guard.get(name, 0)) for name in ("snapshot", "mark", "start")}
        long_fields = shortened(move.head)[1] if move.head else {}
        name, unused = await writer.finish(move.snapshots, needed, move.ext, long_fields)
        replaced = unused | {guard["manifest"]} if "manifest" in guard else unused
        return _Written(name, last, writer.written, replaced)

    async def _end(self, move: _Move, written: _Written) -> None:
        (address, incarnation), folder = move.owner, folder_of(move.owner)
        added, removed = shortened(move.head) if move.head else ({}, {})
        args: list[Argument] = [*address, self._space.shard(address).hints, incarnation]
        args += [move.guard.get("manifest", ""), written.manifest, move.began + LONGEST_MOVE_MS]
        args += [KEEP_REPLACED_MS, written.last.seq, written.last.time, int(bool(move.head))]
        args += [max(move.snapshots, default="")]
        for run in (
            [*chain(*added.items())],
            [*removed],
            [f"{folder}/{name}" for name in written.new],
            [f"{folder}/{name}" for name in written.replaced],
        ):
            args += [len(run), *run]
        keys = self._keys(address)
        outcome, now = await self._space.link.script("move_end", keys, args, durable=True)
        if outcome == b"changed":
            # A call that was resent may have been stored, and a later move have built on it.
            in_use = await self._logs.objects_in_use(address)
            for name in set(written.new) - in_use:
                garbage = self._space.shard(address).garbage
                await self._space.link.call(
                    "ZADD", garbage, now + KEEP_REPLACED_MS, f"{folder}/{name}"
                )


async def several(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    """A few at a time. It gives up once as many have failed, and raises the first failure."""
    waiting = iter(items)

    async def keep_working() -> None:
        for item in waiting:
            await work(item)

    await together(keep_working() for _ in range(_AT_ONCE))
