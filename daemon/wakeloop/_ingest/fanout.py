"""One event for many instances: all of an agent's, or those that have subscribed to it.

A few subscribers get it before the sender is answered. Otherwise it is queued in the store, and one
daemon at a time works through that queue. After a crash it begins the event again, which is safe
because an instance takes each id once.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

import anyio
import msgspec
from msgspec.structs import replace

from .._core import records as r
from .._core.errors import StoreError
from .._core.events import Event, random_id
from .._core.instance import Address
from .._core.state import moment
from .._core.subscriptions import terms_of
from .._core.values import encode
from .._store.base import LeaseLost, Recipient
from .._store.mailbox import BacklogFull, Mailbox
from .._tasks import take_turn, together
from .delivery_log import DeliveryLog
from .rationed_log import RationedLog

_AT_ONCE = 64  # instances
_POLL_SECONDS = 0.5
_LEADER = "(fan-out)"  # no source can have this name

_serial = count()  # orders the events of one millisecond


class Queued(msgspec.Struct):
    """A redacted event that is yet to reach an agent's instances. With no `into`, subscribers."""

    agent: str
    event: Event
    time: int
    into: Sequence[str] = ()
    owed: list[Recipient] | None = None  # after a first try: those that had no room


class Fanout:
    def __init__(self, mailbox: Mailbox, delivery_log: DeliveryLog | None = None) -> None:
        self._mailbox, self._delivery_log = mailbox, delivery_log
        self._store, self._audiences = mailbox.store, mailbox.store.audiences
        self._troubles = RationedLog(1, 30)

    async def broadcast(self, agent: str, event: Event, into: Sequence[str]) -> None:
        # Its aliases would all go to whichever instance took it last.
        event = replace(event, aliases=(), time=event.time or moment(self._store.now()))
        self._mailbox.received(event, into)  # what no instance could take is refused now
        await self._enqueue(Queued(agent, event, self._store.now(), into))

    async def publish(self, agent: str, event: Event) -> dict[Address, bool] | None:
        """The subscribers that have it, as in `Routed.stored`, or None if it has been queued."""
        event = replace(event, time=event.time or moment(self._store.now()))
        # Kept first: a subscription that is too new to be found below will look back, and see it.
        queued = Queued(agent, event, await self._mailbox.keep(agent, event))
        subscribers, stored = await self._recipients(queued, _AT_ONCE + 1), dict[Address, bool]()
        if len(subscribers) <= _AT_ONCE:
            queued.owed = await self._deliver(queued, subscribers, stored, set())
            if not queued.owed:
                return stored
        await self._enqueue(queued)
        return stored or None

    async def _enqueue(self, queued: Queued) -> None:
        id = f"{queued.time:013}-{next(_serial):012}-{random_id()}"
        if not await self._audiences.enqueue(id, encode(queued)):
            raise BacklogFull(
                "Too many events have yet to reach all their instances "
                f"({self._mailbox.limits.cite('queued_fanouts')}). The daemon's log names any "
                "instance that has no room for them."
            )

    async def _recipients(self, queued: Queued, enough: int | None = None) -> list[Recipient]:
        found: list[Recipient] = []
        for name in self._mailbox.names.stored(queued.agent):
            if queued.into:
                found += await self._audiences.everyone(name)
            else:
                found += await self._audiences.subscribers(name, terms_of(queued.event), enough)
        return found

    async def _deliver(
        self,
        queued: Queued,
        recipients: Sequence[Recipient],
        stored: dict[Address, bool],
        full: set[Address],
    ) -> list[Recipient]:
        """Returns those that had no room. One that is `full` waits for an older event."""
        mailbox, event = self._mailbox, queued.event

        async def put(recipient: Recipient) -> None:
            if (address := recipient.address) in full:
                return
            try:
                if queued.into:
                    is_new = await mailbox.event(
                        address, event, queued.into, is_redacted=True, create=False
                    )
                else:
                    match = r.Matched(event, recipient.subscription, queued.time)
                    is_new = await mailbox.matched(address, match)
                stored[address] = is_new or stored.get(address, False)
            except BacklogFull as error:
                full.add(address)
                self._troubles.log(logging.WARNING, "Events are waiting: %s", error)

        await together(map(put, recipients))
        return [each for each in recipients if each.address in full]

    async def drain(self, lead: Callable[[], Awaitable[None]] | None = None) -> None:
        """Give each queued event a try, oldest first. `lead` is awaited before every batch."""
        full: set[Address] = set()
        async for id, body in self._audiences.queued():
            queued = msgspec.json.decode(body, type=Queued)
            if lead:
                await lead()
            recipients = await self._recipients(queued) if queued.owed is None else queued.owed
            owed, stored = list[Recipient](), dict[Address, bool]()
            for start in range(0, len(recipients), _AT_ONCE):
                await take_turn()
                if lead:
                    await lead()
                batch = recipients[start : start + _AT_ONCE]
                owed += await self._deliver(queued, batch, stored, full)
            if not owed:
                await self._audiences.dequeue(id)
            elif owed != queued.owed:
                await self._audiences.enqueue(id, encode(replace(queued, owed=owed)))
            if self._delivery_log and owed != queued.owed:
                self._note(self._delivery_log, queued, stored, owed)

    def _note(
        self, log: DeliveryLog, queued: Queued, stored: dict[Address, bool], owed: list[Recipient]
    ) -> None:
        if stored:
            log.reached(queued.event, stored)
        if owed:
            reasons = [f"{each.address} has no room for it yet." for each in owed]
            log.held_up(queued.event, "queued", reasons)
        elif not stored:
            log.held_up(queued.event, "ignored", [f"{queued.agent} had no instance to take it."])

    async def keep_draining(self, lease_seconds: float) -> None:
        lead = partial(self._store.lead, _LEADER, random_id(), int(lease_seconds * 1000))
        while True:
            with suppress(StoreError, LeaseLost):  # Redis is away, or another daemon is at it
                await self.drain(lead)
            await anyio.sleep(_POLL_SECONDS)
