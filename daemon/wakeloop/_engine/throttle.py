"""How many calls one daemon makes to a model at once."""

from collections.abc import Hashable

import anyio

from .._core.errors import ModelError
from ..models import Model

_REFUSALS_IN_A_ROW = 3  # one may be about that request alone


class Throttle:
    """Callers queue in order. A provider that says 429 or 529 gets half as many calls, and if it
    keeps saying so, none until `closed_until`. Each answer wins one place back."""

    def __init__(self, cap: int) -> None:
        self.places = anyio.CapacityLimiter(cap)
        self.closed_until = 0
        self._cap = cap
        self._refusals = 0

    def answered(self) -> None:
        self._refusals = 0
        if self.places.total_tokens < self._cap:
            self.places.total_tokens += 1

    def failed(self, error: ModelError, retry_at: int) -> None:
        if error.kind in ("rate_limit", "overloaded"):
            self.places.total_tokens = max(1, int(self.places.total_tokens) // 2)
            self._refusals += 1
            if self._refusals >= _REFUSALS_IN_A_ROW:
                self.closed_until = max(self.closed_until, retry_at)


class Throttles:
    def __init__(self, default_cap: int) -> None:
        self._default_cap = default_cap
        self._by_model: dict[Hashable, Throttle] = {}

    def of(self, model: Model) -> Throttle:
        key = model if isinstance(model, Hashable) else id(model)
        if key not in self._by_model:
            self._by_model[key] = Throttle(model.max_concurrent or self._default_cap)
        return self._by_model[key]
