"""Walk an instance's log with the state before and after each commit."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from .._core import records as r
from .._core import snapshot
from .._core.fold import fold
from .._core.instance import Address, Instance
from .._store.journal import Journal


class Step(NamedTuple):
    before: Instance
    commit: r.Commit
    after: Instance


async def steps(journal: Journal, address: Address, last: int | None = None) -> AsyncIterator[Step]:
    """From the first commit, or for a capped log from the first after its snapshot."""
    origin = await journal.store.origin(address, ("", 0, 0))
    if origin is None:
        return
    instance = Instance(*address, origin.incarnation)
    oldest = await journal.store.log(address, 0, 1)
    if oldest and oldest[0].seq > 1:
        instance = snapshot.load(origin.snapshot)
    async for entry in journal.entries(address, instance.seq, min(last or origin.seq, origin.seq)):
        if entry.seq != instance.seq + 1:
            return  # it was trimmed or deleted meanwhile
        commit = r.Commit(entry.seq, entry.time, r.decode(entry.records))
        yield (step := Step(instance, commit, fold(instance, commit)))
        instance = step.after
