"""Files that appear or change in a folder."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

import anyio

from wakeloop import Event, Sender, SetupError

from .._payload import clip, content_id, lines, short_key
from .._threads import Threads
from ._folder import File, Folder
from ._ledger import Ledger

log = logging.getLogger("wakeloop")

_LONGEST_TEXT = 4000
_BATCH = 100
_TICK_MS = 200  # also the longest that the watcher's thread can hold up a shutdown
_POLL_SECONDS = 2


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
        self._threads = Threads()
        self._path = Path(path).expanduser().absolute()
        self._pattern = pattern
        self._settle = settle
        self._existing = existing
        self._trusted = trusted

    async def check(self) -> None:
        """Raise SetupError unless the path can be read."""
        if not await self._threads.run(os.access, self._path, os.R_OK):
            raise SetupError(
                f"Files cannot read {self._path}. Create it, let the daemon's user read it, "
                "or correct the path."
            )

    async def listen(self, cursor: str | None, send: Sender) -> None:
        """Send each file that appears or changes. `cursor` lists those that were sent."""
        await self.check()
        folder = await self._threads.run(Folder, self._path, self._pattern)
        ledger = Ledger(cursor, self._settle)
        if cursor is None and not self._existing:
            ledger.seen = {
                name: (stamp, "") for name, stamp in (await self._threads.run(folder.scan)).items()
            }
        await send([], ledger.cursor())

        async with aclosing(_ticks(folder)) as ticks:
            async for stirred in ticks:
                if stirred or time.monotonic() >= ledger.next_scan:
                    await self._report(folder, ledger, send)

    async def _report(self, folder: Folder, ledger: Ledger, send: Sender) -> None:
        stamps = await self._threads.run(folder.scan)
        if ledger.forget_all_but(stamps):
            await send([], ledger.cursor())
        settled = ledger.settled(stamps, time.monotonic())
        for start in range(0, len(settled), _BATCH):
            batch = {name: stamps[name] for name in settled[start : start + _BATCH]}
            files = await self._threads.run(folder.read_whole, batch)
            events = []
            for name, file in files.items():
                if what := ledger.enter(name, file):
                    events.append(self._event(folder, name, file, what))
            if files:
                await send(events, ledger.cursor())

    def _event(self, folder: Folder, name: str, file: File, what: str) -> Event:
        path = os.fsencode(name).decode(errors="backslashreplace")
        size = file.stamp.size
        return Event(
            f"file.{what}",
            id=content_id(path, file.stamp.modified_ns, file.sha256),
            source=self.name,
            key=short_key(path),
            text=lines(f"{path} was {what} ({size} bytes).", clip(file.content, _LONGEST_TEXT)),
            data={"path": str(folder.path / path), "content": file.content},
            facts={"path": path, "size": size, "sha256": file.sha256},
            trusted=self._trusted,
        )


async def _ticks(folder: Folder) -> AsyncGenerator[bool, None]:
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
