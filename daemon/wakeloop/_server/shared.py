"""Shared tables, such as the notes of `memory()`: list them, correct an entry, or delete it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
from aiohttp import web

from .._core.errors import SetupError
from .._core.state import moment
from .._ingest.sources import Rejected
from .._store.shared import MAX_ENTRIES, SharedEntry, TableId, check_entry
from .call import Call
from .replies import json_reply


class TableQuery(msgspec.Struct):
    agent: Annotated[str | None, msgspec.Meta(description="The table is this agent's.")] = None
    scope: Annotated[str | None, msgspec.Meta(description="Or it is this scope's.")] = None


class EntryQuery(TableQuery, kw_only=True):
    key: Annotated[str, msgspec.Meta(description="The entry's key.")]


class EntryBody(msgspec.Struct, forbid_unknown_fields=True):
    value: Any


class SharedTableHead(msgspec.Struct):
    name: str
    agent: str | None
    scope: str | None
    entries: int


class SharedTables(msgspec.Struct):
    tables: list[SharedTableHead]


class SharedEntries(msgspec.Struct):
    entries: list[SharedEntry]


async def list_tables(call: Call) -> web.Response:
    """The shared tables that have entries."""
    stored, present = call.engine.store.tables, call.engine.names.present
    tables = [each for each in await stored.tables() if _is_in_scope(call, each)]
    sizes = await asyncio.gather(*map(stored.size, tables))
    heads = [
        SharedTableHead(name, agent and present(agent), scope, size)
        for (name, agent, scope), size in zip(tables, sizes, strict=True)
    ]
    return json_reply(SharedTables(heads))


async def list_entries(call: Call) -> web.Response:
    """The entries of a shared table, oldest first."""
    table = await _table(call, call.query(TableQuery))
    return json_reply(SharedEntries(await call.engine.store.tables.entries(table)))


async def set_entry(call: Call) -> web.Response:
    """Add or correct an entry. It counts as trusted from now on, and is still its writer's."""
    store, query = call.engine.store, call.query(EntryQuery)
    table, value = await _table(call, query), (await call.body(EntryBody)).value
    old = await store.tables.get(table, query.key)
    writer = old.writer if old else None
    entry = SharedEntry(query.key, value, moment(store.now()), writer, edited=True)
    with _as_bad_request():
        check_entry(entry)
    await store.require_current_format()
    if not await store.tables.put(table, entry, MAX_ENTRIES):
        raise Rejected(409, f"The table has {MAX_ENTRIES:,} keys. Delete some first.")
    call.note("set", f"{query.key!r} in the table {str(table)!r}")
    return json_reply(entry)


async def delete_entry(call: Call) -> web.Response:
    """Delete an entry."""
    stored, query = call.engine.store.tables, call.query(EntryQuery)
    table = await _table(call, query)
    if await stored.get(table, query.key) is None:
        raise Rejected(404, f"The table has no key {query.key!r}. `wakeloop shared` lists them.")
    await stored.delete(table, query.key)
    call.note("deleted", f"{query.key!r} in the table {str(table)!r}")
    return web.Response(status=204)


async def _table(call: Call, query: TableQuery) -> TableId:
    agent = query.agent and call.engine.names.first(query.agent)
    with _as_bad_request():
        table = TableId(call.request.match_info["table"], agent, query.scope).checked()
    if not _is_in_scope(call, table):
        raise Rejected(
            403,
            f"This token is only for {call.caller.scope}, and that table may be others' too. "
            "Give the tenant a table of its own, whose scope is the token's prefix.",
        )
    # The tables of an agent that the app no longer has can still be read and emptied.
    if agent is not None and not await call.engine.store.tables.revision(table):
        call.known_agent(agent)
    return table


def _is_in_scope(call: Call, table: TableId) -> bool:
    if (scope := call.caller.scope) is None:
        return True
    if table.agent is not None:  # all of its instances write there
        return not scope.prefix and call.service.reach.names(scope, table.agent)
    return scope.owns(table.scope or "")


@contextmanager
def _as_bad_request() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise Rejected(400, str(error)) from None
