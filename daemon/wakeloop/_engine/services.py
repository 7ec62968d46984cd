"""What all the workers of an engine share."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

from .._agent.compiled import CompiledAgent
from .._core.errors import StoreError
from .._core.instance import Address
from .._store.base import Store
from .._store.journal import Journal
from .._store.redaction import Redactions
from .._tasks import Bell, backoff
from .capacity import Capacity
from .diagnostics import Observer
from .outbox import Courier
from .storage import Storages
from .throttle import Throttles

T = TypeVar("T")
log = logging.getLogger("wakeloop")

_QUIET_SECONDS = 10


class Watchers:
    """Those who wait for an instance to get as far as it can for now."""

    def __init__(self) -> None:
        self._bells: dict[Address | None, set[Bell]] = {}

    @contextmanager
    def watching(self, address: Address | None) -> Iterator[Bell]:
        """A bell for this instance, or with None for any."""
        self._bells.setdefault(address, set()).add(bell := Bell())
        try:
            yield bell
        finally:
            self._bells[address].discard(bell)
            if not self._bells[address]:
                del self._bells[address]

    def notify(self, address: Address) -> None:
        if self._bells:
            for bell in (*self._bells.get(address, ()), *self._bells.get(None, ())):
                bell.ring()


@dataclass
class Services:
    store: Store
    journal: Journal
    courier: Courier
    throttles: Throttles
    capacity: Capacity
    agents: dict[str, CompiledAgent] = field(default_factory=dict)
    redactions: Redactions = field(default_factory=Redactions)
    observer: Observer = field(default_factory=Observer)
    watchers: Watchers = field(default_factory=Watchers)
    isolation_lock: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(1))
    outlived: set[Address] = field(default_factory=set)  # leases that were lost without a crash
    closed: bool = False
    _warned_at: float = -_QUIET_SECONDS

    def __post_init__(self) -> None:
        self.storages = Storages(self.store, self.journal, self.agents, self.persist)

    async def persist(self, operation: Callable[..., Awaitable[T]], *args: object) -> T:
        """Retry until the store answers. A worker whose lease runs out meanwhile is cancelled."""
        attempt = 0
        while True:
            try:
                return await operation(*args)
            except StoreError as error:
                if self.closed:
                    raise
                self.report(error)
                await anyio.sleep(backoff(attempt, first=0.05, longest=1))
                attempt += 1

    def report(self, error: StoreError) -> None:
        if time.monotonic() - self._warned_at > _QUIET_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("%s Retrying.", error)
