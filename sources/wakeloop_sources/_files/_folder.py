"""Scan a folder, and read the files in it that are whole."""

from __future__ import annotations

import hashlib
import logging
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import webencodings

from wakeloop import SetupError

log = logging.getLogger("wakeloop")

_LARGEST_CONTENT = 256 * 1024
_UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")


class Stamp(NamedTuple):
    """What changes whenever a file's content may have."""

    size: int
    modified_ns: int
    changed_ns: int
    inode: int


class File(NamedTuple):
    """`content` is None unless the file is small, and text."""

    stamp: Stamp
    sha256: str
    content: str | None


class Folder:
    """The blocking work. One file is watched through its folder, to outlast being replaced."""

    def __init__(self, path: Path, pattern: str) -> None:
        self.only = None if path.is_dir() else path.name
        self.path = (path.parent if self.only else path).resolve()
        self._pattern = pattern
        self._unreadable: set[str] = set()

    def scan(self) -> dict[str, Stamp]:
        if not os.access(self.path, os.R_OK):
            raise SetupError(f"Files can no longer read {self.path}. Put the folder back.")
        stamps = {}
        for name in [self.only] if self.only else self._names():
            with suppress(OSError):  # it has just gone, or is a link to nothing
                status = (self.path / name).stat()
                if stat.S_ISREG(status.st_mode):
                    stamps[name] = _stamp(status)
        return stamps

    def _names(self) -> Iterator[str]:
        for parent, folders, files in os.walk(self.path):
            folders[:] = [name for name in folders if not name.startswith(".")]
            for file in files:
                path = Path(parent, file)
                name = str(path.relative_to(self.path))
                if file.startswith(".") or file.endswith(_UNFINISHED) or self._leads_out(path):
                    continue
                if fnmatchcase(name, self._pattern):
                    yield name

    def _leads_out(self, path: Path) -> bool:
        """Or whoever may write to the folder could have any of the daemon's files sent."""
        return os.path.islink(path) and not self._real(path).is_relative_to(self.path)  # noqa: PTH114

    def _real(self, path: Path | str) -> Path:
        return Path(os.path.realpath(self.path / path))

    def read_whole(self, stamps: dict[str, Stamp]) -> dict[str, File]:
        """Those of the files that are still as stamped, and that nothing has open for writing."""
        busy = _open_for_writing()
        files = {}
        for name, stamp in stamps.items():
            try:
                if self._real(name) not in busy and (file := _read(self.path / name, stamp)):
                    files[name] = file
            except FileNotFoundError:
                continue
            except OSError as error:
                if name not in self._unreadable:
                    log.warning("Files waits until it can read a file: %s", error)
                self._unreadable.add(name)
        return files


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _read(path: Path, stamp: Stamp) -> File | None:
    # O_NONBLOCK, or a FIFO that took the file's place just now would hang this thread.
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if _stamp(os.fstat(file.fileno())) != stamp:
            return None
        content = _as_text(file.read()) if stamp.size <= _LARGEST_CONTENT else None
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        unchanged = _stamp(os.fstat(file.fileno())) == stamp
    return File(stamp, sha256, content) if unchanged else None


def _as_text(content: bytes) -> str | None:
    text, _ = webencodings.decode(content, "utf-8")
    return None if "\0" in text else text


def _open_for_writing() -> set[Path]:
    """The files that a process is writing, as far as Linux shows this user."""
    found = set()
    for process in _listed("/proc"):
        for link in _listed(f"{process}/fd") if process.name.isdigit() else ():
            with suppress(OSError):
                if link.lstat().st_mode & stat.S_IWUSR:
                    found.add(link.readlink())
    return found


def _listed(folder: str) -> list[Path]:
    try:
        return list(Path(folder).iterdir())
    except OSError:
        return []
