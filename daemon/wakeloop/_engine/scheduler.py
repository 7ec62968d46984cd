"""Lease the instances that are due, give each a worker, and keep their leases alive."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import anyio

from .._agent.compiled import CompiledAgent
from .._config import Limits, env
from .._core import records as r
from .._core.errors import StoreError
from .._core.instance import Address, Instance
from .._store.base import Lease, Store
from .._store.journal import Journal
from .._store.mailbox import Mailbox
from .._tasks import Background, Bell, backoff
from .diagnostics import Observer, watch_for_stalls
from .outbox import NOTIFY_SECRET, Courier, new_signing_secret
from .removal import keep_sweeping
from .throttle import Throttles
from .turnstile import Turnstile
from .worker import Worker

T = TypeVar("T")
log = logging.getLogger("wakeloop")

DEFAULT_LEASE_SECONDS = 10.0
POLL_SECONDS = 1.0  # hints can be lost, and other daemons' leases and timers send none
_RENEWALS_PER_LEASE = 4
_QUIET_SECONDS = 10


@dataclass
class _Slot:
    worker: Worker
    task: Background
    expires: float  # on the monotonic clock


class Engine:
    """`only` confines it to one instance and its sub-agents."""

    def __init__(
        self,
        store: Store,
        compiled_agents: Sequence[CompiledAgent],
        limits: Limits,
        lease_seconds: float = DEFAULT_LEASE_SECONDS,
        only: Address | None = None,
        signing_secret: str | None = None,
    ) -> None:
        self.store = store
        self.limits = limits
        self.journal = Journal(store)
        self.mailbox = Mailbox(store, limits)
        secret = signing_secret or env(NOTIFY_SECRET, None) or new_signing_secret()
        self.courier = Courier(self.mailbox, secret)
        self.throttles = Throttles(limits.model_calls)
        self.turnstile = Turnstile()
        self.observer = Observer()
        self.dock = anyio.Semaphore(1)  # see `trial`
        self.outlived: set[Address] = set()  # leases that this daemon lost without dying
        self._take(compiled_agents)
        self.lease_seconds = lease_seconds
        self.crowded = self.draining = self.closed = False
        self._lease_ms = int(lease_seconds * 1000)
        self._only = only and {only}
        self._slots: dict[Address, _Slot] = {}
        self._due: dict[str, int | None] = dict.fromkeys(self.agents, 0)
        self._bell = Bell()
        self._watchers: dict[Address | None, set[Bell]] = {}
        self._complained_at = -float(_QUIET_SECONDS)

    async def run(self) -> None:
        """Work until cancelled."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.store.hints, self.hint)
                tasks.start_soon(self._keep_leases)
                tasks.start_soon(watch_for_stalls)
                if not self._only:
                    tasks.start_soon(keep_sweeping, self)
                await self._keep_dispatching()
        finally:
            await self.close()

    async def drain(self) -> None:
        """Start nothing new, and wait until what is in flight has been committed."""
        self.draining = True
        self.hint(None)
        with self.watching(None) as bell:
            while self._slots:
                await bell.wait()

    async def close(self) -> None:
        self.closed = True
        slots = list(self._slots.values())
        for slot in slots:
            slot.task.cancel()
        for slot in slots:
            await slot.task.stop()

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
                worker.hint()
        elif slot := self._slots.get(address):
            slot.worker.hint()
        elif address.agent in self.agents:
            self._expect(address.agent, 0)

    def replace_agents(self, compiled_agents: Sequence[CompiledAgent]) -> None:
        """Run these from now on. An agent that is gone is not claimed again."""
        self._take(compiled_agents)
        self.hint(None)

    def _take(self, compiled_agents: Sequence[CompiledAgent]) -> None:
        self.agents = {compiled.agent.name: compiled for compiled in compiled_agents}
        self.mailbox.max_instances = {
            compiled.agent.name: compiled.agent.max_instances for compiled in compiled_agents
        }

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
                self.poll()
            wait = poll_at - time.monotonic()
            try:
                if await self.dispatch() and (due := self.next_due) is not None:
                    wait = min(wait, (due - self.store.now()) / 1000)
            except StoreError as error:
                self.trouble(error)
            await self._bell.wait(wait)

    async def dispatch(self) -> bool:
        """Claim what is due, and say whether there is room for more."""
        if self.draining or self.closed:
            return False
        # After a stall our own leases look expired; renewing them spares the work in flight.
        if any(slot.expires < time.monotonic() for slot in self._slots.values()):
            return False
        crowded = False
        for agent, due in sorted(self._due.items(), key=lambda item: item[1] or 0):
            if due is None or due > self.store.now() or agent not in self.agents:
                continue
            self._due[agent] = None
            keys = [a.key for a in self._only if a.agent == agent] if self._only else [""]
            for key in keys:
                crowded |= await self._claim(agent, key)
        self.crowded = crowded
        return not crowded

    async def _claim(self, agent: str, key: str) -> bool:
        """Says whether instances that are due had to be left for want of room."""
        room, asked_at = max(0, self.limits.active_instances - len(self._slots)), time.monotonic()
        compiled = self.agents[agent]
        claims = await self.store.claim(agent, room, self._lease_ms, key, compiled.version)
        for lease in claims.leases:
            self._start(lease, compiled, asked_at)
        if claims.next_due is None or agent not in self.agents:
            return False
        known = self._due[agent]  # a hint may have come meanwhile
        self._due[agent] = claims.next_due if known is None else min(known, claims.next_due)
        return len(claims.leases) == room and claims.next_due <= self.store.now()

    def adopt(self, i: Instance) -> None:
        """Let a confined engine run this instance's sub-agents."""
        if self._only:
            self._only.update(Address(child.agent, child.key) for child in i.children.values())

    def _start(self, lease: Lease, compiled: CompiledAgent, asked_at: float) -> None:
        worker = Worker(self, compiled, lease)
        task = Background(partial(self._employ, worker, self._slots.get(lease.address)))
        self._slots[lease.address] = _Slot(worker, task, asked_at + self.lease_seconds)

    async def _employ(self, worker: Worker, previous: _Slot | None) -> None:
        address, due = worker.lease.address, None
        try:
            if previous:  # it may still be storing a result, which this worker must find
                await previous.task.stop()
            due = await worker.run()
        except Exception:
            if not self.closed:
                log.exception("%s: its worker crashed; it is retried when its lease ends.", address)
        finally:
            if (slot := self._slots.get(address)) and slot.worker is worker:
                del self._slots[address]
            self._expect(address.agent, due)
            if self.crowded:
                self._bell.ring()
            self.notify(address)

    async def _keep_leases(self) -> None:
        interval = self.lease_seconds / _RENEWALS_PER_LEASE
        while True:
            await anyio.sleep(interval)
            async with anyio.create_task_group() as tasks:
                for slot in list(self._slots.values()):
                    tasks.start_soon(self._renew, slot, interval)
                with anyio.move_on_after(interval), suppress(StoreError):
                    await self._clear_the_outlived()

    async def _renew(self, slot: _Slot, seconds: float) -> None:
        asked_at, held = time.monotonic(), None
        with anyio.move_on_after(seconds):
            try:
                held = await self.store.renew(slot.worker.lease, self._lease_ms)
            except StoreError as error:
                self.trouble(error)
        if slot.task.task.done():
            return
        if held:
            slot.expires = asked_at + self.lease_seconds
            slot.worker.hint()  # in case a real one was lost
        elif held is False or slot.expires < time.monotonic() + seconds:
            slot.task.cancel()
            slot.expires = float("inf")
            self.outlived.add(slot.worker.lease.address)

    async def _clear_the_outlived(self) -> None:
        """Whoever took these over took them for the leases of a daemon that had died."""
        while self.outlived:
            address = next(iter(self.outlived))
            await self.store.note_retries(address, 0)
            self.outlived.discard(address)

    async def persist(self, operation: Callable[..., Awaitable[T]], *args: object) -> T:
        """Retry until the store answers. A worker whose lease runs out meanwhile is cancelled."""
        attempt = 0
        while True:
            try:
                return await operation(*args)
            except StoreError as error:
                if self.closed:
                    raise
                self.trouble(error)
                await anyio.sleep(backoff(attempt, first=0.05, longest=1))
                attempt += 1

    def trouble(self, error: StoreError) -> None:
        if time.monotonic() - self._complained_at > _QUIET_SECONDS:
            self._complained_at = time.monotonic()
            log.warning("%s Retrying.", error)

    @contextmanager
    def watching(self, address: Address | None) -> Iterator[Bell]:
        """A bell for when the instance (None for any) has got as far as it can for now."""
        bell = Bell()
        self._watchers.setdefault(address, set()).add(bell)
        try:
            yield bell
        finally:
            self._watchers[address].discard(bell)
            if not self._watchers[address]:
                del self._watchers[address]

    def notify(self, address: Address) -> None:
        if self._watchers:
            for bell in (*self._watchers.get(address, ()), *self._watchers.get(None, ())):
                bell.ring()

    def committed(self, compiled: CompiledAgent, i: Instance, commit: r.Commit) -> None:
        if i.children:
            self.adopt(i)
        self.observer.committed(i, commit)
        if i.status != "running":
            self.notify(i.address)
        for record in commit.records:
            if isinstance(record, r.Failed):
                trace = f"\n{record.error.traceback.rstrip()}" if record.error.traceback else ""
                log.error(
                    "%s failed. %s%s", i.address, record.error, trace, extra=i.address._asdict()
                )
            elif isinstance(record, r.DeadLetter):
                log.error("%s gave up on a send. %s", i.address, record.why)
        first = commit.records[0]
        if isinstance(first, r.EventReceived) and first.fills_inbox and not i.timers:
            unheeded = not any(isinstance(record, r.Patched) for record in commit.records)
            delivers = any(
                hook.name == "deliver" for hook in compiled.agent.hooks
            )  # in its own time
            if unheeded and i.status == "idle" and not delivers:
                compiled.warn_once("inbox", UNDRAINED_INBOX)


UNDRAINED_INBOX = (
    "events reach its inbox, but no hook takes them out, so the model never sees them. "
    "Add deliver() from wakeloop_hooks to its hooks."
)
