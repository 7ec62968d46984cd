"""What a run leaves behind, read as any Redis client would read it."""

import json
import re
import zlib
from dataclasses import dataclass
from typing import NamedTuple

NAMESPACE = "wakeloop"
AGENTS = ("clerk", "auditor", "archive", "reader")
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

    def records(self, address, kind):
        log = self.logs.get(address, ())
        return [record for commit in log for record in commit.records if record["type"] == kind]

    def events(self, address):
        return [record["event"] for record in self.records(address, "event")]


def gather(rig):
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
    applied: int
    due: int
    newest_commits: list


def progress(rig):
    with rig.store.client() as client:
        shards = [f"{NAMESPACE}:{{{shard}}}" for shard in range(rig.store.shards)]
        tallies = client.pipeline(transaction=False)
        for shard in shards:
            for key in client.zrange(f"{shard}:instances:clerk", 0, -1):
                tallies.hget(f"{shard}:ext:clerk:{key}", "taken")
        return Progress(
            sum(int(taken or 0) for taken in tallies.execute()),
            sum(client.zcard(f"{shard}:due:{agent}") for shard in shards for agent in AGENTS),
            [client.xrevrange(f"{shard}:feed", count=1) for shard in shards],
        )
