"""The Valkey that each trial gets, and what it says that it has used."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from redis.asyncio import Redis

from wakeloop._store.embedded.install import server_program

from .processes import HOST, free_port, server
from .trial import Stage

TMPFS = Path("/dev/shm")
_SETTINGS = {
    "bind": HOST,
    "appendonly": "yes",
    "appendfsync": "always",  # which the promises need, and as the peers' SQLite syncs each commit
    "auto-aof-rewrite-percentage": "0",
    "save": "",
}


@asynccontextmanager
async def fresh_stage() -> AsyncIterator[Stage]:
    with TemporaryDirectory(prefix="wakeloop-", dir=TMPFS if TMPFS.is_dir() else None) as folder:
        port = free_port()
        settings = {**_SETTINGS, "port": str(port), "dir": folder}
        options = [word for name, value in settings.items() for word in (f"--{name}", value)]
        async with server([await server_program(), *options], port):
            yield Stage(f"redis://{HOST}:{port}", folder)


async def cpu_seconds(redis: Redis) -> float:
    used = await redis.info("cpu")
    return float(used["used_cpu_user"] + used["used_cpu_sys"])


async def used_bytes(redis: Redis) -> int:
    return int((await redis.info("memory"))["used_memory"])


async def sent_bytes(redis: Redis) -> int:
    return int((await redis.info("stats"))["total_net_output_bytes"])
