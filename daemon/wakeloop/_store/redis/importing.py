"""Write an export into a namespace. Every write can be made twice, so an import can be too."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from functools import partial
from itertools import chain

import msgspec

from ..._config import MIB, Limits
from ..._core.errors import SetupError
from ..._core.instance import Address
from ..._tasks import together
from ..base import HELD, Lane, Owner
from ..export import lines
from ..export.reading import Export
from ..shared import TableId
from .attachment import Attachment
from .exporting import Progress
from .link import Argument, Link
from .namespace import Namespace
from .preflight import inspect
from .store import RedisStore
from .totals import Total

_BATCH_WRITES = 250
_BATCH_BYTES = MIB
_LANE, _TICKS_PER_MS = 10**15, 100  # an input's score, as in _shared.lua


async def check(export: Export, progress: Progress) -> lines.Tally:
    """Read all of the file, and raise at its first fault."""
    tally = lines.Tally()
    for line in export:
        tally.count(line)
        if tally.lines % _BATCH_WRITES == 0:
            progress(export.position, export.size)
            await asyncio.sleep(0)  # lets Ctrl-C in
    return tally


async def restore(
    link: Link,
    name: str,
    shards: int | None,
    export: Export,
    progress: Progress,
    archive: str | None = None,
) -> list[str]:
    """Write a file that has been checked. Returns warnings.

    With an archive each instance moves on to it, so Redis need not have room for all of them.
    """
    server = await inspect(link, name, shards, importing=True)
    await _require_empty(Namespace(link, name, server.shards))
    attachment = Attachment(name, archive)
    await (attachment.attach if archive else attachment.follow)(link)
    store = RedisStore(link, name, server, Limits(), attachment)
    await store.require_current_format()
    space, batch, blobs_left_out = store.space, _Batch(), 0
    instance: _Instance | None = None
    for line in export:
        if isinstance(line, lines.Blob):
            assert instance
            if store.blobs:
                await store.blobs.put(instance.owner, line.name, line.data)
            blobs_left_out += not store.blobs
            continue
        if isinstance(line, lines.Part):
            assert instance
            instance.take(line)
            if instance.piece_bytes > _BATCH_BYTES:
                await instance.write(is_last=False)
                progress(export.position, export.size)
            continue
        if instance:
            batch.add(partial(instance.write, is_last=True), instance.piece_bytes)
        instance = _Instance(store, line) if isinstance(line, lines.Instance) else None
        if isinstance(line, lines.Header):
            await _begin(space, line.id)
        elif isinstance(line, lines.Shared):
            command = _command(space, line)
            batch.add(partial(link.call, *command), _size(command))
        elif isinstance(line, lines.Account):
            period = line.window, line.number
            batch.add(partial(store.accounts.restore, line.name, period, line.amounts), 0)
        elif isinstance(line, lines.TableEntry):
            table = TableId(line.table, line.agent, line.scope)
            put = partial(store.tables.put, table, line.entry, sys.maxsize)
            batch.add(put, len(msgspec.json.encode(line.entry)))
        if batch.is_full or isinstance(line, lines.End):
            await batch.write()
            progress(export.position, export.size)
    await link.call("HDEL", space.meta, "import")
    left_out = (
        f"{blobs_left_out} file(s) of workspaces' checkpoints were left out, since only an archive "
        "can hold them. To keep them, import into another --namespace with --archive."
    )
    return [*server.warnings, left_out] if blobs_left_out else server.warnings


async def _require_empty(space: Namespace) -> None:
    if not await space.link.call("HEXISTS", space.meta, "import"):
        async with aclosing(space.find("guard")) as instances:
            async for _, agent, key in instances:
                raise SetupError(
                    f"The namespace {space.name!r} already has instances, such as "
                    f"{Address(agent, key)}. Import into another --namespace or --data-dir."
                )


async def _begin(space: Namespace, export_id: str) -> None:
    """Mark the namespace as this file's until the import ends."""
    await space.link.call("HSETNX", space.meta, "import", export_id)
    if await space.link.call("HGET", space.meta, "import") != export_id.encode():
        raise SetupError(
            f"The namespace {space.name!r} holds part of another export. "
            "Import that file again to finish it, or use another --namespace."
        )


def _command(space: Namespace, line: lines.Shared) -> list[Argument]:
    first = space.shards[0]
    match line:
        case lines.FormerNames():
            return ["HSET", first.formerly, line.names[-1], " ".join(line.names)]
        case lines.Cursor():
            return ["HSET", first.cursors, line.source, line.cursor]
        case lines.Remembered():
            key = space.remembered(line.instance, line.id)
            return ["SET", key, "imported", "PX", line.remaining_ms]
        case lines.Link():
            return ["SET", first.link(line.agent, line.alias), line.key, "PX", line.remaining_ms]
        case lines.Usage():  # it is read as the sum over all shards
            command: list[Argument] = ["HSET", first.usage(line.agent), line.window, line.number]
            for name, amount in line.amounts.items():
                command += [f"{line.window}:{name}", amount]
            return command
        case lines.Total():  # likewise
            total = msgspec.json.encode(Total(line.updated, line.sums))
            return ["HSET", first.totals(line.agent), line.group, total]
        case lines.Fanout():
            return ["HSET", first.fanouts, line.id, bytes(line.fanout)]
        case lines.DeadLetter():
            sender = msgspec.json.decode(line.letter, type=lines.Sender)
            shard = space.shard(Address(sender.agent, sender.key))
            return ["HSET", shard.dead, line.id, bytes(line.letter)]


