"""Any state of an instance, quickly, for a person who moves about in a long history.

A state is the fold of all the commits before it. So the states that a fold passes are kept at
intervals, as checkpoints, and the next fold starts at the nearest. They share their messages.
"""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field

from .._config import MIB
from .._core import records as r
from .._core.instance import Address, Instance
from .._core.state import Relative
from .._store.journal import Journal, read_snapshot

INTERVAL = 500
_MOST_INSTANCES = 16
_MOST_BYTES = 64 * MIB  # of the logs and snapshots that the checkpoints were made from
_SPAWNED = f'"type":"{r.Spawned.__struct_config__.tag}"'.encode()


@dataclass
class _Viewed:
    incarnation: str
    checkpoints: dict[int, Instance] = field(default_factory=dict)
    latest: Instance | None = None  # the last one asked for, which a follower asks just beyond
    size: int = 0
    spawned: dict[int, list[r.Spawned]] = field(default_factory=dict)  # by commit
    searched: int = 0  # for those, up to this commit

    def nearest(self, seq: int) -> Instance | None:
        kept = (each for each in (*self.checkpoints.values(), self.latest) if each)
        return max((each for each in kept if each.seq <= seq), key=lambda i: i.seq, default=None)


class Viewer:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._viewed: OrderedDict[Address, _Viewed] = OrderedDict()

    async def state(self, address: Address, at: int | None = None) -> Instance | None:
        """Like `Journal.load`, which also answers whenever there is anything unusual."""
        journal = self._journal
        if at is not None or journal.cached(address) is None:
            if (origin := await journal.store.origin(address)) is None:
                self._viewed.pop(address, None)
                return None
            seq = origin.seq if at is None else min(at, origin.seq)
            if seq > INTERVAL:
                if found := await self._fold(address, self._of(address, origin.incarnation), seq):
                    return found
                self._viewed.pop(address, None)
        loaded = await journal.load(address, at)
        return loaded.instance if loaded else None

    def _of(self, address: Address, incarnation: str) -> _Viewed:
        viewed = self._viewed.pop(address, None)
        if viewed is None or viewed.incarnation != incarnation:
            viewed = _Viewed(incarnation)
        while self._viewed and (
            len(self._viewed) >= _MOST_INSTANCES
            or viewed.size + sum(each.size for each in self._viewed.values()) > _MOST_BYTES
        ):
            self._viewed.popitem(last=False)
        self._viewed[address] = viewed
        return viewed

    async def _fold(self, address: Address, viewed: _Viewed, seq: int) -> Instance | None:
        """None if the log was trimmed or deleted, or a failover has changed it."""
        store = self._journal.store
        instance = viewed.nearest(seq) or Instance(*address, viewed.incarnation)
        origin = await store.origin(address, (viewed.incarnation, instance.seq, instance.now))
        if origin is None or (instance.seq and not origin.is_known):
            return None
        if origin.snapshot and seq - instance.seq > INTERVAL:
            taken = read_snapshot(address, origin.snapshot)
            self._keep(viewed, taken, len(origin.snapshot))
            instance = taken if instance.seq < taken.seq <= seq else instance

        size = 0
        async for step in self._journal.replay(instance, seq):
            instance, size = step.after, size + step.size
            if instance.seq % INTERVAL == 0:
                self._keep(viewed, instance, size)
                size = 0
        origin = await store.origin(address)
        if instance.seq != seq or not origin or origin.incarnation != instance.incarnation:
            return None
        viewed.latest = instance
        return instance

    def _keep(self, viewed: _Viewed, instance: Instance, size: int) -> None:
        if instance.seq not in viewed.checkpoints and viewed.size + size <= _MOST_BYTES:
            viewed.checkpoints[instance.seq] = instance
            viewed.size += size

    async def children(self, i: Instance, call_ids: Collection[str]) -> dict[str, Relative]:
        """The sub-agents of these calls. A state forgets a child that has answered."""
        if not (call_ids and any(tool.agent for tool in (*i.definition.tools, *i.tools))):
            return {}
        viewed = self._of(i.address, i.incarnation)
        async for entry in self._journal.entries(i.address, viewed.searched, i.seq):
            if _SPAWNED in entry.records:
                records = r.decode(entry.records)
                viewed.spawned[entry.seq] = [x for x in records if isinstance(x, r.Spawned)]
            viewed.searched = max(viewed.searched, entry.seq)
        return {
            child.id: Relative(agent=child.agent, key=child.key)
            for seq, children in viewed.spawned.items()
            for child in children
            if seq <= i.seq and child.id in call_ids
        }
