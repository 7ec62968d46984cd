"""What became of each delivery: short notes by id, counts by hour, and each source's health.

Nobody waits for a note. They gather in memory and are written a few times a second, so a crash
loses the last of them, and never an event. No note holds anything of a body but its id and type.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Literal

import anyio
import msgspec

from .._config import mask
from .._core.errors import StoreError
from .._core.events import Event
from .._core.instance import Address
from .._core.values import encode
from .._store.base import window_number
from .._store.redis.deliveries import Batch
from .._tasks import Bell

if TYPE_CHECKING:  # `import wakeloop` must not import redis
    from .._store.redis.store import RedisStore

Outcome = Literal["spooled", "stored", "duplicate", "ignored", "refused", "queued"]

_GATHER_SECONDS = 0.25
_RETRY_SECONDS = 1
_MOST_NOTES = 10_000  # in a batch, which grows for as long as Redis is away
_MOST_REFUSALS = 10  # in a batch, for each source and status: a flood of 401s hides no 503
_MOST_ITEMS = 10  # instances or reasons in a note
_ID_CHARS, _NAME_CHARS, _CAUSE_CHARS = 200, 100, 300


class Note(msgspec.Struct, array_like=True, omit_defaults=True):
    """The id comes first, so that a search need not decode the rest."""

    id: str
    time: int
    source: str
    outcome: Outcome
    type: str = ""
    targets: list[tuple[str, str, bool]] = []  # agent, key, and False where it was a duplicate
    reasons: list[str] = []  # why it was refused or spooled, or why each route passed it over
    status: int = 0
    others: int = 0  # how many more targets it had


class Trouble(msgspec.Struct):
    time: int
    cause: str


class Facts(msgspec.Struct):
    """The latest that any daemon has said of a source."""

    accepted: int | None = None
    failing: bool = False
    error: Trouble | None = None


_decoder = msgspec.json.Decoder(Note)


def _cause(text: str) -> str:
    return mask(text)[:_CAUSE_CHARS]


class DeliveryLog:
    def __init__(self, store: "RedisStore") -> None:
        self._now, self._deliveries = store.now, store.deliveries
        self._batch = Batch(1)
        self._unsent: Batch | None = None
        self._refusals = Counter[tuple[str, int]]()
        self._bell = Bell()
        self._writing = asyncio.Lock()

    def took(
        self,
        source: str,
        event: Event,
        outcome: Outcome,
        stored: Mapping[Address, bool],
        reasons: Sequence[str] = (),
    ) -> None:
        """Note and count an event from a verified sender."""
        now = self._note(event, outcome, stored, reasons)
        self._batch.counts[window_number("hour", now), source, outcome] += 1
        self._batch.facts[source, "accepted"] = now

    def held_up(self, event: Event, outcome: Outcome, reasons: Sequence[str]) -> None:
        """Note why an event that is counted elsewhere has not reached an instance."""
        self._note(event, outcome, {}, reasons)

    def reached(self, event: Event, stored: Mapping[Address, bool]) -> None:
        """Note where an event went after its sender had been answered."""
        self._note(event, "stored", stored, ())

    def _note(
        self, event: Event, outcome: Outcome, stored: Mapping[Address, bool], reasons: Sequence[str]
    ) -> int:
        now = self._now()
        if len(self._batch.notes) < _MOST_NOTES:
            note = Note(
                event.id[:_ID_CHARS],
                now,
                event.source[:_NAME_CHARS],
                outcome,
                event.type[:_NAME_CHARS],
                [(*address, new) for address, new in islice(stored.items(), _MOST_ITEMS)],
                [_cause(reason) for reason in reasons[:_MOST_ITEMS]],
                others=max(0, len(stored) - _MOST_ITEMS),
            )
            self._batch.notes.append(encode(note))
        self._bell.ring()
        return now

    def refused(self, source: str, status: int, cause: str, id: str = "") -> None:
        """Note a refusal. The sender may be anyone, and the id is only what it claimed."""
        now = self._now()
        self._batch.counts[window_number("hour", now), source, "refused"] += 1
        self._refusals[source, status] += 1
        if self._refusals[source, status] <= _MOST_REFUSALS:
            note = Note(id[:_ID_CHARS], now, source, "refused", "", [], [_cause(cause)], status)
            self._batch.refusals[source].append(encode(note))
        self._bell.ring()

    def health(self, source: str, problem: str | None) -> None:
        """Note that a pull source has failed, or is well."""
        self._batch.facts[source, "failing"] = int(problem is not None)
        if problem is not None:
            self._batch.facts[source, "error"] = encode(Trouble(self._now(), _cause(problem)))
        self._bell.ring()

    async def keep_writing(self) -> None:
        try:
            while True:
                await self._bell.wait()
                await anyio.sleep(_GATHER_SECONDS)
                while not await self.write():
                    await anyio.sleep(_RETRY_SECONDS)
        finally:
            with anyio.move_on_after(_RETRY_SECONDS, shield=True):
                await self.write()

    async def write(self) -> bool:
        """Write all that has been noted, and say whether Redis took it."""
        async with self._writing:
            with suppress(StoreError):
                if self._unsent:  # it may have been stored, so it must go again as it was
                    await self._deliveries.write(self._unsent)
                self._unsent, self._batch = self._batch, Batch(self._batch.number + 1)
                self._refusals.clear()
                if self._unsent:
                    await self._deliveries.write(self._unsent)
                self._unsent = None
            return self._unsent is None

    async def wait_for_all(self) -> None:
        """Give every daemon that reaches Redis the time to write what it has noted so far."""
        await anyio.sleep(2 * _GATHER_SECONDS)
        await self.write()

    async def find(self, id: str, sources: Iterable[str]) -> list[Note]:
        """The notes with this id, oldest first."""
        await self.write()
        found = await self._deliveries.find(encode([id[:_ID_CHARS]])[:-1], sources)
        return sorted(map(_decoder.decode, found), key=lambda note: note.time)

    async def since(self) -> int | None:
        """The time of the oldest verified delivery that is still noted."""
        oldest = await self._deliveries.oldest()
        return None if oldest is None else _decoder.decode(oldest).time

    async def refusals(self, source: str, count: int) -> list[Note]:
        return list(map(_decoder.decode, await self._deliveries.refusals(source, count)))

    async def counts(self, hours: Sequence[int]) -> Counter[tuple[int, str, str]]:
        """By hour, source and outcome."""
        return await self._deliveries.counts(hours)

    async def facts(self) -> dict[str, Facts]:
        sources: dict[str, dict[str, object]] = {}
        for (source, name), value in (await self._deliveries.facts()).items():
            sources.setdefault(source, {})[name] = msgspec.json.decode(value)
        return msgspec.convert(sources, dict[str, Facts], strict=False)
