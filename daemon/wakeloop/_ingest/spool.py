"""Events that were acknowledged but are not in Redis yet, in a SQLite file that daemons may share.

An event is *queued* until it has been routed. It then leaves, unless an instance has no room for
it, for which it *waits*, or its routing failed, for which it is set *aside*.
"""

import asyncio
import fcntl
import os
import sqlite3
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import anyio
import msgspec

from .._config import MIB, Limits
from .._core.errors import SetupError, WakeloopError
from .._core.events import Event
from .._core.instance import Address
from .._core.values import encode
from .._store.embedded.server import make_data_dir

T = TypeVar("T")

FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',  -- or 'routed' or 'aside'
    served BLOB NOT NULL DEFAULT '[]',     -- JSON: the instances that have it, or wait for it
    event BLOB NOT NULL                    -- JSON
);
CREATE INDEX IF NOT EXISTS events_by_state ON events (state, seq, source);
CREATE INDEX IF NOT EXISTS events_by_source ON events (state, source);
CREATE TABLE IF NOT EXISTS waits (
    agent TEXT NOT NULL,
    key TEXT NOT NULL,
    seq INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
    places BLOB NOT NULL,                  -- JSON: the keys of ext that it goes into
    PRIMARY KEY (agent, key, seq)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS waits_by_event ON waits (seq);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_BATCH_EVENTS, _BATCH_BYTES = 128, 4 * MIB
_LOCKED_SECONDS = 2


class SpoolError(WakeloopError):
    """The spool is full, or its disk failed."""


class Queued(NamedTuple):
    seq: int
    source: str
    served: set[Address]
    event: bytes


class Waiting(NamedTuple):
    seq: int
    into: list[str]
    event: bytes


class Progress(NamedTuple):
    """What became of a queued event."""

    seq: int
    served: set[Address]
    waits: Mapping[Address, Sequence[str]]
    failed: bool


class _Addition(NamedTuple):
    source: str
    events: list[bytes]
    synced: Future[None]


class Spool:
    """One thread does all that may wait for the disk. The loop only looks up indexes."""

    def __init__(self, data_dir: Path, namespace: str, limits: Limits) -> None:
        self.path = data_dir.absolute() / f"spool-{quote(namespace, safe='')}.db"
        self._limits = limits
        self._thread = ThreadPoolExecutor(1, "wakeloop spool")
        self._writer: sqlite3.Connection | None = None
        self._is_empty: bool | None = None
        self._reader: sqlite3.Connection | None = None
        self._additions: deque[_Addition] = deque()

    async def open(self) -> None:
        """Raises SetupError for a file of a newer format. After a SpoolError, `add` tries again."""
        await self._run(self._connected)

    async def aclose(self) -> None:
        if reader := self._reader:
            self._reader = None
            reader.close()
        if self._writer:
            with anyio.CancelScope(shield=True):
                await self._run(self._writer.close)
        self._thread.shutdown(wait=False)

    @property
    def is_usable(self) -> bool:
        return self._writer is not None

    def is_empty(self) -> bool:
        """Every delivery asks, so the answer serves all that came in the same pass of the loop.

        Those had been sent before it was given, so none can follow an event that it missed.
        """
        if self._is_empty is None:
            self._is_empty = not self._look("SELECT 1 FROM events LIMIT 1")
            asyncio.get_running_loop().call_soon(setattr, self, "_is_empty", None)
        return self._is_empty

    def has_queued(self, sources: Collection[str]) -> bool:
        query = "SELECT 1 FROM events WHERE state = 'queued' AND source = ? LIMIT 1"
        return any(self._look(query, source) for source in sources)

    def has_waiting(self, address: Address) -> bool:
        return bool(self._look("SELECT 1 FROM waits WHERE agent = ? AND key = ? LIMIT 1", *address))

    def _look(self, query: str, *values: str) -> list[object]:
        with suppress(sqlite3.Error):  # a broken spool must not keep events from a sound Redis
            return self._reader.execute(query, values).fetchall() if self._reader else []
        return []

    async def counts(self) -> dict[str, int]:
        """How many events each source has here."""
        query = "SELECT source, count(*) FROM events GROUP BY source"
        return await self._read(lambda db: dict(db.execute(query).fetchall()), {})

    async def add(self, source: str, events: Sequence[Event | Mapping[str, Any]]) -> None:
        """Returns once all are synced. Deliveries that come during one sync share the next."""
        addition = _Addition(source, [encode(event) for event in events], Future())
        addition.synced.set_running_or_notify_cancel()
        self._additions.append(addition)
        self._thread.submit(self._write_additions)
        await asyncio.wrap_future(addition.synced)

    def _write_additions(self) -> None:
        batch = [self._additions.popleft() for _ in range(len(self._additions))]
        if not batch:
            return
        try:
            with self._explained(), self._transaction() as db:
                fitted = [self._insert(db, addition) for addition in batch]
        except Exception as error:
            for addition in batch:
                addition.synced.set_exception(SpoolError(str(error)))
            return
        full = (
            f"Redis is not taking events, and the spool is full ({self._limits.cite('spool_bytes')}"
            "). Bring Redis back, or raise the limit."
        )
        for addition, fits in zip(batch, fitted, strict=True):
            if fits:
                addition.synced.set_result(None)
            else:
                addition.synced.set_exception(SpoolError(full))

    def _insert(self, db: sqlite3.Connection, addition: _Addition) -> bool:
        (used,) = db.execute(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
        if used + sum(map(len, addition.events)) > self._limits.spool_bytes:
            return False
        rows = ((addition.source, event) for event in addition.events)
        db.executemany("INSERT INTO events (source, event) VALUES (?, ?)", rows)
        return True

    async def queued(self, sources: Collection[str]) -> list[Queued]:
        """The oldest queued events of these sources."""
        query = (
            "SELECT seq, source, served, event FROM events INDEXED BY events_by_state "
            f"WHERE state = 'queued' AND source IN ({', '.join('?' * len(sources))}) ORDER BY seq"
        )
        return [
            Queued(seq, source, msgspec.json.decode(served, type=set[Address]), event)
            for seq, source, served, event in await self._batch(query, *sources)
        ]

    async def record(self, progress: Sequence[Progress]) -> None:
        def write(db: sqlite3.Connection) -> None:
            for seq, served, waits, failed in progress:
                changed = db.execute(
                    "UPDATE events SET state = ?, served = ? WHERE seq = ? AND state = 'queued'",
                    ("aside" if failed else "routed", encode(sorted(served)), seq),
                )
                if changed.rowcount:  # or another daemon was first
                    rows = ((*address, seq, encode(into)) for address, into in waits.items())
                    db.executemany("INSERT OR IGNORE INTO waits VALUES (?, ?, ?, ?)", rows)
                    _remove_if_done(db, seq)

        if progress:
            await self._write(write)

    async def crowded(self) -> list[Address]:
        """The instances for which events wait."""
        query = "SELECT DISTINCT agent, key FROM waits"
        return await self._read(lambda db: [Address(*row) for row in db.execute(query)], [])

    async def waiting(self, address: Address, count: int) -> list[Waiting]:
        query = (
            "SELECT seq, places, event FROM waits JOIN events USING (seq) "
            "WHERE agent = ? AND key = ? ORDER BY seq LIMIT ?"
        )
        rows = await self._batch(query, *address, count)
        return [Waiting(seq, msgspec.json.decode(into), event) for seq, into, event in rows]

    async def end_waits(self, address: Address, seqs: Sequence[int]) -> None:
        def write(db: sqlite3.Connection) -> None:
            for seq in seqs:
                db.execute("DELETE FROM waits WHERE (agent, key, seq) = (?, ?, ?)", (*address, seq))
                _remove_if_done(db, seq)

        if seqs:
            await self._write(write)

    async def end_all_waits(self, address: Address) -> None:
        while self.has_waiting(address):
            waiting = await self.waiting(address, _BATCH_EVENTS)
            await self.end_waits(address, [each.seq for each in waiting])

    async def requeue(self) -> None:
        """Give the events that were set aside another try."""
        if self._look("SELECT 1 FROM events WHERE state = 'aside' LIMIT 1"):
            query = "UPDATE events SET state = 'queued' WHERE state = 'aside'"
            await self._write(lambda db: db.execute(query))

    async def _batch(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        """The first rows of a query whose last column is an event."""

        def read(db: sqlite3.Connection) -> list[tuple[Any, ...]]:
            rows, size = [], 0
            with closing(db.execute(query, values)) as cursor:
                for row in cursor:
                    rows.append(row)
                    if (size := size + len(row[-1])) > _BATCH_BYTES or len(rows) == _BATCH_EVENTS:
                        break
            return rows

        return await self._read(read, [])

    async def _read(self, read: Callable[[sqlite3.Connection], T], otherwise: T) -> T:
        def work() -> T:
            return read(self._connected()) if self._writer or self.path.exists() else otherwise

        return await self._run(work)

    async def _write(self, write: Callable[[sqlite3.Connection], object]) -> None:
        def work() -> None:
            with self._transaction() as db:
                write(db)

        await self._run(work)

    async def _run(self, work: Callable[[], T]) -> T:
        with self._explained():
            return await asyncio.wrap_future(self._thread.submit(work))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise SpoolError(
                f"The spool {self.path.name} cannot be used ({cause}). Check that --data-dir is "
                f"writable, with room for the spool ({self._limits.cite('spool_bytes')})."
            ) from None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _connected(self) -> sqlite3.Connection:
        if self._writer is None:
            writer = _open(self.path)
            self._reader = sqlite3.connect(self.path, timeout=0.1, check_same_thread=False)
            self._writer = writer
        return self._writer


def _remove_if_done(db: sqlite3.Connection, seq: int) -> None:
    db.execute(
        "DELETE FROM events WHERE seq = :seq AND state = 'routed' "
        "AND NOT EXISTS (SELECT 1 FROM waits WHERE seq = :seq)",
        {"seq": seq},
    )


def _open(path: Path) -> sqlite3.Connection:
    try:
        make_data_dir(path.parent)
    except SetupError as error:
        raise SpoolError(str(error)) from None
    with suppress(FileExistsError):  # SQLite gives its other files the same mode
        path.touch(mode=0o600, exist_ok=False)
    folder = os.open(path.parent, os.O_RDONLY)
    db = sqlite3.connect(path, timeout=_LOCKED_SECONDS, isolation_level=None)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # of two that switch a new file to WAL, one would fail
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise SetupError(
                f"{path} has format {found}, and this release reads up to {FORMAT}. "
                "Upgrade Wakeloop, or choose another --data-dir."
            )
        db.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON;"
            f"PRAGMA journal_size_limit = {4 * MIB};"
        )
        if not found:
            db.executescript(f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; {_SCHEMA}")
            os.fsync(folder)
    except BaseException:
        db.close()
        raise
    finally:
        os.close(folder)
    return db
