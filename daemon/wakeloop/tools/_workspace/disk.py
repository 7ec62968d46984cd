"""How much of a disk a command must leave free."""

import os
from pathlib import Path

import anyio

from ..._config import MIB

_POLL_SECONDS = 0.05
_MIN_FREE_FILES = 50_000
# A command may take this much of a disk that is already past the limit, so that it can clean up.
_ALLOWED_BYTES, _ALLOWED_FILES = 16 * MIB, 1000


class DiskReserve:
    """Make it just before the command starts. Empty files fill a disk too, by using its inodes."""

    def __init__(self, folder: Path, min_free_bytes: int) -> None:
        self._folder, disk = folder, os.statvfs(folder)
        self._bytes = min(min_free_bytes, disk.f_bavail * disk.f_frsize - _ALLOWED_BYTES)
        self._files = min(_MIN_FREE_FILES, disk.f_files // 20, disk.f_favail - _ALLOWED_FILES)

    @property
    def is_breached(self) -> bool:
        disk = os.statvfs(self._folder)
        return disk.f_bavail * disk.f_frsize < self._bytes or disk.f_favail < self._files

    async def enforce(self, scope: anyio.CancelScope) -> None:
        while not self.is_breached:
            await anyio.sleep(_POLL_SECONDS)
        scope.cancel()
