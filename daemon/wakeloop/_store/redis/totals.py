"""Read the sums that `Patch(totals=)` keeps for an agent. `lua/commit.lua` writes them."""

from collections.abc import Iterable

import msgspec

from .feed import as_dict
from .link import Argument
from .namespace import Namespace

MOST_GROUPS = 100_000  # of an agent, on each shard
OVERFLOW = "(other)"  # the group that takes what would be a group too many
_PAGE = 500


class Total(msgspec.Struct):
    """A group's sums, and when one of them last changed."""

    updated: int
    sums: dict[str, float]

    def add(self, other: "Total") -> None:
        self.updated = max(self.updated, other.updated)
        for name, amount in other.sums.items():
            self.sums[name] = self.sums.get(name, 0) + amount


async def read_totals(space: Namespace, agents: Iterable[str]) -> dict[str, Total]:
    """By group, summed over the shards and over these names of one agent."""
    totals: dict[str, Total] = {}
    decode = msgspec.json.Decoder(Total).decode
    for key in [k.totals(agent) for agent in agents for k in space.shards]:
        stored: dict[bytes, bytes] = {}  # a scan may give a field twice
        cursor: Argument = 0
        while cursor != b"0":
            cursor, flat = await space.link.call("HSCAN", key, cursor, "COUNT", _PAGE)
            stored |= as_dict(flat)
        for group, total in stored.items():
            totals.setdefault(group.decode(), Total(0, {})).add(decode(total))
    return totals