class _Batch:
    """Writes that do not depend on each other, and so can share a round trip and a sync."""

    def __init__(self) -> None:
        self._writes: list[Callable[[], Awaitable[object]]] = []
        self._bytes = 0

    def add(self, write: Callable[[], Awaitable[object]], size: int) -> None:
        self._writes.append(write)
        self._bytes += size

    @property
    def is_full(self) -> bool:
        return len(self._writes) >= _BATCH_WRITES or self._bytes >= _BATCH_BYTES

    async def write(self) -> None:
        writes, self._writes, self._bytes = self._writes, [], 0
        await together(each() for each in writes)


class _Instance:
    """An instance on its way in. A small one is one write, and a large one goes in pieces."""

    def __init__(self, store: RedisStore, line: lines.Instance) -> None:
        self.owner = Owner(Address(line.agent, line.key), line.incarnation)
        self._store, self._space = store, store.space
        self._line = line
        self._guard: dict[str, Argument] = {**line.guard}
        self._guard.update(incarnation=line.incarnation, seq=f"#{line.seq}" if line.seq else 0)
        self._input_bytes = 0
        self._last_scores: dict[str, int] = {}
        self._is_first = True
        self._new_piece()
        self.piece_bytes = _size([*line.head.values(), *map(bytes, line.ext.values())])

    def _new_piece(self) -> None:
        self._snapshot = b""
        self._bases: list[Argument] = []
        self._commits: list[Argument] = []
        self._scores: list[Argument] = []
        self._bodies: list[Argument] = []
        self.piece_bytes = 0

    def take(self, part: lines.Snapshot | lines.Base | lines.Commit | lines.Input) -> None:
        if isinstance(part, lines.Snapshot):
            self._snapshot, self._guard["snapshot"] = bytes(part.state), part.seq
            self.piece_bytes += len(part.state)
            return
        if isinstance(part, lines.Base):
            if "mark" in self._guard:
                self._guard["start"] = self._guard["mark"]
            self._guard["mark"] = part.seq
            self._bases += [part.seq, bytes(part.state)]
            self.piece_bytes += len(part.state)
            return
        records = bytes(part.records)
        self.piece_bytes += len(records)
        if isinstance(part, lines.Commit):
            self._commits += [part.seq, part.time, part.status, records]
        else:
            score = Lane[part.lane.upper()] * _LANE + part.time * _TICKS_PER_MS
            score = max(score, self._last_scores.get(part.lane, -1) + 1)
            self._last_scores[part.lane] = score
            self._scores += [score, part.id]
            self._bodies += [part.id, records]
            self._input_bytes += len(records)

    async def write(self, *, is_last: bool) -> None:
        line, address = self._line, self.owner.address
        k, agent = self._space.shard(address), line.agent
        own = (k.guard, k.log, k.pending, k.inputs, k.head, k.ext, k.snapshot, k.names)
        keys = [*(of(address) for of in own), k.aliases(agent), k.due(agent)]
        keys += [k.instances(agent, index) for index in (None, line.head.get("status"), HELD)]
        keys += [k.bases(address), k.subscribers(agent), k.indexed(agent)]
        args: list[Argument] = [line.key, line.incarnation, int(self._is_first), int(is_last)]
        args += [self._snapshot, *_counted(self._bases), *_counted(self._commits)]
        args += [*_counted(self._scores), *_counted(self._bodies)]
        if is_last:
            args += ["" if line.due is None else line.due, line.head.get("updated", "")]
            ext = {name: bytes(value) for name, value in line.ext.items()}
            for fields in (
                self._guard | {"bytes": self._input_bytes},
                line.head,
                ext,
                line.aliases,
            ):
                args += _counted(chain(*fields.items()))
        outcome, _ = await self._space.link.script("import", keys, args, grows=True)
        if outcome == b"taken":
            raise SetupError(
                f"A daemon has made {address} during the import. "
                "Stop every daemon, and import into another --namespace."
            )
        self._is_first = False
        self._new_piece()
        if is_last and self._store.blobs:
            await self._store.mover.move_whole(address)


def _counted(items: Iterable[Argument]) -> list[Argument]:
    listed = list(items)
    return [len(listed), *listed]


def _size(items: Iterable[Argument]) -> int:
    return sum(len(item) for item in items if isinstance(item, str | bytes))
