"""A write as the keys and arguments of `lua/commit.lua`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain

from msgspec import to_builtins

from ..._core.instance import Address
from ..._core.values import encode
from ..base import FRONT_LENGTH, HELD, HOURS_KEPT, WINDOW_MS, Lease, Write
from .accounts import DAYS_KEPT, as_amounts
from .keys import Keys
from .link import Argument
from .totals import MOST_GROUPS, OVERFLOW


@lru_cache(2048)  # two statuses for each instance that is at work, and room to spare
def keys(k: Keys, address: Address, status: str) -> Sequence[str]:
    """Those that every commit needs."""
    agent = address.agent
    return (
        *(k.guard(address), k.leases(agent), k.pending(address), k.inputs(address)),
        *(k.log(address), k.head(address), k.instances(agent), k.instances(agent, status)),
        *(k.feed, k.feed_meter, k.feed_parts),
    )


def of(
    k: Keys, lease: Lease, write: Write, feed_cap: int, has_archive: bool
) -> tuple[list[str], list[Argument]]:
    address, last, head = lease.address, write.entries[-1], _flat(write.head)
    agent, names = address.agent, list(keys(k, address, last.status))
    args: list[Argument] = [*address, lease.token, write.id, write.unless, feed_cap]
    args += (FRONT_LENGTH, 4 * len(write.entries))
    for entry in write.entries:
        args += entry
    args += (len(write.input_ids), *write.input_ids, len(head), *head)

    def add(part: str, values: Sequence[Argument], *more_keys: str) -> None:
        args.extend((part, len(values), *values))
        names.extend(more_keys)

    if write.ext:
        add("ext", _flat({n: v for n, v in write.ext.items() if v is not None}), k.ext(address))
        add("ext_removed", [name for name, value in write.ext.items() if value is None])
    if write.old_status != last.status:
        add("old_status", (), k.instances(agent, write.old_status))
    if write.entries[0].seq == 1:
        add("first", (), k.uncommitted(agent), k.sorted_keys(agent))
    wakes = has_archive and (write.wakes or write.entries[0].seq == 1)
    if write.ext or wakes:
        names.append(k.indexed(agent))
    if write.holds is not None:
        add("holds" if write.holds else "holds_none", (), k.instances(agent, HELD))
    if write.aliases:
        add("aliases", write.aliases, k.aliases(agent), k.names(address))
    if write.topics is not None:
        add("topics", (" ".join(write.topics),), k.subscribers(agent))
    if write.dead_letters:
        add("dead_letters", _flat(write.dead_letters), k.dead)
    if write.snapshot:
        add("snapshot", (write.snapshot, write.log_start), k.snapshot(address))
        if write.log_start:
            names.append(k.bases(address))
    if wakes:
        add("wakes", (), k.awake)
    if write.snapshot or write.version:
        guard: dict[str, Argument] = {
            "snapshot": write.snapshot and last.seq,
            "version": write.version,
        }
        add("guard", _flat({name: value for name, value in guard.items() if value}))
    if write.usage and (amounts := _flat(to_builtins(write.usage))):
        add("usage", (last.time // WINDOW_MS["hour"], HOURS_KEPT, *amounts), k.usage(agent))
    if write.charges:
        amounts = _flat({account: as_amounts(each) for account, each in write.charges.items()})
        values = (last.time // WINDOW_MS["hour"], DAYS_KEPT, *amounts)
        add("charges", values, k.accounts, *map(k.account, write.charges))
    if write.totals:
        add("totals", (encode(write.totals), MOST_GROUPS, OVERFLOW), k.totals(agent))
    if write.release:
        add("release", [*map(optional, write.release)], k.due(agent))
    return names, args


def optional(number: int | None) -> Argument:
    return "" if number is None else int(number)


def _flat(fields: Mapping[str, Argument]) -> list[Argument]:
    return [*chain(*fields.items())]
