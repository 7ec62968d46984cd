"""A write as the arguments of `lua/commit.lua`."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import msgspec

from ..._core.instance import Address
from ..base import FRONT_LENGTH, HELD, HOURS_KEPT, WINDOW_MS, Lease, Write
from .accounts import DAYS_KEPT, as_amounts
from .keys import Keys
from .link import Argument
from .totals import MOST_GROUPS, OVERFLOW

pack = msgspec.msgpack.Encoder().encode


def of(
    k: Keys, lease: Lease, write: Write, feed_cap: int, has_archive: bool
) -> tuple[list[str], list[Argument]]:
    """The one key that says which slot it is for, and the arguments."""
    address, token = lease
    agent, guard, status = address.agent, k.guard(address), write.entries[-1].status
    values = (
        *(guard, k.leases(agent), k.pending(address), k.inputs(address), k.log(address)),
        *(k.head(address), k.instances(agent), k.instances(agent, status)),
        *(k.feed, k.feed_meter, k.feed_parts, *address, token, write.id, write.unless, feed_cap),
        *(FRONT_LENGTH, write.input_ids, _flat(write.head), _parts(k, address, write, has_archive)),
    )
    args: list[Argument] = [pack(values), write.snapshot]
    for entry in write.entries:
        args += entry
    return [guard], args


def _parts(k: Keys, address: Address, write: Write, has_archive: bool) -> dict[str, Any]:
    """What only some commits have. Each is its keys, and then its values."""
    agent, last, is_first = address.agent, write.entries[-1], write.entries[0].seq == 1
    parts: dict[str, Any] = {}
    if write.ext:
        values = {name: value.decode() for name, value in write.ext.items() if value is not None}
        parts["ext"] = k.ext(address), _flat(values), list(write.ext.keys() - values.keys())
        parts["indexed"] = k.indexed(agent)
    if write.old_status != last.status:
        parts["old_status"] = k.instances(agent, write.old_status)
    if is_first:
        parts["first"] = k.uncommitted(agent), k.sorted_keys(agent)
    if has_archive and (write.wakes or is_first):
        parts["wakes"], parts["indexed"] = k.awake, k.indexed(agent)
    if write.holds is not None:
        parts["holds" if write.holds else "holds_none"] = k.instances(agent, HELD)
    if write.aliases:
        parts["aliases"] = k.aliases(agent), k.names(address), write.aliases
    if write.topics is not None:
        parts["topics"] = k.subscribers(agent), " ".join(write.topics)
    if write.dead_letters:
        parts["dead_letters"] = (
            k.dead,
            _flat({n: v.decode() for n, v in write.dead_letters.items()}),
        )
    if write.version:
        parts["guard"] = ("version", write.version)
    if write.snapshot:
        parts["snapshot"] = k.snapshot(address), k.bases(address), write.log_start
        parts["guard"] = (*parts.get("guard", ()), "snapshot", str(last.seq))
    if write.usage:
        parts["usage"] = k.usage(agent), last.time // WINDOW_MS["hour"], HOURS_KEPT, write.usage
    if write.charges:
        charges = [(k.account(n), n, as_amounts(each)) for n, each in write.charges.items()]
        parts["charges"] = k.accounts, last.time // WINDOW_MS["hour"], DAYS_KEPT, charges
    if write.totals:
        parts["totals"] = k.totals(agent), write.totals, MOST_GROUPS, OVERFLOW
    if write.release:
        parts["release"] = k.due(agent), *map(optional, write.release)
    return parts


def optional(number: int | None) -> Argument:
    return "" if number is None else int(number)


def _flat(fields: Mapping[str, str]) -> list[str]:
    return [*chain(*fields.items())]
