"""A commit as the keys and arguments of `lua/commit.lua`.

Every turn makes two. So the keys are kept from one to the next, and a part of the commit that has
nothing to say is left out.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from ..._core.instance import Address
from ..._core.usage import Usage
from ..base import HELD, HOURS_KEPT, WINDOW_MS, Lease, Write
from .keys import Keys
from .link import Argument


@lru_cache(2048)
def keys(k: Keys, address: Address, old_status: str, status: str) -> Sequence[str]:
    agent = address.agent
    return (
        *(k.guard(address), k.leases(agent), k.pending(address), k.inputs(address)),
        *(k.log(address), k.head(address), k.ext(address), k.snapshot(address)),
        *(k.names(address), k.aliases(agent), k.usage(agent)),
        *(k.instances(agent, index) for index in (None, old_status, status, HELD)),
        *(k.feed, k.feed_meter, k.feed_parts, k.dead),
    )


def arguments(lease: Lease, write: Write, feed_bytes: int) -> list[Argument]:
    unless = "input" if write.assumes_quiet else "pause" if write.starts_work else ""
    args: list[Argument] = [*lease.address, lease.token, write.id, write.seq, write.time]
    args += (write.status, write.records, write.input_id, unless, write.version, feed_bytes)

    def add(part: str, *values: Argument) -> None:
        args.extend((part, len(values), *values))

    if write.head:
        add("head", *_flat(write.head))
    if write.usage:
        add("usage", write.time // WINDOW_MS["hour"], HOURS_KEPT, *_amounts(write.usage))
    if write.ext:
        add("ext", *_flat({name: v for name, v in write.ext.items() if v is not None}))
        add("ext_removed", *(name for name, value in write.ext.items() if value is None))
    if write.aliases:
        add("aliases", *write.aliases)
    if write.holds is not None:
        add("holds" if write.holds else "holds_none")
    if write.snapshot:
        add("snapshot", write.snapshot, write.log_start)
    if write.dead_letters:
        add("dead_letters", *_flat(write.dead_letters))
    return args


def _flat(fields: Mapping[str, Argument]) -> list[Argument]:
    return [each for pair in fields.items() for each in pair]


def _amounts(usage: Usage) -> list[Argument]:
    amounts: list[Argument] = []
    for name in usage.__struct_fields__:
        if amount := getattr(usage, name):
            amounts += (name, amount)
    return amounts
