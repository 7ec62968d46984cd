"""A worker that is given its inputs one at a time, and starts no model call, tool or send."""

from collections.abc import Callable, Sequence

from .._core import records as r
from .._core.instance import Instance
from .._store.base import Claim, Lease, Pending
from .._store.journal import Loaded
from .jobs import Jobs
from .queue import InputQueue
from .services import Services
from .worker import OnCommit, Worker


class _GivenInputs(InputQueue):
    given: list[r.Record] | None = None
    may_act = True

    def take(
        self, i: Instance, now: int, yielding: bool, orphan: Callable[[Instance], r.Record | None]
    ) -> tuple[Pending | None, list[r.Record]]:
        records, self.given = self.given or [], None
        return None, records

    async def lets_act(self, i: Instance, current: Pending | None) -> bool:
        return self.may_act


class _NoJobs(Jobs):
    def follow(self, i: Instance, records: Sequence[r.Record]) -> None:
        pass

    def send(self, sender: Instance, send: r.Outgoing) -> None:
        pass


class SteppedWorker(Worker):
    """Its caller does what a commit has begun, or pretends to, and gives it the outcome."""

    queue: _GivenInputs

    def __init__(self, services: Services, i: Instance, on_commit: OnCommit) -> None:
        compiled = services.agents[i.agent]
        claim = Claim(Lease(i.address, ""), i.incarnation, i.seq, "", [])
        super().__init__(services, compiled, claim, on_commit)
        self.queue = _GivenInputs(services, claim, compiled.limits)
        self._jobs = _NoJobs(services, compiled, self.queue, self._guard)
        self._loaded, self._instance = Loaded(i), i

    async def apply(self, records: Sequence[r.Record], may_act: bool = True) -> None:
        """Commit an input. With no records, begin the action that is due."""
        self.queue.given, self.queue.may_act = list(records), may_act
        while self.queue.given is not None:  # a migration's commit may come first
            await self._step()
