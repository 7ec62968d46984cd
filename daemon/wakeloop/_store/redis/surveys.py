"""Reads that span an agent's shards: a page of its instances, and its usage hour by hour."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import msgspec

from ..._core.usage import NO_USAGE, Usage
from ..base import HOURS_KEPT
from .link import Link

Position = tuple[int, str]

STRETCH = 2000  # keys that one script looks through, while Redis does nothing else


async def newest(
    link: Link, indexes: Sequence[str], before: Position | None, count: int, containing: str
) -> list[Position]:
    text = containing.encode().lower()  # as Lua does it: ASCII only
    stretch = STRETCH if text else count

    async def search(index: str) -> list[Position]:
        found: dict[str, int] = {}
        reached: Sequence[int | str | bytes] | None = before or ("", "")
        while reached and len(found) < count:
            args = [*reached, count, stretch, text]
            _, _, matches, reached = await link.script("page", [index], args)
            for time, key in matches:
                if before is None or (time, key.decode()) < before:
                    found.setdefault(key.decode(), time)
        return [(time, key) for key, time in found.items()]

    return sorted(chain(*await asyncio.gather(*map(search, indexes))), reverse=True)[:count]


def by_hour(shards: Iterable[Mapping[bytes, bytes]], this_hour: int) -> dict[int, Usage]:
    """The sums in an agent's `Keys.usage` hashes."""
    hours: dict[int, Usage] = {}
    for fields in shards:
        past = [msgspec.json.decode(v) for name, v in fields.items() if name.startswith(b"past:")]
        latest = {
            name.decode().removeprefix("hour:"): value
            for name, value in fields.items()
            if name.startswith(b"hour")
        }
        for sums in (*past, latest):
            if (hour := int(sums.pop("hour", 0))) > this_hour - HOURS_KEPT:
                amounts = {name: float(amount) for name, amount in sums.items()}
                usage = msgspec.convert(amounts, Usage, strict=False)
                hours[hour] = hours.get(hour, NO_USAGE) + usage
    return hours
