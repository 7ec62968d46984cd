"""Write a namespace as lines, while daemons may be at work on it."""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from tempfile import SpooledTemporaryFile
from typing import IO, cast

import msgspec
from msgspec import Raw

from ..._config import MIB, Limits
from ..._core import records
from ..._core.errors import SetupError, StoreError
from ..._core.events import random_id
from ..._core.instance import Address
from ..base import WINDOW_MS, Lane, Owner, Unreadable
from ..export import lines
from ..export.reading import DERIVED
from ..export.roster import Roster
from ..journal import Journal
from .accounts import Accounts
from .attachment import Attachment
from .feed import as_dict, as_texts
from .keys import meta, seq_number
from .link import Link, public_url
from .namespace import Namespace, pages
from .preflight import Server
from .store import RedisStore
from .totals import read_totals

Progress = Callable[[int, int], None]
"""Told how much is done, and of how much."""

_TRIES = 10


class _Changed(Exception):
    """The log was trimmed, or the instance moved or deleted, between two reads."""


class _Output:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.tally = lines.Tally()

    def write(self, line: lines.Line) -> None:
        self.file.write(msgspec.json.encode(line) + b"\n")
        self.tally.count(line)

    def append(self, other: "_Output") -> None:
        other.file.seek(0)
        shutil.copyfileobj(other.file, self.file)
        self.tally.add(other.tally)


async def export(
    link: Link, name: str, file: IO[bytes], progress: Progress, archive: str | None = None
) -> lines.Tally:
    space, output = await _open(link, name), _Output(file)
    seconds, _ = await link.call("TIME")
    await (attachment := Attachment(name, archive)).follow(link)
    store = RedisStore(link, name, Server("", len(space.shards), 0, []), Limits(), attachment)
    output.write(lines.Header(lines.FORMAT, random_id(), name, int(seconds) * 1000))

    # Cursors and ids say "we have this already", so they are read before the instances that
    # have it. An event that arrives meanwhile may then be taken twice, but is never shut out.
    for read in (_cursors, _remembered, _links):
        async for line in read(space):
            output.write(line)

    for _, names in sorted((await store.agents.former_names()).items()):
        output.write(lines.FormerNames(names))
    async for id, fanout in store.audiences.queued():
        output.write(lines.Fanout(id, Raw(fanout)))

    with closing(Roster()) as roster:
        async for _, agent, key in space.find("guard"):
            roster.add(Address(agent, key))
        for done, address in enumerate(roster, 1):
            await _copy(store, address, output)
            progress(done, len(roster))

    for read in (_usage, _accounts, _totals, _dead_letters):
        async for line in read(space):
            output.write(line)
    for table in await store.tables.tables():
        async for entry in store.tables.scan(table):
            output.write(lines.TableEntry(table.name, entry, table.agent, table.scope))
    output.write(lines.End(output.tally.lines + 1))
    return output.tally


async def _open(link: Link, name: str) -> Namespace:
    """Unlike a daemon, this makes no namespace: a misspelt name must not give an empty backup."""
    format, shards, importing = await link.call("HMGET", meta(name), "format", "shards", "import")
    if format is None or shards is None:
        raise SetupError(
            f"Redis at {public_url(link.url)} has no namespace {name!r}. "
            "Pass the daemon's --namespace, and its --redis or --data-dir."
        )
    if int(format) > records.FORMAT:
        raise SetupError(
            f"The namespace {name!r} has format {int(format)}, and this Wakeloop reads up to "
            f"format {records.FORMAT}. Upgrade Wakeloop."
        )
    if importing:
        raise SetupError(f"An import into {name!r} has not finished. Run it again first.")
    return Namespace(link, name, int(shards))


async def _copy(store: RedisStore, address: Address, output: _Output) -> None:
    """An instance goes into the file whole, as it was at one moment, unless it is gone."""
    for _ in range(_TRIES):
        with SpooledTemporaryFile(8 * MIB) as spool:
            draft = _Output(spool)
            try:
                async for line in _instance(store, address):
                    draft.write(line)
            except _Changed:
                continue
            return output.append(draft)
    raise StoreError(
        f"The log of {address} lacks commits, or keeps changing. Pause the instance and try again; "
        "if another client has damaged its log, remove it with `wakeloop rm`."
    )


