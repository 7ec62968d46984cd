"""Share a daemon's workers, so that one slow party cannot take them all.

A party is what a worker can wait for: a model, a tool or toolset, a URL's host, or an agent's
hooks. When every worker is taken, the party with the most waiting workers counts for at most four
fifths of the limit, the next for four fifths of the rest, and so on. A party that is at its share
gets no new work, and the workers above its share make room for others.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

log = logging.getLogger("wakeloop")

_RETRY_MS = 1000
_RETRY_SPACING_MS = 4  # so that a long line of instances that were put off costs little CPU


class Party(NamedTuple):
    kind: str
    name: str


class Capacity:
    def __init__(self, limit: int) -> None:
        self.room = self._limit = limit  # how many workers there may be
        self.crowded = False  # instances are due that have no worker
        self.draining = False  # the daemon is stopping
        self.full: dict[Party, int] = {}  # with when the last one that it put off is due

    def review(self, workers: int, waiting_for: Iterable[Party]) -> None:
        """`waiting_for` has a party for each worker that has made no commit for a while."""
        self.room, was_full, self.full, left = self._limit, self.full, {}, self._limit
        if workers < self._limit:
            return
        for party, count in Counter(waiting_for).most_common():
            share = left - left // 5
            if count < share or share == left:
                return
            self.room, left = self.room + count - share, left - share
            self.full[party] = was_full.get(party, 0)
            if party not in was_full:
                log.warning("%d workers wait for %s %r. Its new work is put off.", count, *party)

    def put_off(self, parties: Iterable[Party], now: int) -> int | None:
        """When to try again, if work for these parties cannot start now."""
        for party in parties:
            if party in self.full:
                self.full[party] = max(now + _RETRY_MS, self.full[party] + _RETRY_SPACING_MS)
                return self.full[party]
        return None
