"""Drive one leased instance, a commit at a time, until it has nothing in flight and nothing due."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import anyio
from msgspec.structs import replace

from .._agent.catching_up import is_behind, migrate, redefine, stay_failed
from .._agent.chain import Chain
from .._agent.compiled import CompiledAgent
from .._core import records as r
from .._core.draft import Draft
from .._core.errors import StoreError
from .._core.inputs import next_alarm, receive
from .._core.instance import Instance
from .._core.messages import ToolCall
from .._core.state import Action
from .._core.values import encode
from .._store.base import ArchiveDown, Claim, Lane, LeaseLost, Overtaken, Pending, Release
from .._store.journal import Loaded, Step, Trimmed, Unreadable, prepare, trims_at
from .capacity import Party
from .crash_guard import POISON, CrashGuard
from .jobs import Jobs
from .metering import cost_totals
from .outbox import look_backs, next_sends, notifications
from .past_events import to_keep
from .queue import InputQueue
from .services import Services
from .subagents import farewells, tell_family

log = logging.getLogger("wakeloop")

OnCommit = Callable[[CompiledAgent, Instance, r.Commit], None]

_COMMITS_WORTH_AN_ACTION = 100
_ARCHIVE_RETRY_MS = 3000
_UNREADABLE_RETRY_MS = 300_000
_REMOVAL_DELAY_MS = 3000  # lets those who wait for its last answer read it


class Worker:
    _loaded: Loaded  # as it is stored
    _instance: Instance  # after the commits that are not stored yet

    def __init__(
        self, services: Services, compiled: CompiledAgent, claim: Claim, on_commit: OnCommit
    ) -> None:
        self.lease = claim.lease
        self.queue = InputQueue(services, claim, compiled.limits)
        self.commits = 0
        self._services, self._store, self._capacity = services, services.store, services.capacity
        self._compiled, self._claim, self._on_commit = compiled, claim, on_commit
        self._guard = CrashGuard(services, claim.lease.address)
        self._jobs = Jobs(services, compiled, self.queue, self._guard)
        self._unstored: list[Step] = []
        self._store_alarm: asyncio.Handle | None = None
        self._storing: asyncio.Task[None] | None = None
        self._released: Release | None = None
        self._share = 0  # of the daemon's time, in commits
        self._looked_at = 0  # the time up to which all that was due has been seen to
        self._put_off: int | None = None  # until when, if work has to wait for a busy party

    @property
    def asleep(self) -> bool:
        return self.queue.asleep

    @property
    def waits_for(self) -> Party:
        if not self.asleep:
            return Party("the hooks of", self.lease.address.agent)
        i = self._instance
        sends = filter(self._jobs.is_sending, i.outbox)
        parties = [*self._parties(i, bool(i.model_call), i.in_flight), *map(_receiver, sends)]
        return parties[0] if parties else Party("the hooks of", i.agent)

    def _parties(self, i: Instance, model: bool, calls: Iterable[ToolCall]) -> list[Party]:
        if model:
            return [Party("the model", i.model)]
        return [Party("the tool", self._compiled.toolset_of.get(c.name, c.name)) for c in calls]

    async def run(self) -> int | None:
        """Returns when the instance is next due, as far as this worker knows."""
        try:
            try:
                await self._drive()
            except (Unreadable, Trimmed) as error:
                await self._set_aside(error)
            finally:
                await self._wind_up()
        except LeaseLost:
            self._services.outlived.add(self.lease.address)
        except anyio.get_cancelled_exc_class():
            if not self._released:  # let the next daemon in at once
                with anyio.move_on_after(1, shield=True), suppress(StoreError, LeaseLost):
                    await self._guard.close()
                    await self._store.release(self.lease, Release(self._store.now()))
            raise
        finally:
            self._guard.unlock()
        return self._released and (0 if self.queue.stale else self._released.due)

    async def _drive(self) -> None:
        services, claim, queue, jobs = self._services, self._claim, self.queue, self._jobs
        if claim.abandoned and self.lease.address not in services.outlived:
            await self._guard.open(claim.retries)
        if not (loaded := await services.persist(self._load)):
            return
        self._loaded, self._instance = loaded, loaded.instance
        if claim.unreadable:
            await self._set_status(loaded.instance.status, loaded.instance.status_reason, False)

        while not self._released:
            has_more = await self._step() and not self._only_waits
            if jobs.crash:
                raise jobs.crash
            if has_more or queue.has_send_outcomes:
                continue
            if self._unstored:
                await self._store_commits()
            elif jobs.busy:
                await queue.sleep(self._next_due(self._instance))
            elif not self._released:
                await self._release()

    async def _load(self) -> Loaded | None:
        """An instance whose archive is down keeps its inputs, and leaves its place to others."""
        try:
            return await self._services.journal.load_claimed(self._claim)
        except ArchiveDown as error:
            self._services.report(error)
        await self._guard.close()
        release = Release(self._store.now() + _ARCHIVE_RETRY_MS)
        await self._store.release(self.lease, release)
        self._released, self.queue.stale = release, False
        return None

    async def _wind_up(self) -> None:
        """Leave no job running, and no result unsaved."""
        self.queue.asleep = False
        for waiting in (self._store_alarm, self._storing):
            if waiting:
                waiting.cancel()
        if self._jobs.has_tasks or self.queue.has_result_in_hand:
            with anyio.CancelScope(shield=True):
                await self._jobs.close()
                await self.queue.close()

    async def _set_aside(self, error: Exception) -> None:
        """No commit can say that it has failed. A daemon that can read it takes this back."""
        if not self._claim.unreadable:
            log.error("%s failed. %s", self.lease.address, error)
        await self._set_status("failed", str(error), True)
        await self._guard.close()
        release = Release(self._store.now() + _UNREADABLE_RETRY_MS)
        await self._services.persist(self._store.release, self.lease, release)
        self._released, self.queue.stale = release, False

    async def _set_status(self, status: str, reason: str | None, unreadable: bool) -> None:
        set_status = self._store.set_status
        await self._services.persist(set_status, self.lease, status, reason or "", unreadable)

    @property
    def _only_waits(self) -> bool:
        """Whether another step is sure to find nothing, as it is after most commits of a run."""
        i = self._instance
        if not self.queue.is_empty or i.outbox or i.timers or i.deferred or i.calls:
            return False
        return self._jobs.has_all_of(i)

    @property
    def _yielding(self) -> bool:
        """Whether to start nothing more, because the daemon is stopping or others wait."""
        if self._capacity.crowded and self._share >= _COMMITS_WORTH_AN_ACTION:
            return self._capacity.draining or not self._jobs.busy
        return self._capacity.draining

    async def _release(self) -> None:
        i, queue = self._instance, self.queue
        await self._guard.close()
        if i.to_remove and await self._remove(i):
            return
        release = Release(self._next_due(i), queue.last_lane(i))
        if self._yielding:
            release = Release(self._store.now())
        queue.stale = False
        if await self._services.persist(self._store.release, self.lease, release, i.seq):
            self._released = release
        else:
            queue.stale = True

    async def _remove(self, i: Instance) -> bool:
        """Do as a hook has asked, if it is time to. Says whether the instance is gone."""
        persist, due = self._services.persist, _removal_due(i)
        if due is None or due > self._store.now():
            return False
        for send in farewells(i):
            await persist(self._services.courier.relay, send)
        if await persist(
            self._store.delete, i.address, encode([r.Deleted()]), i.seq, self.lease.token
        ):
            self._services.journal.forget(i.address)
            self._released = Release(None)
            return True
        self._put_off = self._store.now() + _REMOVAL_DELAY_MS  # an input is pending
        return False

    def _next_due(self, i: Instance) -> int | None:
        """When the passing of time will next give this instance something to do."""
        if not (
            i.outbox or i.timers or i.deferred or i.attempts.until or self._put_off or i.to_remove
        ):
            return None
        times = [send.until for send in next_sends(i) if send.until > self._looked_at]
        times += [self._put_off] if self._put_off else []
        if self._capacity.draining:
            return min(times, default=None)
        if not self._put_off and (removal := _removal_due(i)):
            times.append(removal)
        if alarm := next_alarm(i):
            times.append(alarm[0])
        if not i.held and i.attempts.until > self._looked_at:
            times.append(i.attempts.until)
        return max(self._store.now(), min(times)) if times else None

    async def _step(self) -> bool:
        """Make the next commit, and say whether there was one to make."""
        i, queue, services = self._instance, self.queue, self._services
        await queue.fetch(i, self._yielding)
        # A reload takes effect between commits. Work in flight keeps the code it began with.
        compiled = services.agents.get(i.agent, self._compiled)
        self._compiled = self._jobs.compiled = compiled
        self._looked_at = now = max(self._store.now(), i.now)
        self._put_off = None
        must_migrate = compiled.migrations and i.seq and is_behind(i, compiled)
        if must_migrate and await migrate(draft := Draft(i, now), compiled):
            return await self._commit(draft, None)
        if i.outbox:
            self._send_due(i, now)
        pending, records = queue.take(i, now, self._yielding, self._jobs.orphan)
        if not records and not i.action_at(now):
            return False

        if records and type(records[0]) is r.Withdrawn:
            records = [await queue.withdraw(records[0])]
        if (
            compiled.sources
            and pending
            and isinstance(records[0], r.MessageReceived | r.EventReceived)
        ):
            records[0] = replace(records[0], arrived=pending.time)

        draft = Draft(i, now)
        changed, patches = self._take_in(draft, records)
        if self._guard.is_poison:
            draft.add(r.Failed(POISON, unfinished=changed))
            await self._commit(draft, pending)
            await self._guard.close()
            return True
        if compiled.migrations and is_behind(draft.instance, compiled):
            stay_failed(draft, changed)
            return await self._commit(draft, pending)
        if pending and pending.lane == Lane.OTHER:
            services.observer.woke(draft.instance, now - pending.time)
        chain = Chain(compiled, self._store, draft, services.observer.hook_ran)
        await chain.run(changed, patches, partial(self._may_act, draft, pending))

        try:
            return await self._commit(draft, pending, chain.has_acted)
        except Overtaken:  # store the change without the action that followed it
            self._unstored.pop()
            self._instance = i
            draft.rewind(chain.before_action)
            if draft.starts_work:  # a rerun, which can wait for the resume
                draft = Draft(i, self._store.now())
            queue.overtaken()
            await self._commit(draft, None)
            return True

    def _send_due(self, i: Instance, now: int) -> None:
        for send in next_sends(i):
            is_due = send.until <= now and not self._jobs.is_sending(send)
            if is_due and not (self._capacity.full and self._puts_off([_receiver(send)])):
                self._jobs.send(i, send)

    def _puts_off(self, parties: list[Party]) -> bool:
        until = self._capacity.put_off(parties, self._store.now())
        self._put_off = self._put_off or until
        return until is not None

    def _take_in(self, draft: Draft, records: list[r.Record]) -> tuple[bool, list[r.Patched]]:
        """Add an input. Returns whether it fires the hooks, and a tool's patches."""
        changed, patches = bool(records) and receive(draft, records[0]), []
        for record in records[1:]:
            if isinstance(draft.records[0], r.Ignored) and not r.usage_of(record):
                continue  # it came too late, and only the money that it spent still counts
            if isinstance(record, r.Patched):
                patches.append(record)
            else:
                draft.add(record)
        redefine(draft, self._compiled)
        return changed, patches

    async def _may_act(self, draft: Draft, current: Pending | None, action: Action) -> bool:
        i = draft.instance
        if action != "rest" and self._yielding:
            return False
        if self._capacity.full and self._puts_off(self._parties(i, action == "model", i.calls)):
            return False
        return await self.queue.lets_act(i, current)

    async def _commit(self, draft: Draft, pending: Pending | None, acts: bool = False) -> bool:
        """Store the draft, or keep it to store with the next commits of a backlog."""
        old, new, compiled = draft.base, draft.instance, self._compiled
        usage = old.model_call != new.model_call and self._jobs.unreported_usage(old)
        if usage and r.Spent(usage) not in draft.records:  # as it is after an overtaken try
            draft.add(r.Spent(usage))
        has_listeners = new.children or new.parent or new.setup.notify or compiled.agent.notify
        if has_listeners and (
            news := (*tell_family(draft, compiled), *notifications(draft, compiled))
        ):
            draft.add(r.Posted(news))
        if old.subscriptions is not new.subscriptions and (tasks := tuple(look_backs(draft))):
            draft.add(r.Posted(tasks))
        if (max_log := compiled.agent.max_log) and trims_at(old.seq + 1, max_log):
            await self._keep_events(draft, old.seq + 1 - max_log)
        commit, i = draft.seal()
        if not commit.records:
            return False
        if self._store_alarm:
            await self._settle_early_store()

        starts_work = draft.starts_work
        self._unstored.append(Step(old, commit, i))
        self._instance = i
        self.queue.applied(pending, not starts_work and bool(i.next_action))
        is_outside = bool(pending and pending.lane == Lane.OTHER)
        if is_outside and not starts_work and self._can_wait(draft, i):
            self._store_alarm = asyncio.get_running_loop().call_soon(self._store_early)
            return True

        await self._write(starts_work, acts, None if starts_work else self._release_with_commit())
        # A stored result, or an input with nothing in flight, shows that the step which crashed
        # the process has passed.
        if pending and (pending.lane == Lane.RESULT or not (old.model_call or old.in_flight)):
            await self._guard.close()
        return True

    async def _keep_events(self, draft: Draft, last: int) -> None:
        """The draft will drop the commits up to `last` from the log."""
        services = self._services
        await self._store_commits()
        kept = await services.persist(to_keep, services.journal, draft.instance, last)
        if kept and draft.records:
            draft.add(kept)

    def _can_wait(self, draft: Draft, i: Instance) -> bool:
        """Whether nothing depends on this commit being stored before the next input is applied."""
        old, compiled = draft.base, self._compiled
        return (
            self.queue.has_backlog(i)
            and not (i.outbox or draft.usage.tokens or draft.usage.usd)
            and (i.model_call, i.running) == (old.model_call, old.running)
            and not (self._guard.is_open or compiled.has_blocked)
            and not trims_at(i.seq, compiled.agent.max_log)
        )

    def _store_early(self) -> None:
        """A hook is waiting for something, and the commits before it should not."""
        self._storing = asyncio.create_task(self._write(False, False, None))

    async def _settle_early_store(self) -> None:
        alarm, self._store_alarm = self._store_alarm, None
        if alarm:
            alarm.cancel()
        if self._storing:
            await self._storing
            self._storing = None

    async def _store_commits(self) -> None:
        if self._store_alarm:
            await self._settle_early_store()
        if self._unstored:
            await self._write(False, False, None)

    def _release_with_commit(self) -> Release | None:
        i = self._instance
        if i.model_call or i.in_flight or i.outbox or i.next_action or self._guard.is_open:
            return None
        due = self._next_due(i)
        if self._jobs.busy or self._capacity.draining or (due and due <= self._store.now()):
            return None
        return Release(due, Lane.HOLD if i.held else Lane.OTHER)

    async def _write(self, starts_work: bool, acts: bool, release: Release | None) -> None:
        services, compiled, steps = self._services, self._compiled, self._unstored
        write, loaded = prepare(self.lease.new_id(), self._loaded, steps, compiled.agent.max_log)
        write.version, write.release = compiled.version, release
        if compiled.is_metered:
            write.totals = [*write.totals, *cost_totals(steps, compiled.version_name)]
        write.unless = "pause" if starts_work else ""
        await self.queue.acknowledge(write, acts)
        front = await services.persist(self._store.commit, self.lease, write)

        self._loaded, self._unstored = loaded, []
        self._released = release if front is None else None
        self.queue.stored(front or [])
        services.journal.remember(self.lease.address, loaded)
        self.commits += len(steps)
        self._share += _COMMITS_WORTH_AN_ACTION if starts_work else len(steps)
        self._jobs.follow(loaded.instance, steps[-1].commit.records)
        for step in steps:
            self._on_commit(compiled, step.after, step.commit)


def _removal_due(i: Instance) -> int | None:
    is_done = i.to_remove and i.status == "idle" and not (i.outbox or i.is_dry_copy)
    return i.now + _REMOVAL_DELAY_MS if is_done else None


def _receiver(send: r.Outgoing) -> Party:
    host = urlsplit(send.url or "").netloc.rpartition("@")[2]
    return Party("the receiver", host or send.agent or send.tool or "")
