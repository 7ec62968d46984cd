"""What a run leaves behind, read as any Redis client would, but for what is in the archive."""

import asyncio
import json
import re
import zlib
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from chaos.releases import first_name
from wakeloop._config import Limits
from wakeloop._core.instance import Address
from wakeloop._store.archive.layout import folder_of
from wakeloop._store.base import Owner, Unreadable
from wakeloop._store.journal import Journal
from wakeloop._store.redis.collector import ORPHAN_AGE_MS
from wakeloop._store.redis.store import RedisStore

NAMESPACE = "wakeloop"
AGENTS = ("clerk", "auditor", "buyer", "filer", "reader")
# Those that faults use up or break on purpose. They are checked as the faults strike.
_UNCHECKED_AGENTS = ("rogue", "talker", "canary-", "notifier-")
_KEY = re.compile(rf"{NAMESPACE}:\{{\d+\}}:([^:]+)(?::([^:]+))?(?::(.+))?")


class Name(NamedTuple):
    """A Redis key in its parts."""

    kind: str
    agent: str | None = None
    key: str | None = None


class Commit(NamedTuple):
    seq: int
    time: int
    status: str
    records: list[dict]


@dataclass
class Archive:
    """Objects by name, once orphans have been collected."""

    stored: set[str] = field(default_factory=set)
    needed: set[str] = field(default_factory=set)
    orphans: int = 0  # that were collected
    moves: Counter = field(default_factory=Counter)  # that were tried, by what was to move


@dataclass
class Evidence:
    sent: dict[str, list]  # deliveries by key, in the sender's order
    logs: dict[tuple[str, str], list[Commit]]  # by agent and key, as are the heads
    heads: dict[tuple[str, str], dict]
    indexes: dict[Name, list[str]]  # the members of each agent's sorted sets
    lasting_keys: list[Name]  # those that never expire
    executions: list[dict]
    refused_requests: list[str]
    crashes: list[str]
    stalls: list[str]
    pulled: dict[str, int]  # by source, the last number that it was told is stored
    unreadable: list[str] = field(default_factory=list)
    missed_faults: list[str] = field(default_factory=list)
    archive: Archive | None = None

    def records(self, address, kind):
        log = self.logs.get(address, ())
        return [record for commit in log for record in commit.records if record["type"] == kind]

    def events(self, address):
        return [record["event"] for record in self.records(address, "event")]


@asynccontextmanager
async def _opened(rig):
    store = await RedisStore.open(rig.store.url, NAMESPACE, Limits(), create=False)
    try:
        yield store
    finally:
        await store.close()


async def gather(rig):
    """Of a store that is in use, each log is as it was at some moment."""
    e = await asyncio.to_thread(_gather_from_redis, rig)
    async with _opened(rig) as store:
        for address in (address for address, head in e.heads.items() if "archived" in head):
            try:
                e.logs[address] = [
                    Commit(each.seq, each.time, each.status, json.loads(each.records))
                    async for each in Journal(store).entries(Address(*address), 0)
                ]
            except Unreadable as error:
                e.unreadable.append(str(error))
    return e


async def survey_archive(rig):
    """Collect the orphans as a daemon would some hours later, when none is running any more."""

    def stored():
        files = (path for path in rig.archive.glob("*/instances/*/*/*") if path.is_file())
        return {"/".join(path.parts[-4:]) for path in files}

    before, needed = stored(), set()
    async with _opened(rig) as store:
        await store.collector.survey(store.now() + 2 * ORPHAN_AGE_MS)
        async for _, agent, key in store.space.find("guard"):
            address = Address(agent, key)
            with suppress(Unreadable):  # which `gather` reports
                if names := await store.logs.objects_in_use(address):
                    folder = folder_of(Owner(address, (await store.origin(address)).incarnation))
                    needed |= {f"{folder}/{name}" for name in names}
    moves = Counter((rig.folder / "moves").read_text().splitlines())
    return Archive(stored(), needed, len(before - stored()), moves)


def _gather_from_redis(rig):
    lines = rig.ledger.read_text().split("\n")[:-1]
    with rig.store.client() as client:

        def each(command, keys, *args):
            pipeline = client.pipeline(transaction=False)
            for key in keys:
                getattr(pipeline, command)(key, *args)
            return zip(keys, pipeline.execute(), strict=True)

        everything = list(set(client.scan_iter(count=5000)))
        names = {key: _parse(key) for key, ttl in each("ttl", everything) if ttl == -1}
        names = {
            k: n for k, n in names.items() if not (n.agent or "").startswith(_UNCHECKED_AGENTS)
        }
        logs, heads = ([k for k in names if names[k].kind == kind] for kind in ("log", "head"))
        sorted_sets = [k for k, kind in each("type", names) if kind == "zset" and not names[k].key]
        indexes = {}
        for key, members in each("zrange", sorted_sets, 0, -1):
            indexes.setdefault(names[key], []).extend(members)
        return Evidence(
            sent=rig.senders.sent,
            logs={names[key][1:]: _commits(entries) for key, entries in each("xrange", logs)},
            heads={names[key][1:]: head for key, head in each("hgetall", heads)},
            indexes=indexes,
            lasting_keys=list(names.values()),
            executions=[json.loads(line) for line in lines],
            refused_requests=rig.model.refused,
            crashes=[crash for daemon in rig.daemons for crash in daemon.crashes],
            stalls=rig.stalls,
            pulled=last_pulled(rig),
        )


def last_pulled(rig):
    files = rig.ledger.parent.glob("*.stored")
    return {file.stem: max(map(int, file.read_text().split()), default=0) for file in files}


def log_key(store, agent, key):
    shard = zlib.crc32(f"{agent}:{key}".encode()) % store.shards
    return f"{NAMESPACE}:{{{shard}}}:log:{agent}:{key}"


def _parse(key):
    return Name(*parts.groups()) if (parts := _KEY.fullmatch(key)) else Name(key)


def _commits(entries):
    return [
        Commit(int(id.removesuffix("-0")), int(e["time"]), e["status"], json.loads(e["records"]))
        for id, e in entries
    ]


class Progress(NamedTuple):
    due: int
    awake: int
    newest_commits: list


def progress(rig):
    with rig.store.client() as client:
        shards = [f"{NAMESPACE}:{{{shard}}}" for shard in range(rig.store.shards)]
        awake = (each for shard in shards for each in client.zrange(f"{shard}:awake", 0, -1))
        return Progress(
            sum(client.zcard(f"{shard}:due:{agent}") for shard in shards for agent in AGENTS),
            sum(each.partition(":")[0] in AGENTS for each in awake),
            [client.xrevrange(f"{shard}:feed", count=1) for shard in shards],
        )


def count_in(ext):
    """How many events the hook `tally` has counted, under the key of any release."""
    return next((value for name, value in ext.items() if first_name(name) == "taken"), 0)


async def events_applied(rig):
    applied = 0
    async with _opened(rig) as store:
        for key in rig.senders.sent:
            with suppress(Unreadable):
                if loaded := await Journal(store).load(Address("clerk", key)):
                    applied += count_in(loaded.instance.ext)
    return applied
