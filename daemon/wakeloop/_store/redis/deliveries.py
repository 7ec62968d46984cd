"""The record of deliveries in Redis: capped lists of notes, hourly counts, and sources' facts.

Notes are opaque bytes. They have no index: one is written for every delivery and few are ever
looked for, so the search pays, and the cap bounds it.
"""

from __future__ import annotations

import asyncio
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from ..base import HOURS_KEPT, WINDOW_MS
from .keys import Keys

if TYPE_CHECKING:
    from .link import Argument, Link

NOTES_KEPT = 50_000
REFUSALS_KEPT = 1000  # for each source, and apart, so that strangers push out no genuine delivery
_PAGE = 2000


@dataclass
class Batch:
    """Notes are oldest first. Counts are by hour, source and outcome; facts by source and name."""

    number: int
    notes: list[bytes] = field(default_factory=list)
    refusals: defaultdict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    counts: Counter[tuple[int, str, str]] = field(default_factory=Counter)
    facts: dict[tuple[str, str], bytes | int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.notes or self.refusals or self.counts or self.facts)


class Deliveries:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link, self._keys = link, keys
        self._noted = keys.noted(secrets.token_hex(8))

    async def write(self, batch: Batch) -> None:
        """Batches go in rising order. Sending one again is harmless."""
        k = self._keys
        hashes: defaultdict[str, list[Argument]] = defaultdict(list)
        for (hour, source, outcome), count in batch.counts.items():
            hashes[k.traffic(hour)] += [f"{source} {outcome}", count]
        lists = {k.refusals(name): (each, REFUSALS_KEPT) for name, each in batch.refusals.items()}
        lists[k.deliveries] = batch.notes, NOTES_KEPT

        args: list[Argument] = [batch.number, HOURS_KEPT * WINDOW_MS["hour"], len(hashes)]
        args.append(2 * len(batch.facts))
        for name, value in batch.facts.items():
            args += [" ".join(name), value]
        for counts in hashes.values():
            args += [len(counts), *counts]
        for notes, cap in lists.values():
            args += [len(notes), *notes, cap]
        await self._link.script("note", [self._noted, k.sources, *hashes, *lists], args, grows=True)

    async def find(self, start: bytes, sources: Iterable[str]) -> list[bytes]:
        """The notes, and these sources' refusals, that start so. Each list's oldest come first."""
        lists = [self._keys.deliveries, *map(self._keys.refusals, sources)]
        found = await asyncio.gather(*(self._search(each, start) for each in lists))
        return list(dict.fromkeys(chain(*map(reversed, found))))

    async def _search(self, key: str, start: bytes) -> list[bytes]:
        found: list[bytes] = []
        for offset in range(0, NOTES_KEPT, _PAGE):  # new notes make some repeat, and hide none
            page = await self._link.call("LRANGE", key, offset, offset + _PAGE - 1)
            found += [note for note in page if note.startswith(start)]
            if len(page) < _PAGE:
                break
        return found

    async def oldest(self) -> bytes | None:
        note: bytes | None = await self._link.call("LINDEX", self._keys.deliveries, -1)
        return note

    async def refusals(self, source: str, count: int) -> list[bytes]:
        """Newest first."""
        return list(await self._link.call("LRANGE", self._keys.refusals(source), 0, count - 1))

    async def counts(self, hours: Sequence[int]) -> Counter[tuple[int, str, str]]:
        hashes = await asyncio.gather(*(self._pairs(self._keys.traffic(hour)) for hour in hours))
        return Counter(
            {
                (hour, *name): int(count)
                for hour, fields in zip(hours, hashes, strict=True)
                for name, count in fields.items()
            }
        )

    async def facts(self) -> dict[tuple[str, str], bytes]:
        return await self._pairs(self._keys.sources)

    async def _pairs(self, key: str) -> dict[tuple[str, str], bytes]:
        flat = await self._link.call("HGETALL", key)
        names = (name.decode().rpartition(" ")[::2] for name in flat[::2])
        return dict(zip(names, flat[1::2], strict=True))
