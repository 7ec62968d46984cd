"""Tables of JSON by key, which instances share. They outlive instances and are never archived."""

import re
import secrets
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import msgspec

from .._core.errors import SetupError
from .._core.values import clean, encode

TABLE_NAME = r"\A[a-z0-9_-]{1,64}\Z"
MAX_ENTRIES = 100_000  # in a table
MAX_VALUE_BYTES = 65_536
MAX_KEY_BYTES = 512  # and of a scope


class Writer(msgspec.Struct, frozen=True, omit_defaults=True):
    """A commit of an instance. A sub-agent's has the agent and key of the `root` above it."""

    agent: str
    key: str
    seq: int
    root: tuple[str, str] | None = None


class SharedEntry(msgspec.Struct, frozen=True):
    """A value in a shared table.

    Attributes:
        key: Its key.
        value: JSON.
        time: When it was last written.
        writer: The `agent`, `key` and `seq` of the commit whose hook or tool wrote it, if one did.
        untrusted: Its writer said that it may hold a stranger's text.
        edited: A person wrote it last, through the API or the command.
    """

    key: str
    value: Any
    time: datetime
    writer: Writer | None = None
    untrusted: bool = False
    edited: bool = False


class TableId(NamedTuple):
    """A table belongs either to an agent, under its first name, or to a scope."""

    name: str
    agent: str | None = None
    scope: str | None = None

    def __str__(self) -> str:
        return f"{self.name}:{self.agent or ''}:{self.scope or ''}"

    @classmethod
    def parse(cls, text: str) -> "TableId":
        name, agent, scope = text.split(":", 2)
        return cls(name, agent or None, scope or None)

    def checked(self) -> "TableId":
        if not (isinstance(self.name, str) and re.match(TABLE_NAME, self.name)):
            raise SetupError(f"A table's name is up to 64 of a-z, 0-9, _ and -, not {self.name!r}.")
        if (self.agent is None) == (self.scope is None):
            raise SetupError("A table is either an agent's or a scope's. Name one of the two.")
        if self.scope is not None:
            check_key(self.scope, "scope")
        return self


def check_key(key: object, what: str = "key") -> None:
    if not (isinstance(key, str) and key == clean(key) and 0 < len(key.encode()) <= MAX_KEY_BYTES):
        raise SetupError(
            f"A shared table's {what} is text of 1 to {MAX_KEY_BYTES} bytes, not {repr(key)[:100]}."
        )


def check_entry(entry: SharedEntry) -> None:
    check_key(entry.key)
    if (size := len(encode(entry.value))) > MAX_VALUE_BYTES:
        raise SetupError(
            f"The value of {entry.key!r} has {size:,} bytes, and a shared table takes up to "
            f"{MAX_VALUE_BYTES:,}. Split it over several keys."
        )


def in_order(entries: list[SharedEntry]) -> list[SharedEntry]:
    return sorted(entries, key=lambda entry: (entry.time, entry.key))


def new_revision() -> str:
    """Random, so that it is never used twice: not by another table, nor after a failover."""
    return secrets.token_hex(8)


decode_entry = msgspec.json.Decoder(SharedEntry).decode


class Tables(Protocol):
    """A table exists while it has entries."""

    async def get(self, table: TableId, key: str) -> SharedEntry | None: ...

    async def put(self, table: TableId, entry: SharedEntry, max_entries: int) -> bool:
        """False, with nothing stored, if the key is new and the table is full."""

    async def delete(self, table: TableId, key: str) -> None:
        """It need not exist."""

    async def entries(self, table: TableId) -> list[SharedEntry]:
        """The oldest first."""

    async def revision(self, table: TableId) -> str:
        """It changes with every write, and is empty for an empty table."""


class MemoryTables:
    def __init__(self) -> None:
        self._tables: dict[TableId, dict[str, bytes]] = {}
        self._revisions: dict[TableId, str] = {}

    async def get(self, table: TableId, key: str) -> SharedEntry | None:
        stored = self._tables.get(table, {}).get(key)
        return decode_entry(stored) if stored else None

    async def put(self, table: TableId, entry: SharedEntry, max_entries: int) -> bool:
        stored = self._tables.setdefault(table, {})
        if entry.key not in stored and len(stored) >= max_entries:
            return False
        stored[entry.key], self._revisions[table] = encode(entry), new_revision()
        return True

    async def delete(self, table: TableId, key: str) -> None:
        if self._tables.get(table, {}).pop(key, None):
            self._revisions[table] = new_revision() if self._tables[table] else ""

    async def entries(self, table: TableId) -> list[SharedEntry]:
        return in_order(list(map(decode_entry, self._tables.get(table, {}).values())))

    async def revision(self, table: TableId) -> str:
        return self._revisions.get(table, "")
