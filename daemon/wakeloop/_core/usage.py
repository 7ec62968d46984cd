"""What model calls cost."""

from __future__ import annotations

import msgspec
from msgspec.structs import asdict, astuple

from .values import Frozen


class Usage(Frozen, kw_only=True):
    """Tokens, dollars and completed model calls. A sub-agent's tokens and dollars count too.

    `input_tokens` leaves out what was read from or written to the prompt cache. Tokens of a model
    with no known price add nothing to `usd`, and are counted again in `unpriced_tokens`.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    unpriced_tokens: int = 0
    usd: float = 0.0
    turns: int = 0

    @property
    def tokens(self) -> int:
        """Input, output and cache tokens together."""
        cached = self.cache_read_tokens + self.cache_write_tokens
        return self.input_tokens + self.output_tokens + cached

    def __add__(self, other: Usage) -> Usage:
        if self is NO_USAGE:
            return other
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            unpriced_tokens=self.unpriced_tokens + other.unpriced_tokens,
            usd=round(self.usd + other.usd, 10),
            turns=self.turns + other.turns,
        )

    def __sub__(self, other: Usage) -> Usage:
        pairs = zip(self.__struct_fields__, astuple(self), astuple(other), strict=True)
        return Usage(**{name: round(mine - theirs, 10) for name, mine, theirs in pairs})


NO_USAGE = Usage()
_KINDS = tuple(map(type, astuple(NO_USAGE)))
_LARGEST = 1e15  # Redis's scripts add them as floats


def checked(usage: Usage) -> Usage:
    """A model's report as the log can read it back. Raises ValueError if there is no such form."""
    if type(usage) is not Usage or tuple(map(type, astuple(usage))) != _KINDS:
        given = asdict(usage) if isinstance(usage, Usage) else usage
        try:
            usage = msgspec.convert(given, Usage, strict=False)
        except ValueError as error:
            raise ValueError(f"{usage!r} is not valid: {error}. Use 0 if unknown.") from None
    if not sum(map(abs, astuple(usage))) < _LARGEST:
        raise ValueError(f"{usage!r} has an amount that is not a number under {_LARGEST:g}.")
    return usage
