"""Keep leases alive: those on instances, and those on pull sources."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from .._core.errors import StoreError
from .base import LeaseLost

RENEWALS_PER_LEASE = 4


@dataclass(eq=False)
class Held:
    renew: Callable[[], Awaitable[object]]
    on_lost: Callable[[], object]
    expires: float  # on the monotonic clock


class LeaseKeeper:
    def __init__(self, seconds: float) -> None:
        self.interval = seconds / RENEWALS_PER_LEASE
        self._seconds = seconds
        self._held: set[Held] = set()
        self._first_expiry = math.inf

    def hold(
        self, renew: Callable[[], Awaitable[object]], on_lost: Callable[[], object], since: float
    ) -> Held:
        """Renew a lease that was asked for at `since`, until it is dropped or lost."""
        self._held.add(held := Held(renew, on_lost, since + self._seconds))
        self._first_expiry = min(self._first_expiry, held.expires)
        return held

    def drop(self, held: Held) -> None:
        self._held.discard(held)

    @property
    def is_late(self) -> bool:
        """Whether a lease may have run out, as after a stall, and has yet to be renewed."""
        return bool(self._held) and time.monotonic() > self._first_expiry

    async def run(self) -> None:
        while True:
            await anyio.sleep(self.interval)
            await self._renew_all()

    async def _renew_all(self) -> None:
        async with anyio.create_task_group() as tasks:
            for held in self._held:
                tasks.start_soon(self._renew, held)
        self._first_expiry = min((held.expires for held in self._held), default=math.inf)

    async def _renew(self, held: Held) -> None:
        asked_at = time.monotonic()
        try:
            with anyio.fail_after(self.interval):
                await held.renew()
            held.expires = asked_at + self._seconds
            return
        except (StoreError, TimeoutError):
            if held.expires > time.monotonic() + self.interval:
                return  # there is time for another try
        except LeaseLost:
            pass
        if held in self._held:
            self.drop(held)
            held.on_lost()
