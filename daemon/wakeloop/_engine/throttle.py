"""How many calls one daemon makes to a model at once."""

import asyncio
from collections import deque
from collections.abc import Hashable

from .._core.errors import ModelError
from ..models import Model

_REFUSALS_IN_A_ROW = 3  # one may be about that request alone


class Throttle:
    """`async with` holds a place, and callers queue for one in order.

    A provider that says 429 or 529 gets half as many places, and if it keeps saying so, no calls
    until `closed_until`. Each answer wins one place back.
    """

    def __init__(self, cap: int) -> None:
        self.closed_until = 0
        self._cap = self._places = cap
        self._taken = self._refusals = 0
        self._queue: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> None:
        if self._taken < self._places:  # unlike a library's limiter, this costs no pass of the loop
            self._taken += 1
            return
        self._queue.append(place := asyncio.get_running_loop().create_future())
        try:
            await place
        except asyncio.CancelledError:
            if not place.cancelled():  # it was given a place, too late
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._taken -= 1
        self._admit()

    def _admit(self) -> None:
        while self._queue and self._taken < self._places:
            if not (place := self._queue.popleft()).cancelled():
                self._taken += 1
                place.set_result(None)

    def answered(self) -> None:
        self._refusals = 0
        if self._places < self._cap:
            self._places += 1
            self._admit()

    def failed(self, error: ModelError, retry_at: int) -> None:
        if error.kind in ("rate_limit", "overloaded"):
            self._places = max(1, self._places // 2)
            self._refusals += 1
            if self._refusals >= _REFUSALS_IN_A_ROW:
                self.closed_until = max(self.closed_until, retry_at)


class Throttles:
    def __init__(self, default_cap: int) -> None:
        self._default_cap = default_cap
        self._by_model: dict[Hashable, Throttle] = {}

    def of(self, model: Model) -> Throttle:
        key = id(model) if model.__hash__ is None else model
        if (throttle := self._by_model.get(key)) is None:
            throttle = self._by_model[key] = Throttle(model.max_concurrent or self._default_cap)
        return throttle
