"""Which input of an instance is next.

The order is: how a send ended; pauses, controls and results; work that an earlier holder of the
lease left in flight; and then the oldest of timers, messages and events.

A job's result must never wait unsaved behind a slow hook, so it is stored before the hooks see it.
One that could be had again skips that round trip if it can: it is kept in hand, and if the hooks
pass without waiting for anything, their commit is what stores it.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from .._config import Limits
from .._core import records as r
from .._core.errors import StoreError
from .._core.events import INBOX
from .._core.inputs import STOPS_WORK, next_alarm
from .._core.instance import Instance
from .._core.values import encode
from .._store.base import Claim, Front, Input, Lane, LeaseLost, Pending, Write
from .._store.journal import reading
from .._tasks import take_turn
from .services import Services


def inbox_is_full(i: Instance, limits: Limits) -> bool:
    return i.ext_bytes.get(INBOX, 0) >= limits.inbox_bytes or len(i.inbox) >= limits.inbox_events


class _InHand(msgspec.Struct):
    pending: Pending
    alarm: asyncio.Handle  # starts to save it, should the worker wait for anything
    saving: asyncio.Future[bool] | None = None
    write: Write | None = None  # that stores it


class InputQueue:
    """A claim and each commit return the next inputs, so the store is asked only after a hint."""

    def __init__(self, services: Services, claim: Claim, limits: Limits) -> None:
        self.stale = False  # the store may have inputs that are not known here
        self.asleep = False
        self._services, self._limits = services, limits
        self._lease, self._incarnation, self._front = claim.lease, claim.incarnation, claim.front
        self._applied: list[str] = []  # in commits that are not stored yet
        self._send_outcomes: list[list[r.Record]] = []
        self._in_hand: _InHand | None = None
        self._action_due: int | None = None
        self._loop = asyncio.get_running_loop()
        self._sleep: asyncio.Future[None] | None = None

    def hint(self) -> None:
        """An input may have been stored, or time may have jumped."""
        self.stale = True
        self.wake()

    def wake(self) -> None:
        self.asleep = False
        if self._sleep and not self._sleep.done():
            self._sleep.set_result(None)

    async def sleep(self, until: int | None) -> None:
        """Call it straight after a look that found nothing to do, so that no `wake` is missed."""
        if self.stale:
            return
        self.asleep, self._sleep = True, self._loop.create_future()
        self._services.watchers.notify(self._lease.address)
        if until is None:
            return await self._sleep
        alarm = self._loop.call_later(max(until - self._services.store.now(), 1) / 1000, self.wake)
        try:
            await self._sleep
        finally:
            alarm.cancel()

    @property
    def is_empty(self) -> bool:
        return not (self._front or self._send_outcomes or self.stale or self._in_hand)

    @property
    def has_send_outcomes(self) -> bool:
        return bool(self._send_outcomes)

    def last_lane(self, i: Instance) -> Lane:
        """The last lane whose inputs the instance can take now."""
        if i.held:
            return Lane.HOLD
        if self._front and self._front[0].lane == Lane.OTHER and inbox_is_full(i, self._limits):
            input = self._records(self._front[0])[0]
            if isinstance(input, r.EventReceived) and input.fills_inbox:
                return Lane.RESULT
        return Lane.OTHER

    def _first(self, i: Instance, yielding: bool) -> Pending | None:
        if not (self._front and (first := self._front[0]).body):
            return None
        if first.lane < Lane.OTHER and not i.held:
            return first
        is_put_off = yielding and first.lane == Lane.OTHER
        return None if is_put_off or first.lane > self.last_lane(i) else first

    def has_backlog(self, i: Instance) -> bool:
        """Whether the next input is from outside, and can be applied without asking the store."""
        first = self._first(i, yielding=False)
        return bool(first and first.lane == Lane.OTHER)

    async def fetch(self, i: Instance, yielding: bool) -> None:
        """Call this before `take`. Inputs from outside wait for their turn of the event loop."""
        if self._in_hand or self._applied:
            return
        if not (first := self._first(i, yielding)) and self.stale:
            await self._refresh()
            first = self._first(i, yielding)
        if first and first.lane == Lane.OTHER:
            await take_turn()

    def take(
        self, i: Instance, now: int, yielding: bool, orphan: Callable[[Instance], r.Record | None]
    ) -> tuple[Pending | None, list[r.Record]]:
        """The next input if it is a stored one, and its records. There may be none."""
        if self._in_hand:
            return self._in_hand.pending, self._records(self._in_hand.pending)
        if self._send_outcomes:
            return None, self._send_outcomes.pop(0)
        pending = self._first(i, yielding)
        if pending and pending.lane < Lane.OTHER:
            records = self._records(pending)
            if i.held and (result := self._result_before(i, records[0])):
                return result, self._records(result)
            return pending, records
        if i.held or yielding:
            return None, []
        if left := orphan(i):
            return None, [left]
        if (alarm := next_alarm(i)) and alarm[0] <= min(now, pending.time if pending else now):
            return None, [alarm[1]]
        return pending, self._records(pending) if pending else []

    def _result_before(self, i: Instance, control: r.Record) -> Pending | None:
        """What a tool finished during a pause is applied before the rest is cancelled."""
        if i.failure or not (isinstance(control, r.Controlled) and control.name in STOPS_WORK):
            return None
        return next((p for p in self._front if p.lane == Lane.RESULT and p.body), None)

    async def withdraw(self, record: r.Withdrawn) -> r.Withdrawn:
        """Have the next write remove that input, if it is still pending."""
        services, id = self._services, record.id
        place = await services.persist(services.store.place, self._lease.address, id)
        if place is None or id in self._applied:
            return replace(record, too_late=True)
        self._applied.append(id)
        self._front = [each for each in self._front if each.id != id]
        return record

    def _records(self, pending: Pending) -> list[r.Record]:
        try:
            return pending.records or r.decode(pending.body)
        except ValueError:
            with reading(self._lease.address, "a pending input"):
                raise

    async def lets_act(self, i: Instance, current: Pending | None) -> bool:
        """Inputs stored before an action fell due go first. Later ones cannot starve it."""
        if not (other := self._first_besides(current)) and self.stale:
            await self._refresh()
            other = self._first_besides(current)
        if not (other or i.timers or i.deferred):
            return True
        if self._action_due is None:
            self._action_due = self._services.store.now()
        if other and other.lane < Lane.OTHER:
            return False
        if other and other.time <= self._action_due and not inbox_is_full(i, self._limits):
            return False
        alarm = next_alarm(i)
        return not (alarm and alarm[0] <= min(self._action_due, i.now))

    def _first_besides(self, current: Pending | None) -> Pending | None:
        for each in self._front:
            if not current or each.id != current.id:
                return each
        return None

    async def _refresh(self) -> None:
        self.stale, applied = False, list(self._applied)
        front = await self._services.persist(self._services.store.peek, self._lease)
        self._front = [each for each in front if each.id not in applied]

    def applied(self, pending: Pending | None, action_is_due: bool) -> None:
        """A commit has been made of what `take` gave."""
        if not action_is_due:
            self._action_due = None
        if pending:
            self._applied.append(pending.id)
            self._front = self._front and [each for each in self._front if each.id != pending.id]

    async def acknowledge(self, write: Write, acts: bool) -> None:
        """Have the write remove the applied inputs.

        Saving a result tells whether other inputs came first, as they must before an action. For
        one that is still in hand, a write that `acts` leaves that check to the store.
        """
        write.input_ids = list(self._applied)
        if (hand := self._in_hand) and hand.pending.id in self._applied:
            hand.alarm.cancel()
            if hand.saving is None:
                write.input_ids.remove(hand.pending.id)
                hand.write = write
            is_alone = hand.saving is not None and await asyncio.shield(hand.saving)
            if acts and not is_alone:
                write.unless = "input"
        self.stale = False

    def stored(self, front: Front) -> None:
        """The write has been stored, and this was its reply."""
        if self._in_hand and self._in_hand.pending.id in self._applied:
            self._in_hand = None
        self._front, self._applied = front, []

    def overtaken(self) -> None:
        self._front, self.stale, self._action_due = [], True, None

    def add_send_outcome(self, outcome: list[r.Record]) -> None:
        self._send_outcomes.append(outcome)  # unsaved: losing it costs only a second delivery

    async def add_result(self, records: list[r.Record], may_keep_in_hand: bool) -> None:
        # Any other may hold a value of the user's that JSON gives back in another form.
        is_plain = len(records) == 1 and type(records[0]) in (r.Responded, r.ToolAnswered)
        body = encode(records)
        pending = Pending(self._lease.new_id(), Lane.RESULT, 0, body, records if is_plain else None)
        if may_keep_in_hand and self.asleep and not self._front:
            self.wake()  # first, so that the worker runs before the alarm does
            self._in_hand = _InHand(pending, self._loop.call_soon(self._let_go))
        elif await self._save(pending) and self.asleep:
            self._front = [pending]
            self.wake()
        else:
            self.hint()

    def _let_go(self) -> None:
        if (hand := self._in_hand) and not hand.saving:
            hand.saving = asyncio.ensure_future(self._save(hand.pending))

    async def _save(self, result: Pending) -> bool:
        """Says whether it is the only pending input."""
        persist, store = self._services.persist, self._services.store
        with suppress(StoreError):  # raised only once the daemon is shutting down
            try:
                return await persist(store.save_result, self._lease, result.id, result.body) == 1
            except LeaseLost:
                input = Input(result.id, result.lane, result.body, incarnation=self._incarnation)
                await persist(store.put, self._lease.address, input)
        return False

    @property
    def has_result_in_hand(self) -> bool:
        return self._in_hand is not None

    async def close(self) -> None:
        """Save a result in hand for the next worker, unless a write that seemed to fail has."""
        if not (hand := self._in_hand):
            return
        if hand.write:
            entry, store = hand.write.entries[-1], self._services.store
            with suppress(StoreError):
                address = self._lease.address
                if await self._services.persist(store.log, address, entry.seq - 1, 1) == [entry]:
                    return
        self._let_go()
        await hand.saving  # type: ignore[misc]
