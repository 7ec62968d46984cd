"""`base.Audiences` in this process's memory."""

from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from textwrap import wrap

from .._core.instance import Address
from .base import LOOK_BACK_MS, Recipient

_TERM_LENGTH = 12


class MemoryAudiences:
    def __init__(self, instances: Collection[Address], now: Callable[[], int]) -> None:
        self.topics: dict[Address, Sequence[str]] = {}
        self._instances, self._now = instances, now
        self._arrived: dict[str, int] = {}
        self._recent: defaultdict[str, deque[tuple[int, bytes]]] = defaultdict(deque)
        self._queue: dict[str, bytes] = {}

    async def keep(self, agent: str, id: str, event: bytes) -> int:
        recent, now = self._recent[agent], self._now()
        if id not in self._arrived:
            recent.append((now, event))
            while recent[0][0] < now - LOOK_BACK_MS:
                recent.popleft()
        return self._arrived.setdefault(id, now)

    async def recent(self, agent: str, since: int) -> AsyncIterator[tuple[int, bytes]]:
        for each in [each for each in self._recent[agent] if each[0] >= since]:
            yield each

    async def subscribers(
        self, agent: str, terms: Sequence[str], enough: int | None = None
    ) -> list[Recipient]:
        return [
            Recipient(*address, id)
            for address, topics in self.topics.items()
            for run, id in (topic.split("/") for topic in topics)
            if address.agent == agent and set(wrap(run, _TERM_LENGTH)).issubset(terms)
        ]

    async def everyone(self, agent: str) -> list[Recipient]:
        return [Recipient(*address) for address in self._instances if address.agent == agent]

    async def enqueue(self, id: str, fanout: bytes) -> bool:
        self._queue[id] = fanout
        return True

    async def queued(self) -> AsyncIterator[tuple[str, bytes]]:
        for each in sorted(self._queue.items()):
            yield each

    async def dequeue(self, id: str) -> None:
        self._queue.pop(id, None)
