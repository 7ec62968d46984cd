"""A set of instances that is kept on disk, since a namespace may have millions."""

import sqlite3
from collections.abc import Iterator

from ..._core.instance import Address


class Roster:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file, removed on closing
        self._database.execute(
            "CREATE TABLE roster (agent, key, PRIMARY KEY (agent, key)) WITHOUT ROWID"
        )
        self._size = 0

    def add(self, address: Address) -> bool:
        """Says whether it is new."""
        added = self._database.execute("INSERT OR IGNORE INTO roster VALUES (?, ?)", address)
        self._size += added.rowcount
        return added.rowcount == 1

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Address]:
        return map(Address._make, self._database.execute("SELECT * FROM roster ORDER BY 1, 2"))

    def close(self) -> None:
        self._database.close()
