"""Files that appear or change in a folder."""

from __future__ import annotations

import codecs
import hashlib
import json
import logging
import os
import stat
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

import anyio
from anyio.to_thread import run_sync

from wakeloop import Event, Sender, SetupError

from ._payload import clip, content_id, lines

log = logging.getLogger("wakeloop")

_LONGEST_TEXT = 4000
_LONGEST_KEY_BYTES = 512
_LARGEST_CONTENT = 256 * 1024
_BATCH = 100
_TICK_MS = 200  # also the longest that the watcher's thread can hold up a shutdown
_POLL_SECONDS = 2
_RESCAN_SECONDS = 30  # network file systems, and a folder that was replaced, give no notice
_UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")


class _Stamp(NamedTuple):
    """What changes whenever a file's content may have."""

    size: int
    modified_ns: int
    changed_ns: int
    inode: int


class _File(NamedTuple):
    """`content` is None unless the file is small, and text."""

    stamp: _Stamp
    sha256: str
    content: str | None


class Files:
    """Sends `file.created` and `file.changed` for the files under a folder, once each is whole.

    An event's key is the file's path within the folder. Hidden files, and those named as
    unfinished (`.tmp`, `.part` and the like), are passed over.

    Args:
        path: A folder, with all below it, or one file.
        pattern: A glob that the path within the folder must match. Its `*` also matches `/`.
        settle: Seconds for which a file must stay unchanged to count as whole.
        name: The source's name, under which the files that it has seen are kept.
        existing: On the very first start, also report the files that are there already.
        trusted: Vouch for whoever can write to the folder.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        pattern: str = "*",
        settle: float = 1,
        name: str = "files",
        existing: bool = True,
        trusted: bool = False,
    ) -> None:
        if not isinstance(settle, int | float) or not settle >= 0:
            raise SetupError(f"Files has settle={settle!r}. Pass a number of seconds, such as 1.")
        if not isinstance(pattern, str) or not pattern:
            raise SetupError(f'Files has pattern={pattern!r}. Pass one glob, such as "*.csv".')
        self.name = name
        self._path = Path(path).expanduser().absolute()
        self._pattern = pattern
        self._settle = settle
        self._existing = existing
        self._trusted = trusted

    async def check(self) -> None:
        """Raise SetupError unless the path can be read."""
        if not await run_sync(os.access, self._path, os.R_OK):
            raise SetupError(
                f"Files cannot read {self._path}. Create it, let the daemon's user read it, "
                "or correct the path."
            )

    async def listen(self, cursor: str | None, send: Sender) -> None:
        await self.check()
        folder = await run_sync(_Folder, self._path, self._pattern)
        ledger = _Ledger(cursor, self._settle)
        if cursor is None and not self._existing:
            ledger.seen = {
                name: (stamp, "") for name, stamp in (await run_sync(folder.scan)).items()
            }
        await send([], ledger.cursor())

        async with aclosing(_ticks(folder)) as ticks:
            async for stirred in ticks:
                if stirred or time.monotonic() >= ledger.next_scan:
                    await self._report(folder, ledger, send)

    async def _report(self, folder: _Folder, ledger: _Ledger, send: Sender) -> None:
        stamps = await run_sync(folder.scan)
        if ledger.forget_all_but(stamps):
            await send([], ledger.cursor())
        settled = ledger.settled(stamps, time.monotonic())
        for start in range(0, len(settled), _BATCH):
            batch = {name: stamps[name] for name in settled[start : start + _BATCH]}
            files = await run_sync(folder.read_whole, batch, abandon_on_cancel=True)
            events = []
            for name, file in files.items():
                if what := ledger.enter(name, file):
                    events.append(self._event(folder, name, file, what))
            if files:
                await send(events, ledger.cursor())

    def _event(self, folder: _Folder, name: str, file: _File, what: str) -> Event:
        path = os.fsencode(name).decode(errors="backslashreplace")
        size = file.stamp.size
        return Event(
            f"file.{what}",
            id=content_id(path, file.stamp.modified_ns, file.sha256),
            source=self.name,
            key=path if len(path.encode()) <= _LONGEST_KEY_BYTES else content_id(path),
            text=lines(f"{path} was {what} ({size} bytes).", clip(file.content, _LONGEST_TEXT)),
            data={"path": str(folder.path / path), "content": file.content},
            facts={"path": path, "size": size, "sha256": file.sha256},
            trusted=self._trusted,
        )


async def _ticks(folder: _Folder) -> AsyncGenerator[bool, None]:
    """Whether anything stirred since the last tick. The watch is set before the first."""
    from watchfiles import awatch

    notices = awatch(
        folder.path,
        watch_filter=None,
        recursive=folder.only is None,
        debounce=_TICK_MS,
        rust_timeout=_TICK_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    try:
        async with aclosing(notices):
            async for changes in notices:
                yield bool(changes)
    except* (OSError, RuntimeError) as group:  # no watches are left, or a name is not UTF-8
        cause = group.exceptions[0]
        log.warning("Files cannot watch %s (%s), and will scan it instead.", folder.path, cause)
    while True:
        yield True
        await anyio.sleep(_POLL_SECONDS)


class _Ledger:
    """The files that were reported, which make the cursor, and those that wait to settle."""

    def __init__(self, cursor: str | None, settle: float) -> None:
        kept = json.loads(cursor or "{}")
        self.seen = {name: (_Stamp(*stamp), sha256) for name, (stamp, sha256) in kept.items()}
        self.next_scan = 0.0
        self._settle = settle
        self._waiting: dict[tuple[str, _Stamp], float] = {}

    def cursor(self) -> str:
        return json.dumps(self.seen, separators=(",", ":"))

    def enter(self, name: str, file: _File) -> Literal["created", "changed"] | None:
        before = self.seen.get(name)
        self.seen[name] = file.stamp, file.sha256
        if before is None:
            return "created"
        stamp, sha256 = before
        if sha256:
            return None if sha256 == file.sha256 else "changed"
        # It was there at the first start and never read, so its size and time must tell.
        same = (stamp.size, stamp.modified_ns) == (file.stamp.size, file.stamp.modified_ns)
        return None if same else "changed"

    def forget_all_but(self, stamps: dict[str, _Stamp]) -> bool:
        gone = self.seen.keys() - stamps.keys()
        for name in gone:
            del self.seen[name]
        return bool(gone)

    def settled(self, stamps: dict[str, _Stamp], now: float) -> list[str]:
        """Unreported files that have stayed as they are for long enough, oldest first.

        One that is not then entered starts its wait again.
        """
        due = {
            (name, stamp): self._waiting.get((name, stamp), now + self._settle)
            for name, stamp in stamps.items()
            if name not in self.seen or self.seen[name][0] != stamp
        }
        self._waiting = {file: when for file, when in due.items() if when > now}
        self.next_scan = min(due.values(), default=now + _RESCAN_SECONDS)
        names = [name for (name, _), when in due.items() if when <= now]
        return sorted(names, key=lambda name: (stamps[name].modified_ns, name))


class _Folder:
    """The blocking work. One file is watched through its folder, to outlast being replaced."""

    def __init__(self, path: Path, pattern: str) -> None:
        self.only = None if path.is_dir() else path.name
        self.path = (path.parent if self.only else path).resolve()
        self._pattern = pattern
        self._unreadable: set[str] = set()

    def scan(self) -> dict[str, _Stamp]:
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

    def read_whole(self, stamps: dict[str, _Stamp]) -> dict[str, _File]:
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


def _stamp(status: os.stat_result) -> _Stamp:
    return _Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _read(path: Path, stamp: _Stamp) -> _File | None:
    # O_NONBLOCK, or a FIFO that took the file's place just now would hang this thread.
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if _stamp(os.fstat(file.fileno())) != stamp:
            return None
        content = _as_text(file.read()) if stamp.size <= _LARGEST_CONTENT else None
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        unchanged = _stamp(os.fstat(file.fileno())) == stamp
    return _File(stamp, sha256, content) if unchanged else None


def _as_text(content: bytes) -> str | None:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", "replace")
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
