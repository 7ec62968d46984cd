"""The store of one replayed instance. It answers as at the time, and keeps writes in memory."""

import hashlib
from typing import cast

import msgspec

from .._config import Limits
from .._core import records as r
from .._core.instance import Address, Instance
from .._core.state import moment
from .._core.usage import NO_USAGE, Usage
from .._core.values import encode
from .._store.base import Entry, Front, Known, Lease, Origin, Window, Write
from .._store.memory import MemoryStore
from .._store.shared import MemoryTables, SharedEntry, TableId, in_order
from .history import History

Writes = dict[TableId, dict[str, SharedEntry | None]]


class PastStore(MemoryStore):
    """A run and its sub-agents have the same `writes`."""

    def __init__(
        self, history: History, start: Instance, first_name: str, limits: Limits, writes: Writes
    ) -> None:
        super().__init__(limits, clock=lambda: self.time)
        self.time = start.now
        self.tables = self._tables = _PastTables(history, self, writes)
        self._logs, self._start, self._first_name = history.journal.store, start, first_name
        self._entries: list[Entry] = []
        self._readings: dict[tuple[str, str], Usage] = {}  # by account, if any, and window

    def go_to(self, commit: r.Commit) -> None:
        """From now on, tell hooks what they were told in this recorded commit."""
        self.time = max(self.time, commit.time)
        self._tables.recorded = [x for x in commit.records if isinstance(x, r.SharedUse)]
        uncommitted = NO_USAGE  # the engine adds it to what a store says
        for record in commit.records:
            uncommitted += r.usage_of(record) or NO_USAGE
            if isinstance(record, r.Read):
                self._readings[record.account, record.window] = record.total - uncommitted

    async def usage(self, agent: str, window: Window) -> Usage:
        return await self.account_usage("", window) if agent == self._first_name else NO_USAGE

    async def account_usage(self, account: str, window: Window) -> Usage:
        return self._readings.get((account, window), NO_USAGE)

    async def commit(self, lease: Lease, write: Write) -> Front:
        self._entries += write.entries
        return []

    async def origin(
        self, address: Address, known: Known | None = None, at: int | None = None
    ) -> Origin | None:
        if address != self._start.address:  # such as the parent whose API key a sub-agent uses
            return await self._logs.origin(address, known, at)
        return Origin(self._start.incarnation, self._start.seq + len(self._entries), 0, b"")

    async def log(self, address: Address, after: int, count: int) -> list[Entry]:
        if address != self._start.address:
            return await self._logs.log(address, after, count)
        old = await self._logs.log(address, after, count) if after < self._start.seq else []
        new = self._entries[max(0, after - self._start.seq) :]
        return [*(entry for entry in old if entry.seq <= self._start.seq), *new][:count]


class _PastTables(MemoryTables):
    """A read that the record lacks gets the entries that are older than the replay's clock."""

    def __init__(self, history: History, store: PastStore, writes: Writes) -> None:
        self.recorded: list[r.SharedUse] = []
        self._history, self._store, self._writes = history, store, writes

    def _told(self, table: TableId, method: str, key: str = "") -> r.SharedUse | None:
        asked = table.name, table.scope, method, key
        for use in self.recorded:
            if (use.table, use.scope, use.method, use.key) == asked:
                self.recorded.remove(use)
                return use
        return None

    async def _content(self, table: TableId) -> dict[str, SharedEntry]:
        now, stored = moment(self._store.time), await self._history.entries(table)
        content = {e.key: e for e in stored if e.time <= now} | self._writes.get(table, {})
        return {key: entry for key, entry in content.items() if entry}

    async def get(self, table: TableId, key: str) -> SharedEntry | None:
        if told := self._told(table, "get", key):
            return cast(SharedEntry | None, msgspec.convert(told.result, SharedEntry | None))
        return (await self._content(table)).get(key)

    async def entries(self, table: TableId) -> list[SharedEntry]:
        if told := self._told(table, "entries"):
            return msgspec.convert(told.result, list[SharedEntry])
        return in_order(list((await self._content(table)).values()))

    async def revision(self, table: TableId) -> str:
        if told := self._told(table, "revision"):
            return str(told.result)
        content = await self._content(table)
        return hashlib.sha256(encode(content)).hexdigest()[:16] if content else ""

    async def put(self, table: TableId, entry: SharedEntry, max_entries: int) -> bool:
        if told := self._told(table, "put", entry.key):
            fits = bool(told.result)
        else:
            fits = (
                entry.key in (content := await self._content(table)) or len(content) < max_entries
            )
        if fits:
            self._writes.setdefault(table, {})[entry.key] = entry
        return fits

    async def delete(self, table: TableId, key: str) -> None:
        self._writes.setdefault(table, {})[key] = None
