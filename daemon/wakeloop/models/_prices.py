"""Tokens into dollars."""

import msgspec
from msgspec.structs import replace

from .._core.usage import Usage


class Price(msgspec.Struct, frozen=True, kw_only=True):
    """Dollars for a million tokens. Cache reads and writes cost as input unless given."""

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


def at_price(usage: Usage, price: Price) -> Usage:
    return replace(usage, usd=price.of(usage))


def at_list_price(usage: Usage, model: str, provider: str | None) -> Usage:
    """The usage with the published price. An unknown price is not zero: it is marked unpriced."""
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.tokens - usage.output_tokens,  # its input includes the cache's tokens
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        price = genai_prices.calc_price(counts, model, provider_id=provider)
    except LookupError:
        return replace(usage, unpriced_tokens=usage.tokens)
    return replace(usage, usd=float(price.total_price))
