"""Decide whether a Redis is one on which the promises can hold."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..._core.errors import SetupError, StoreError
from ..._core.records import FORMAT
from . import keys
from .link import Link, fields

OLDEST_MAJOR_VERSION = 7
CLUSTER_SHARDS = 16  # enough to spread over a few primaries, and each costs a little polling


class Server(NamedTuple):
    version: str
    shards: int
    time: int
    warnings: list[str]


async def inspect(
    link: Link, namespace: str, shards: int | None, importing: bool = False
) -> Server:
    """Check the server, and make the namespace if it is new."""
    if not re.fullmatch(r"[A-Za-z0-9_.:-]+", namespace):
        raise SetupError(f"The namespace {namespace!r} may hold letters, digits and _ . : - only.")
    version, warnings = await check_server(link)

    meta = keys.meta(namespace)
    if not importing and await link.call("HEXISTS", meta, "import"):
        raise SetupError(
            f"An import into {namespace!r} has not finished. "
            "Run it again, or use another --namespace."
        )
    if not await link.call("HEXISTS", meta, "shards"):  # a full Redis would refuse the writes
        await link.call("HSETNX", meta, "format", FORMAT)
        await link.call(
            "HSETNX", meta, "shards", shards or (CLUSTER_SHARDS if link.is_cluster else 1)
        )
    stored_format, stored_shards = map(int, await link.call("HMGET", meta, "format", "shards"))
    if stored_format > FORMAT:
        raise SetupError(
            f"The namespace {namespace!r} has format {stored_format}, and this Wakeloop reads up "
            f"to format {FORMAT}. Upgrade Wakeloop, or use another --namespace."
        )
    if shards not in (None, stored_shards):
        raise SetupError(
            f"The namespace {namespace!r} was made with {stored_shards} shard(s), which cannot "
            "change. Leave --shards out, or use another --namespace."
        )
    seconds, microseconds = map(int, await link.call("TIME"))
    return Server(version, stored_shards, seconds * 1000 + microseconds // 1000, warnings)


async def require_namespace(link: Link, namespace: str) -> None:
    if not await link.call("EXISTS", keys.meta(namespace)):
        raise SetupError(f"That Redis has no namespace {namespace!r}. Pass the daemon's.")


async def check_server(link: Link) -> tuple[str, list[str]]:
    """The server's name and version, and warnings about every primary. Writes nothing."""
    primaries = {where: fields(info) for where, info in (await link.call_primaries("INFO")).items()}
    settings = {}
    with suppress(StoreError):  # hosted services often forbid CONFIG
        settings = await link.call_primaries("CONFIG", "GET", "appendfsync")

    warnings: list[str] = []
    for where, info in primaries.items():
        _refuse_unfit(where, info)
        sync = settings[where][1].decode() if settings.get(where) else None
        warnings += _weaknesses(where, info, sync, link.replicas)
    return ", ".join(sorted(set(map(_version, primaries.values())))), warnings


async def fullest(link: Link) -> tuple[str, float]:
    """The fullest primary, and the share that it uses of its `maxmemory` or of its machine."""

    def share(info: dict[str, str]) -> float:
        limit = int(info.get("maxmemory", 0)) or int(info.get("total_system_memory", 0))
        return int(info.get("used_memory", 0)) / limit if limit else 0

    primaries = (await link.call_primaries("INFO", "memory")).items()
    return max(((where, share(fields(info))) for where, info in primaries), key=lambda x: x[1])


def _version(info: dict[str, str]) -> str:
    valkey = info.get("valkey_version")
    return f"Valkey {valkey}" if valkey else f"Redis {info['redis_version']}"


def _refuse_unfit(where: str, info: dict[str, str]) -> None:
    version = info.get("redis_version", "0")
    if int(version.partition(".")[0]) < OLDEST_MAJOR_VERSION:
        raise SetupError(f"Redis at {where} is version {version}. Use Redis 7.0+ or Valkey.")
    if "sentinel_masters" in info:
        raise SetupError(f"{where} is a Sentinel. Write redis+sentinel://HOST:PORT/SERVICE.")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise SetupError(
            f"Redis at {where} has maxmemory-policy {policy}, so it may drop events and leases. "
            "Run CONFIG SET maxmemory-policy noeviction, or use another Redis."
        )


def _weaknesses(where: str, info: dict[str, str], sync: str | None, replicas: int) -> Iterator[str]:
    if "maxmemory_policy" not in info:
        yield (
            f"Redis at {where} does not tell its maxmemory-policy. Unless it is noeviction, Redis "
            "may drop events and leases when it is full. Check it in your provider's settings."
        )
    if info.get("aof_enabled") == "0":
        yield (
            f"Redis at {where} has no append-only file, so its crash loses accepted events. "
            "Set appendonly yes and appendfsync always."
        )
    elif sync not in (None, "always"):
        yield (
            f"Redis at {where} has appendfsync {sync}, so a power cut loses its last "
            "writes. Set appendfsync always if no accepted event may be lost."
        )
    if (connected := int(info.get("connected_slaves", 0))) < replicas:
        yield (
            f"Redis at {where} has {connected} replica(s) and --replicas is {replicas}, so events "
            "are refused and tools do not start. Add a replica, or lower --replicas."
        )
