"""The empty Valkey and the empty folder that each trial gets.

Only the runner imports this. A trial may run on an earlier commit, so it uses nothing private.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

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
