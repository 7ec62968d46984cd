"""Decide whether a Redis is one on which the promises can hold."""

import re
from contextlib import suppress
from typing import NamedTuple

from .._core.errors import SetupError, StoreError
from .._core.records import FORMAT
from . import keys
from .link import Link, public_url

OLDEST_MAJOR_VERSION = 7


class Server(NamedTuple):
    version: str
    shards: int
    time: int
    warnings: list[str]


async def inspect(link: Link, namespace: str, shards: int | None) -> Server:
    """Check the server, and make the namespace if it is new."""
    if not re.fullmatch(r"[A-Za-z0-9_.:-]+", namespace):
        raise SetupError(f"The namespace {namespace!r} may hold letters, digits and _ . : - only.")
    version, warnings = await check_server(link)

    meta = keys.meta(namespace)
    await link.call("HSETNX", meta, "format", FORMAT)
    await link.call("HSETNX", meta, "shards", shards or 1)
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


async def check_server(link: Link) -> tuple[str, list[str]]:
    """The server's name and version, and warnings about it. Writes nothing."""
    where = public_url(link.url)
    lines = (await link.call("INFO")).decode(errors="replace").splitlines()
    info = dict(line.partition(":")[::2] for line in lines)

    version = info.get("redis_version", "0")
    if int(version.partition(".")[0]) < OLDEST_MAJOR_VERSION:
        raise SetupError(f"Redis at {where} is version {version}. Use Redis 7.0+ or Valkey.")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise SetupError(
            f"Redis at {where} has maxmemory-policy {policy}, so it may drop events and leases. "
            "Run CONFIG SET maxmemory-policy noeviction, or use another Redis."
        )

    warnings = []
    if info.get("aof_enabled") == "0":
        warnings.append(
            f"Redis at {where} has no append-only file, so its crash loses accepted events. "
            "Set appendonly yes and appendfsync always."
        )
    else:
        with suppress(StoreError, IndexError):  # hosted services often forbid CONFIG
            sync = (await link.call("CONFIG", "GET", "appendfsync"))[1].decode()
            if sync != "always":
                warnings.append(
                    f"Redis at {where} has appendfsync {sync}, so a power cut loses its last "
                    "writes. Set appendfsync always if no accepted event may be lost."
                )
    valkey = info.get("valkey_version")
    return f"Valkey {valkey}" if valkey else f"Redis {version}", warnings
