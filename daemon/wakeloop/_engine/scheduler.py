"""Lease the instances that are due, and give each a worker."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import anyio

from .._agent.compiled import CompiledAgent
from .._config import Limits, env
from .._core import records as r
from .._core.errors import StoreError
from .._core.instance import Address, Instance
from .._store.base import Claim, Store
from .._store.journal import Journal
from .._store.leases import LeaseKeeper
from .._store.mailbox import Mailbox
from .._store.names import Names
from .._tasks import Background, Bell, Supervisor
from .capacity import Capacity, Party
from .diagnostics import log_commit, watch_for_stalls
from .outbox import NOTIFY_SECRET, Courier, new_signing_secret
from .rechecking import keep_rechecking
from .retention import Retention
from .services import Services
from .throttle import Throttles
from .worker import Worker

S = TypeVar("S", bound=Store)
log = logging.getLogger("wakeloop")

DEFAULT_LEASE_SECONDS = 10.0
POLL_SECONDS = 1.0  # hints can be lost, and other daemons' leases and timers send none


@dataclass
class _Slot:
    worker: Worker
    task: Background
    commits: int | None = None  # the worker's, at the last poll


class Engine(Generic[S]):
    """`only` confines it to one instance and its sub-agents."""

    def __init__(
        self,
        store: S,
        agents: Sequence[CompiledAgent],
        limits: Limits,
        lease_seconds: float = DEFAULT_LEASE_SECONDS,
        only: Address | None = None,
        signing_secret: str | None = None,
    ) -> None:
        self.store, self.limits, self.lease_seconds = store, limits, lease_seconds
        self.journal = Journal(store)
        self.mailbox = Mailbox(store, limits)
        self.names = self.mailbox.names = Names()
        secret = signing_secret or env(NOTIFY_SECRET, None) or new_signing_secret()
        self.courier = Courier(self.mailbox, secret, partial(self.names.locate, store))
        self.capacity = Capacity(limits.active_instances)
        throttles = Throttles(limits.model_calls)
        self.services = Services(store, self.journal, self.courier, throttles, self.capacity)
        self.services.redactions = self.mailbox.redactions
        self.agents = self.services.agents  # under their former names too
        self.watching = self.services.watchers.watching
        self.retention = Retention(self.services, self.mailbox)
        self.supervisor = Supervisor()
        self._leases = LeaseKeeper(lease_seconds)
        self._only = only and {only}
        self._slots: dict[Address, _Slot] = {}
        self._due: dict[str, int | None] = {}
        self._hinted: set[Address] = set()  # since the claim that is under way was sent
        self._bell = Bell()
        self._app_loaded = Bell()
        self.replace_agents(agents)

    async def run(self) -> None:
        """Work until cancelled."""
        tasks: dict[str, Callable[[], Awaitable[None]]] = {
            "scheduling": self._keep_dispatching,
            "hints": partial(self.store.hints, self.hint),
            "lease renewal": self._leases.run,
            "crash counts": self._keep_clearing_crash_counts,
            "stall detection": watch_for_stalls,
            "tidying the disk": self.services.storages.keep_tidy,
        }
        if not self._only:
            tasks["retention"] = self.retention.run
            tasks["rechecking gates"] = partial(keep_rechecking, self.services, self._app_loaded)
        try:
            await self.supervisor.run(tasks)
        finally:
            await self.close()

    async def drain(self) -> None:
        """Start nothing new, and wait until what is in flight has been committed."""
        self.capacity.draining = True
        self.hint(None)
        with self.watching(None) as bell:
            while self._slots:
                await bell.wait()

    async def close(self) -> None:
        self.services.closed = True
        await Background.stop_all([slot.task for slot in self._slots.values()])
        await self.services.storages.close()

    @property
    def workers(self) -> list[Worker]:
        return [slot.worker for slot in self._slots.values()]

    @property
    def next_due(self) -> int | None:
        return min((due for due in self._due.values() if due is not None), default=None)

    def hint(self, address: Address | None) -> None:
        """An input was stored for this instance, or perhaps for any."""
        if address is None:
            self.poll()
            self._bell.ring()
            for worker in self.workers:
                worker.queue.hint()
        elif slot := self._slots.get(address):
            slot.worker.queue.hint()
        elif address.agent in self.agents:
            self._hinted.add(address)
            self._expect(address.agent, 0)

    def replace_agents(self, agents: Sequence[CompiledAgent]) -> None:
        """Run these from now on. An agent that is gone is not claimed again."""
        self.agents.clear()
        self.agents.update({name: each for each in agents for name in each.names})
        self.names.replace(each.names for each in agents)
        self.mailbox.max_instances = {n: c.agent.max_instances for n, c in self.agents.items()}
        self._app_loaded.ring()
        self.mailbox.redactions.by_agent = {
            name: each.agent.redact for name, each in self.agents.items() if each.agent.redact
        }
        self.hint(None)

    def adopt(self, i: Instance) -> None:
        """Let a confined engine run this instance's sub-agents."""
        if self._only:
            self._only.update(Address(child.agent, child.key) for child in i.children.values())

    def poll(self) -> None:
        """Have the next `dispatch` ask the store about every agent."""
        self._due = dict.fromkeys(self.agents, 0)

    def _expect(self, agent: str, due: int | None) -> None:
        if due is not None and agent in self.agents:
            known = self._due[agent]
            self._due[agent] = due if known is None else min(due, known)
            self._bell.ring()

    async def _keep_dispatching(self) -> None:
        poll_at = 0.0
        while True:
            if time.monotonic() >= poll_at:
                poll_at = time.monotonic() + POLL_SECONDS
                self._review_capacity()
                self.poll()
            wait = poll_at - time.monotonic()
            try:
                if await self.dispatch() and (due := self.next_due) is not None:
                    wait = min(wait, (due - self.store.now()) / 1000)
            except StoreError as error:
                self.services.report(error)
            await self._bell.wait(wait)

    def _review_capacity(self) -> None:
        waiting = [
            slot.worker for slot in self._slots.values() if slot.commits == slot.worker.commits
        ]
        self.capacity.review(len(self._slots), (worker.waits_for for worker in waiting))
        for slot in self._slots.values():
            slot.commits = slot.worker.commits

    async def dispatch(self) -> bool:
        """Claim what is due, and say whether there is room for more."""
        self._hinted.clear()
        # After a stall our own leases look expired; renewing them spares the work in flight.
        if self.capacity.draining or self.services.closed or self._leases.is_late:
            return False
        crowded = False
        for agent, due in sorted(self._due.items(), key=lambda item: item[1] or 0):
            if due is None or due > self.store.now() or agent not in self.agents:
                continue
            self._due[agent] = None
            if self.agents[agent].is_connecting:
                continue
            if Party("the hooks of", agent) in self.capacity.full:
                continue
            keys = [a.key for a in self._only if a.agent == agent] if self._only else [""]
            for key in keys:
                crowded |= await self._claim(agent, key)
        self.capacity.crowded = crowded
        return not crowded

    async def _claim(self, agent: str, key: str) -> bool:
        """Says whether instances that are due had to be left for want of room."""
        room, asked_at = max(0, self.capacity.room - len(self._slots)), time.monotonic()
        compiled, lease_ms = self.agents[agent], int(self.lease_seconds * 1000)
        claims = await self.store.claim(agent, room, lease_ms, key, compiled.version)
        for claim in claims.taken:
            self._start(claim, compiled, asked_at)
        if claims.next_due is None or agent not in self.agents:
            return False
        known = self._due[agent]  # a hint may have come meanwhile
        self._due[agent] = claims.next_due if known is None else min(known, claims.next_due)
        return len(claims.taken) == room and claims.next_due <= self.store.now()

    def _start(self, claim: Claim, compiled: CompiledAgent, asked_at: float) -> None:
        address, previous = claim.lease.address, self._slots.get(claim.lease.address)
        worker = Worker(self.services, compiled, claim, self._committed)
        worker.queue.stale = bool(previous) or address in self._hinted
        task = Background(partial(self._run_worker, worker, previous, asked_at))
        self._slots[address] = _Slot(worker, task)

    async def _run_worker(self, worker: Worker, previous: _Slot | None, asked_at: float) -> None:
        address, due = worker.lease.address, None
        held = self._leases.hold(
            partial(self._renew, worker), partial(self._lost, worker), asked_at
        )
        try:
            if previous:  # it may still be storing a result, which this worker must find
                await previous.task.stop()
            due = await worker.run()
        except Exception:
            if not self.services.closed:
                log.exception("%s: its worker crashed; it is retried when its lease ends.", address)
        finally:
            self._leases.drop(held)
            if (slot := self._slots.get(address)) and slot.worker is worker:
                del self._slots[address]
            self._expect(address.agent, due)
            if self.capacity.crowded:
                self._bell.ring()
            self.services.watchers.notify(address)

    async def _renew(self, worker: Worker) -> None:
        await self.store.renew(worker.lease, int(self.lease_seconds * 1000))
        worker.queue.hint()  # in case a real one was lost

    def _lost(self, worker: Worker) -> None:
        address = worker.lease.address
        if (slot := self._slots.get(address)) and slot.worker is worker:
            slot.task.cancel()
            self.services.outlived.add(address)

    async def _keep_clearing_crash_counts(self) -> None:
        """Whoever took over a lease that this daemon lost has counted that as a crash."""
        outlived = self.services.outlived
        while True:
            await anyio.sleep(self._leases.interval)
            with suppress(StoreError):
                for address in list(outlived):
                    await self.store.note_retries(address, 0)
                    outlived.discard(address)

    def _committed(self, compiled: CompiledAgent, i: Instance, commit: r.Commit) -> None:
        if i.children:
            self.adopt(i)
        self.services.observer.committed(i, commit)
        if i.status != "running":
            self.services.watchers.notify(i.address)
            if i.checkpoints:
                self.services.storages.rested(i)
        log_commit(compiled, i, commit)
