"""What the engine lends to tools that keep state outside the log.

Such a tool ends its call with a `Checkpoint`. That is part of the call's result, so it is committed
or lost with it, a fork copies it, and a sub-agent that shares the state hands it to its parent.
"""

import fcntl
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

import anyio

from .._core.instance import Instance
from ._process import run_program

_LOCK_POLL_SECONDS = 0.02


class Storage(Protocol):
    """One instance's, held by one call at a time."""

    sharers: Sequence[Instance]  # the caller, then each ancestor that shares. The last owns it
    folder: Path  # on this daemon's disk. It may be empty, whatever an earlier call left there
    cache: Path  # the same for all instances
    data_dir: Path

    async def put(self, name: str, data: bytes) -> None:
        """Keep it for as long as the owner exists: in the archive, or else on this disk."""

    async def get(self, name: str) -> bytes | None: ...


@asynccontextmanager
async def locked(folder: Path) -> AsyncIterator[None]:
    """Make the folder, and keep out other tasks and other daemons on this machine."""
    while True:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (folder / "lock").open("wb") as file:
            if _take(file):
                yield
                return
        await anyio.sleep(_LOCK_POLL_SECONDS)


def _take(lock: BinaryIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.fstat(lock.fileno()).st_nlink > 0  # its last holder may have removed the folder


async def remove_folder(folder: Path) -> None:
    """Also one that is very deep or has read-only folders, on which `shutil.rmtree` fails."""
    if os.path.lexists(folder):
        await run_program(["chmod", "-R", "u+rwX", str(folder)])
        removal = await run_program(["rm", "-rf", str(folder)])
        if removal.returncode:
            raise OSError(removal.stderr.decode(errors="replace").partition("\n")[0])