async def _instance(store: RedisStore, address: Address) -> AsyncIterator[lines.Line]:
    """The same lines, whichever part of it is in the archive."""
    k, agent = store.space.shard(address), address.agent
    own = k.guard, k.head, k.ext, k.snapshot, k.pending, k.inputs, k.bases, k.names
    keys = [*(of(address) for of in own), k.aliases(agent), k.due(agent), k.leases(agent)]
    outcome, _, *found = await store.space.link.script("export", keys, [address.key])
    if outcome == b"gone":
        return
    noted, head, ext, snapshot, inputs, aliases, due, bases = found
    guard, values = as_texts(noted), {name.decode(): v for name, v in as_dict(ext).items()}
    owner, seq = Owner(address, guard["incarnation"]), seq_number(guard["seq"])
    latest = int(guard.get("snapshot", 0))
    states = {int(at): state for at, state in as_dict(bases).items()}
    states |= {latest: snapshot} if snapshot else {}
    head = as_texts(head)
    if "manifest" in guard:
        await _add_archived(store, owner, guard, head, values, states)

    yield lines.Instance(
        agent=agent,
        key=address.key,
        incarnation=owner.incarnation,
        seq=seq,
        due=None if due is None else int(float(due)),
        head=head,
        ext={name: Raw(value) for name, value in values.items()},
        aliases={alias: int(taken) for alias, taken in as_texts(aliases).items()},
        guard={name: value for name, value in guard.items() if name not in DERIVED},
    )
    if latest in states:
        yield lines.Snapshot(latest, Raw(states[latest]))
    for at in (int(guard[name]) for name in ("start", "mark") if name in guard):
        yield lines.Base(at, Raw(states[at]))
    journal = Journal(store)
    start = min(await journal.first_seq(address) or seq + 1, latest + 1 if latest in states else 1)
    if "mark" in guard and start > int(guard.get("start", guard["mark"])) + 1:
        raise _Changed
    async for entry in journal.entries(address, start - 1, seq):
        if entry.seq != start:
            break
        yield lines.Commit(entry.seq, entry.time, entry.status, Raw(entry.records))
        start += 1
    for id, lane, time, body in inputs:
        lane_name = cast(lines.LaneName, Lane(lane).name.lower())
        yield lines.Input(id.decode(), lane_name, time, Raw(body))
    async for line in _blobs(store, owner):
        yield line
    origin = await store.origin(address)
    if start <= seq or origin is None or origin.incarnation != owner.incarnation:
        raise _Changed


async def _add_archived(
    store: RedisStore,
    owner: Owner,
    guard: dict[str, str],
    head: dict[str, str],
    ext: dict[str, bytes],
    states: dict[int, bytes],
) -> None:
    try:
        found = await store.archive.reader().open(owner, guard["manifest"])
        for at, state in found.manifest.snapshots.items():
            states[at] = states.get(at) or await found.whole(state)
        if guard["archived"] == str(seq_number(guard["seq"])):
            head |= found.manifest.head
            ext |= {name: await found.whole(value) for name, value in found.manifest.ext.items()}
    except Unreadable:
        if await store.logs.is_current(owner.address, guard["manifest"].encode()):
            raise
        raise _Changed from None
    for name in ("spent", "archived"):
        head.pop(name, None)


async def _blobs(store: RedisStore, owner: Owner) -> AsyncIterator[lines.Line]:
    if blobs := store.blobs:
        for name in await blobs.names(owner):
            try:
                yield lines.Blob(name, await blobs.get(owner, name))
            except Unreadable:
                if name in await blobs.names(owner):
                    raise
                raise _Changed from None


async def _cursors(space: Namespace) -> AsyncIterator[lines.Line]:
    cursors = as_texts(await space.link.call("HGETALL", space.shards[0].cursors))
    for source, cursor in cursors.items():
        yield lines.Cursor(source, cursor)


async def _remembered(space: Namespace) -> AsyncIterator[lines.Line]:
    async for checksum, id, _, remaining_ms in _expiring(space, "seen"):
        yield lines.Remembered(int(checksum, 16), id, remaining_ms)


async def _links(space: Namespace) -> AsyncIterator[lines.Line]:
    async for link in _expiring(space, "link"):
        yield lines.Link(*link)


async def _expiring(space: Namespace, kind: str) -> AsyncIterator[tuple[str, str, str, int]]:
    """Of each string of a kind: the two parts of its name, its value, and its remaining time."""
    call = space.link.call
    async for page in pages(space.find(kind)):
        values = await asyncio.gather(*(call("GET", key) for key, _, _ in page))
        times = await asyncio.gather(*(call("PTTL", key) for key, _, _ in page))
        for (_, first, rest), value, remaining_ms in zip(page, values, times, strict=True):
            if value is not None and remaining_ms > 0:
                yield first, rest, value.decode(), remaining_ms


async def _usage(space: Namespace) -> AsyncIterator[lines.Line]:
    for agent in sorted({agent async for _, agent, _ in space.find("usage")}):
        shards = [as_texts(await space.link.call("HGETALL", k.usage(agent))) for k in space.shards]
        for window in WINDOW_MS:
            # A shard on which the agent has been idle still holds an earlier window.
            number = max(int(shard.get(window, -1)) for shard in shards)
            amounts: dict[str, float] = defaultdict(float)
            for shard in (each for each in shards if each.get(window) == str(number)):
                for field, amount in shard.items():
                    if field.startswith(f"{window}:"):
                        amounts[field.partition(":")[2]] += float(amount)
            if number >= 0:
                yield lines.Usage(agent, window, number, amounts)


async def _accounts(space: Namespace) -> AsyncIterator[lines.Line]:
    accounts, after = Accounts(space), ""
    while page := await accounts.names("", after, 500):
        for after in page:
            for period, usage in (await accounts.periods(after)).items():
                yield lines.Account(after, *period, usage)


async def _totals(space: Namespace) -> AsyncIterator[lines.Line]:
    for agent in sorted({agent async for _, agent, _ in space.find("totals")}):
        for group, total in sorted((await read_totals(space, [agent])).items()):
            yield lines.Total(agent, group, total.updated, dict(sorted(total.sums.items())))


async def _dead_letters(space: Namespace) -> AsyncIterator[lines.Line]:
    for k in space.shards:
        cursor = None
        while cursor != b"0":
            cursor, flat = await space.link.call("HSCAN", k.dead, cursor or 0)
            for id, letter in as_texts(flat).items():
                yield lines.DeadLetter(id, Raw(letter))
