"""Tokens into dollars."""

import time
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from .._core.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


class Price(msgspec.Struct, frozen=True, kw_only=True):
    """Dollars for a million tokens. Cache reads and writes cost as input unless given.

    A write to Claude's one-hour cache costs twice the input.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def of(self, usage: Usage) -> float:
        """What these tokens cost."""
        reading = self.input if self.cache_read is None else self.cache_read
        writing = self.input if self.cache_write is None else self.cache_write
        millionths = (
            usage.input_tokens * self.input
            + usage.output_tokens * self.output
            + usage.cache_read_tokens * reading
            + usage.cache_write_tokens * writing
        )
        return round(millionths / 1e6, 10)


FREE = Price(input=0, output=0)


class Extras(NamedTuple):
    """What costs more than `Usage` shows. The names are those of genai-prices."""

    cache_write_1h_tokens: int = 0  # among the usage's `cache_write_tokens`
    web_searches: int = 0


NO_EXTRAS = Extras()


def at_price(usage: Usage, price: Price, extras: Extras = NO_EXTRAS) -> Usage:
    if not (for_an_hour := extras.cache_write_1h_tokens):
        return replace(usage, usd=price.of(usage))
    as_input = Usage(input_tokens=2 * for_an_hour, cache_write_tokens=-for_an_hour)
    return replace(usage, usd=price.of(usage + as_input))


def at_list_price(
    usage: Usage, model: str, provider: str | None, extras: Extras = NO_EXTRAS
) -> Usage:
    """The usage with the published price. An unknown price is not zero: it is marked unpriced."""
    if not any(extras) and (flat := _flat_price(model, provider, minute=int(time.time() // 60))):
        return at_price(usage, flat)
    if listed := _look_up(usage, model, provider, extras):
        return replace(usage, usd=float(listed.total_price))
    return replace(usage, unpriced_tokens=usage.tokens)


@lru_cache(maxsize=256)
def _flat_price(model: str, provider: str | None, minute: int) -> Price | None:
    """The list price, unless it has tiers or a fee. Some change with the date or the hour.

    It is remembered since a look-up is slow, and a call needs one each time that its usage grows.
    """
    listed = _look_up(Usage(), model, provider)
    if not listed or listed.total_price:
        return None
    names = ("input", "output", "cache_read", "cache_write")
    rates = {name: getattr(listed.model_price, f"{name}_mtok", None) for name in names}
    given = {name: float(rate) for name, rate in rates.items() if isinstance(rate, Decimal)}
    has_tiers = any(rate is not None and name not in given for name, rate in rates.items())
    return None if has_tiers else Price(**{"input": 0, "output": 0} | given)


def _look_up(
    usage: Usage, model: str, provider: str | None, extras: Extras = NO_EXTRAS
) -> "PriceCalculation | None":
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.tokens - usage.output_tokens,  # its input includes the cache's tokens
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        **{name: count for name, count in extras._asdict().items() if count},
    )
    try:
        return genai_prices.calc_price(counts, model, provider_id=provider)
    except LookupError:
        return None
