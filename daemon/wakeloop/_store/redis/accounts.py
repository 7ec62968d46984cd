"""What each account has used. `lua/commit.lua` adds to it on the shard of the instance that did."""

import asyncio
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import cast

import msgspec

from ..._core.usage import NO_USAGE, Usage
from ..base import Window, window_number
from .feed import as_texts
from .link import Argument
from .namespace import Namespace

DAYS_KEPT = 400

Period = tuple[Window, int]  # which hour or day since the epoch. A lifetime has the number 0


def _period(field: str) -> Period:
    window, _, number = field.partition(":")
    return cast(Window, window), int(number)


def as_amounts(usage: Usage) -> str:
    """A stored format: the fields of `Usage` in order, with spaces between."""
    return " ".join(repr(getattr(usage, name)) for name in Usage.__struct_fields__)


def _total(amounts: Iterable[str]) -> Usage:
    total = NO_USAGE
    for each in amounts:
        named = zip(Usage.__struct_fields__, each.split(), strict=False)
        total += msgspec.convert(dict(named), Usage, strict=False)
    return total


class Accounts:
    def __init__(self, space: Namespace) -> None:
        self._shards, self._link, self._call = space.shards, space.link, space.link.call

    async def usage(self, account: str, window: Window, now: int) -> Usage:
        period = f"{window}:{window_number(window, now)}"
        reads = (self._call("HGET", k.account(account), period) for k in self._shards)
        return _total(each.decode() for each in await asyncio.gather(*reads) if each)

    async def periods(self, account: str) -> Mapping[Period, Usage]:
        """Its lifetime, each of its last `DAYS_KEPT` days, and its last hour."""
        reads = (self._call("HGETALL", k.account(account)) for k in self._shards)
        shards = [as_texts(each) for each in await asyncio.gather(*reads)]
        return {
            _period(field): _total(shard[field] for shard in shards if field in shard)
            for field in sorted({*chain(*shards)}, key=_period)
        }

    async def names(self, prefix: str, after: str, count: int) -> list[str]:
        """In lexical order."""
        start = f"({after}" if after >= prefix else f"[{prefix}"
        bounds: list[Argument] = [start, b"(" + prefix.encode() + b"\xff", "LIMIT", 0, count]
        pages = (self._call("ZRANGEBYLEX", k.accounts, *bounds) for k in self._shards)
        return sorted({name.decode() for name in chain(*await asyncio.gather(*pages))})[:count]

    async def restore(self, account: str, period: Period, usage: Usage) -> None:
        first, field = self._shards[0], ":".join(map(str, period))
        await asyncio.gather(
            self._call("ZADD", first.accounts, 0, account),
            self._call("HSET", first.account(account), field, as_amounts(usage)),
        )

    async def delete(self, account: str) -> bool:
        """Says whether there was anything to delete."""
        deletions = (
            self._link.script("delete_account", [k.accounts, k.account(account)], [account])
            for k in self._shards
        )
        return any(outcome == b"ok" for outcome, _ in await asyncio.gather(*deletions))
