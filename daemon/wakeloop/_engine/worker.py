"""Drive one leased instance, a commit at a time, until it has nothing in flight and nothing due."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import anyio

from .._agent.chain import Chain
from .._agent.compiled import CompiledAgent
from .._core import records as r
from .._core.draft import Draft
from .._core.errors import StoreError
from .._core.events import random_id
from .._core.inputs import next_alarm, receive
from .._core.instance import Instance
from .._core.state import Action
from .._core.values import encode
from .._store.base import Input, Lane, Lease, LeaseLost, Overtaken, Pending, Receipt
from .._store.journal import Loaded, prepare
from .._tasks import Bell
from .crash_guard import POISON, Trial
from .jobs import Work
from .outbox import next_sends, notifications
from .queue import Backlog
from .results import ALONE, InHand
from .subagents import tell_family

if TYPE_CHECKING:
    from .scheduler import Engine

_COMMITS_WORTH_AN_ACTION = 100


class Worker:
    _loaded: Loaded

    def __init__(self, engine: Engine, compiled: CompiledAgent, lease: Lease) -> None:
        self.lease = lease
        self.asleep = False
        self._engine, self._compiled, self._store = engine, compiled, engine.store
        self._backlog = Backlog(partial(engine.persist, self._store.peek, lease), compiled.limits)
        self._trial = Trial(
            partial(engine.persist, self._store.note_retries, lease.address), engine.dock
        )
        self._bell = Bell()
        self._work = Work(compiled, engine, self._hand_in, self._bell.ring)
        self._in_hand: InHand | None = None
        self._share = 0  # of the daemon's time, in commits
        self._due_since: int | None = None
        self._looked_at = 0  # the time up to which all that was due has been seen to

    def _follow_reload(self) -> None:
        """A reload takes effect between commits. Work in flight keeps the code it began with."""
        self._compiled = self._work.compiled = self._engine.agents.get(
            self._compiled.agent.name, self._compiled
        )

    @property
    def _instance(self) -> Instance:
        return self._loaded.instance

    def hint(self) -> None:
        """An input may have been stored, or time may have jumped."""
        self._backlog.stale, self.asleep = True, False
        self._bell.ring()

    async def run(self) -> int | None:
        """Returns when the instance is next due, as far as this worker knows."""
        released = False
        try:
            await self._stand_trial()
            if loaded := await self._load():
                self._loaded = loaded
                try:
                    due = await self._drive()
                    released = True
                finally:
                    await self._wind_up()
                return 0 if self._backlog.stale else due
        except anyio.get_cancelled_exc_class():
            if not released:  # let the next daemon in at once
                with anyio.move_on_after(1, shield=True), suppress(StoreError, LeaseLost):
                    await self._trial.close()
                    await self._store.release(self.lease, self._store.now(), None)
            raise
        finally:
            self._trial.leave()
            del self._work  # it refers back to us, and a cycle would keep the instance in memory
        return None

    async def _stand_trial(self) -> None:
        address = self.lease.address
        if self.lease.abandoned and address not in self._engine.outlived:
            origin = await self._engine.persist(self._store.origin, address)
            await self._trial.open(origin.retries if origin else 0)

    async def _load(self) -> Loaded | None:
        """The first look at the inputs shares a round trip with it."""
        peeking = asyncio.create_task(self._peek_early())
        try:
            loaded = await self._engine.persist(self._engine.journal.load, self.lease.address)
            await peeking
            return loaded
        finally:
            peeking.cancel()

    async def _peek_early(self) -> None:
        try:
            await self._backlog.refresh()
        except (LeaseLost, StoreError):
            self._backlog.stale = True  # the first step asks again, and deals with it

    async def _wind_up(self) -> None:
        """Leave no job running, and no result unsaved."""
        self.asleep = False
        if self._work.has_tasks or self._in_hand:
            with anyio.CancelScope(shield=True):
                await self._work.close()
                if self._in_hand:
                    log = partial(self._engine.persist, self._store.log, self.lease.address)
                    await self._in_hand.rescue(log)

    async def _drive(self) -> int | None:
        try:
            while True:
                if self._work.crash:
                    raise self._work.crash
                if (await self._step() and not self._only_waits) or self._work.deliveries:
                    continue
                due = self._next_due()
                if self._work.busy:
                    await self._sleep_until(due)
                elif await self._release(due):
                    return 0 if self._yielding else due
        except LeaseLost:
            self._engine.outlived.add(self.lease.address)
            return None

    @property
    def _only_waits(self) -> bool:
        """Whether another step is sure to find nothing, as it is after most commits of a run."""
        i, backlog = self._instance, self._backlog
        if backlog.front or backlog.stale or i.outbox or i.timers or i.deferred or i.calls:
            return False
        return self._work.has_all_of(i)

    async def _sleep_until(self, due: int | None) -> None:
        self.asleep = not self._backlog.stale
        if self.asleep:
            self._engine.notify(self.lease.address)
            await self._bell.wait(None if due is None else (due - self._store.now()) / 1000)
        self.asleep = False

    async def _release(self, due: int | None) -> bool:
        unless: Lane | None = self._backlog.last_lane(self._instance)
        if self._yielding:
            due, unless = self._store.now(), None
        await self._trial.close()
        self._backlog.stale = False
        released = await self._engine.persist(
            self._store.release, self.lease, due, unless, self._instance.seq
        )
        self._backlog.stale |= not released
        return released

    @property
    def _yielding(self) -> bool:
        """Whether to start nothing more, because the daemon is stopping or others wait."""
        if self._engine.crowded and self._share >= _COMMITS_WORTH_AN_ACTION and not self._work.busy:
            return True
        return self._engine.draining

    def _next_due(self) -> int | None:
        """When the passing of time will next give this instance something to do."""
        i = self._instance
        if not (i.outbox or i.timers or i.deferred or i.attempts.until):
            return None
        times = [send.until for send in next_sends(i) if send.until > self._looked_at]
        if self._engine.draining:
            return min(times, default=None)
        if alarm := next_alarm(i):
            times.append(alarm[0])
        if not i.held and i.attempts.until > self._looked_at:
            times.append(i.attempts.until)
        return max(self._store.now(), min(times)) if times else None

    async def _step(self) -> bool:
        """Make the next commit, and say whether there was one to make."""
        i, pending = self._instance, self._in_hand.pending if self._in_hand else None
        if not pending and (self._backlog.front or self._backlog.stale):
            pending = await self._backlog.next(i, Lane.RESULT if self._yielding else Lane.OTHER)
            if pending and pending.lane == Lane.OTHER:
                await self._engine.turnstile.enter()
        self._follow_reload()
        self._looked_at = now = max(self._store.now(), i.now)
        if i.outbox:
            self._work.send_due(i, now)
        pending, records = self._choose(i, now, pending)
        if not records and not i.action_at(now):
            return False

        draft = Draft(i, now)
        changed, patches = self._take_in(draft, records)
        if self._trial.guilty:
            draft.add(r.Failed(POISON, unfinished=changed))
            await self._commit(draft, pending)
            await self._trial.close()
            return True
        if pending and pending.lane == Lane.OTHER:
            self._engine.observer.woke(draft.instance, draft.instance.now - pending.time)
        chain = Chain(self._compiled, self._store, draft, self._engine.observer.hook_ran)
        await chain.run(changed, patches, partial(self._may_act, draft, pending))

        try:
            return await self._commit(draft, pending, chain.has_acted)
        except Overtaken:
            draft.rewind(chain.before_action)
            if draft.starts_work:  # a rerun, which can wait for the resume
                draft = Draft(self._instance, self._store.now())
            self._backlog.front, self._backlog.stale, self._due_since = [], True, None
            await self._commit(draft, pending)
            return True

    def _take_in(self, draft: Draft, records: list[r.Record]) -> tuple[bool, list[r.Patched]]:
        """Add an input. Returns whether it fires the hooks, and a tool's patches."""
        changed = bool(records) and receive(draft, records[0])
        extras = records[1:]
        if extras and isinstance(draft.records[0], r.Ignored):
            extras = list(filter(r.usage_of, extras))  # too late, but the money is spent
        for record in extras:
            if not isinstance(record, r.Patched):
                draft.add(record)
        if draft.instance.definition != (
            definition := self._compiled.definition(draft.instance.setup)
        ):
            draft.add(definition)
        return changed, [record for record in extras if isinstance(record, r.Patched)]

    def _choose(
        self, i: Instance, now: int, pending: Pending | None
    ) -> tuple[Pending | None, list[r.Record]]:
        """What goes first: controls and results, recovery, then the oldest of timers and inputs."""
        if self._work.deliveries and not self._in_hand:
            return None, [self._work.deliveries.pop(0)]
        if pending and pending.lane < Lane.OTHER:
            return pending, r.decode(pending.body)
        if i.held or self._yielding:
            return None, []
        if orphan := self._work.orphan(i, may_rerun=not self._trial.guilty):
            return None, [orphan]
        if (alarm := next_alarm(i)) and alarm[0] <= min(now, pending.time if pending else now):
            return None, [alarm[1]]
        return pending, r.decode(pending.body) if pending else []

    async def _may_act(self, draft: Draft, current: Pending | None, action: Action) -> bool:
        """Inputs stored before the action fell due go first; later ones cannot starve it."""
        if action != "rest" and self._yielding:
            return False
        following = await self._backlog.after(current, draft.instance)
        if self._due_since is None:
            self._due_since = self._store.now()
        if following and (following.lane < Lane.OTHER or following.time <= self._due_since):
            return False
        alarm = next_alarm(draft.instance)
        return not (alarm and alarm[0] <= min(self._due_since, draft.instance.now))

    async def _commit(self, draft: Draft, pending: Pending | None, acts: bool = False) -> bool:
        old, new = self._instance, draft.instance
        usage = old.model_call != new.model_call and self._work.unreported_usage(old)
        if usage and r.Spent(usage) not in draft.records:  # as it is after an overtaken try
            draft.add(r.Spent(usage))
        if news := (*tell_family(draft, self._compiled), *notifications(draft, self._compiled)):
            draft.add(r.Posted(news))
        commit, instance = draft.seal()
        if not commit.records:
            return False
        write, loaded = prepare(self._loaded, commit, instance, self._compiled.agent.max_log)
        write.version, write.starts_work = self._compiled.version, draft.starts_work
        write.input_id = pending.id if pending else ""
        if self._in_hand:
            await self._in_hand.entrust(write, acts)

        self._backlog.stale = False
        self._backlog.front = await self._engine.persist(self._store.commit, self.lease, write)
        self._loaded, self._in_hand = loaded, None
        self._engine.journal.remember(loaded)
        self._share += _COMMITS_WORTH_AN_ACTION if write.starts_work else 1
        if write.starts_work or not instance.next_action:
            self._due_since = None
        # It is past what it died at once a result is in, or an input with nothing in flight.
        if pending and (pending.lane == Lane.RESULT or not (old.model_call or old.in_flight)):
            await self._trial.close()
        self._work.follow(instance, commit.records)
        self._engine.committed(self._compiled, instance, commit)
        return True

    async def _hand_in(self, records: list[r.Record], repeatable: bool) -> None:
        """Take a job's result. See `results` for the two ways."""
        i = self._instance
        input = Input(random_id(), Lane.RESULT, encode(records), 0, (), i.incarnation, quiet=True)
        is_next = self.asleep and not (self._backlog.front or i.held)
        if repeatable and is_next and not (self._trial.is_open or self._compiled.has_blocked):
            self.asleep = False
            self._bell.ring()
            self._in_hand = InHand(input, self._save)
        elif await self._save(input) == ALONE and self.asleep:
            self._backlog.front = [Pending(input.id, input.lane, 0, input.body)]  # no need to ask
            self.asleep = False
        else:
            self.hint()

    async def _save(self, input: Input) -> Receipt | None:
        try:
            return await self._engine.persist(self._store.put, self.lease.address, input)
        except StoreError:  # raised only once the daemon is shutting down
            return None
