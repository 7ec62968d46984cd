"""What an eval reads: a store, or an export. Nothing here can write to either."""

import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import NamedTuple, cast

from .._core.instance import Address
from .._core.values import encode
from .._store.base import Entry, Known, Logs, Origin, Queries
from .._store.export import lines
from .._store.journal import Journal
from .._store.redis.store import RedisStore
from .._store.shared import SharedEntry, TableId, decode_entry, in_order

_PAGE = 200


class History(NamedTuple):
    journal: Journal
    instances: Callable[[str], AsyncIterator[tuple[int, str]]]  # (updated, key), newest first
    entries: Callable[[TableId], Awaitable[list[SharedEntry]]]
    former_names: dict[str, list[str]]
    exported_agents: frozenset[str] = frozenset()  # an export's former names are not read


async def newest_instances(store: Queries, agent: str) -> AsyncIterator[tuple[int, str]]:
    before = None
    while page := await store.instances(agent, None, before, _PAGE, results=False):
        for listed in page:
            yield (before := listed[:2])


async def of_store(store: RedisStore) -> History:
    return History(
        Journal(store),
        lambda agent: newest_instances(store, agent),
        store.tables.entries,
        await store.agents.former_names(),
    )


def of_export(export: Iterable[lines.Line]) -> History:
    indexed = _Indexed(export)
    journal = Journal(cast(Logs, indexed))
    return History(journal, indexed.instances, indexed.entries, {}, indexed.agents())


class _Indexed:
    """An export's logs and tables, in a temporary database, since they may not fit in memory."""

    def __init__(self, export: Iterable[lines.Line]) -> None:
        self._database = database = sqlite3.connect("")
        database.executescript("""
            CREATE TABLE instances (agent, key, incarnation, seq, time, PRIMARY KEY (agent, key));
            CREATE TABLE states (agent, key, seq, state, PRIMARY KEY (agent, key, seq));
            CREATE TABLE log (agent, key, seq, time, status, records);
            CREATE INDEX in_order ON log (agent, key, seq);
            CREATE TABLE shared (name, entry);
            CREATE INDEX by_name ON shared (name);
        """)
        address = Address("", "")
        for line in export:
            match line:
                case lines.Instance():
                    address, time = Address(line.agent, line.key), int(line.head.get("updated", 0))
                    self._add("instances", *address, line.incarnation, line.seq, time)
                case lines.Snapshot() | lines.Base():
                    self._add("states", *address, line.seq, bytes(line.state))
                case lines.Commit():
                    self._add(
                        "log", *address, line.seq, line.time, line.status, bytes(line.records)
                    )
                case lines.TableEntry():
                    table = TableId(line.table, line.agent, line.scope)
                    self._add("shared", str(table), encode(line.entry))

    def _add(self, table: str, *row: object) -> None:
        marks = ", ".join("?" * len(row))
        self._database.execute(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", row)

    def agents(self) -> frozenset[str]:
        return frozenset(name for (name,) in self._database.execute("SELECT agent FROM instances"))

    async def origin(
        self, address: Address, known: Known | None = None, at: int | None = None
    ) -> Origin | None:
        query = "SELECT incarnation, seq FROM instances WHERE agent = ? AND key = ?"
        if not (found := self._database.execute(query, address).fetchone()):
            return None
        query = "SELECT state FROM states WHERE agent = ? AND key = ? ORDER BY seq > ?, seq DESC"
        state = self._database.execute(query, (*address, found[1] if at is None else at)).fetchone()
        return Origin(found[0], found[1], 0, state[0] if state and known else b"")

    async def log(self, address: Address, after: int, count: int) -> list[Entry]:
        query = """SELECT seq, time, status, records FROM log
            WHERE agent = ? AND key = ? AND seq > ? ORDER BY seq LIMIT ?"""
        return list(map(Entry._make, self._database.execute(query, (*address, after, count))))

    async def instances(self, agent: str) -> AsyncIterator[tuple[int, str]]:
        query = "SELECT time, key FROM instances WHERE agent = ? ORDER BY time DESC, key DESC"
        for row in self._database.execute(query, (agent,)):
            yield row

    async def entries(self, table: TableId) -> list[SharedEntry]:
        rows = self._database.execute("SELECT entry FROM shared WHERE name = ?", (str(table),))
        return in_order([decode_entry(entry) for (entry,) in rows])
