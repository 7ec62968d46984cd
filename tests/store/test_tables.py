"""Shared tables, on every kind of store."""

import asyncio

from wakeloop import SharedEntry
from wakeloop._core.state import moment
from wakeloop._store.shared import TableId


async def test_tables_keep_apart_and_their_revisions_follow_writes(open_store):
    tables = (await open_store()).tables
    ids = [TableId("t", "a"), *(TableId("t", scope=s) for s in ("a", ":a", "{1}*\n", "数"))]
    for n, table in enumerate(ids):
        await tables.put(table, SharedEntry("k", n, moment(2)), 9)
    assert [(await tables.get(table, "k")).value for table in ids] == [0, 1, 2, 3, 4]

    table, revisions = ids[0], [await tables.revision(ids[0])]
    await tables.put(table, SharedEntry("older", None, moment(1)), 9)
    assert [entry.key for entry in await tables.entries(table)] == ["older", "k"]
    for key in ("missing", "k", "older"):
        await tables.delete(table, key)
        revisions.append(await tables.revision(table))
    assert (len(set(revisions)), revisions[-1]) == (4, "")
    assert await tables.get(table, "k") is None


async def test_writers_that_race_cannot_overfill_a_table(open_store):
    tables, table = (await open_store()).tables, TableId("t", "a")
    puts = (tables.put(table, SharedEntry(str(n), n, moment(n)), 600) for n in range(610))
    assert sum(await asyncio.gather(*puts)) == 600
    entries = await tables.entries(table)
    assert len(entries) == 600
    assert await tables.put(table, entries[0], 600)
