"""Where a verified delivery goes: to Redis if it can, and else to the spool, to follow later.

Forwarding takes no lock, so a daemon that hangs holds up no other. Each one sends in the spool's
order and Redis takes an id once, which also makes it safe to send again after a crash.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import anyio
import msgspec
from msgspec.structs import replace

from .._core.errors import StoreError, WakeloopError
from .._core.events import Event
from .._core.instance import Address
from .._core.state import moment
from .._store.mailbox import BacklogFull, Mailbox
from .._tasks import Bell
from .router import Routed, Router, checked
from .spool import Progress, Queued, Spool, SpoolError
from .throttle import Throttle

log = logging.getLogger("wakeloop")

PATIENCE_SECONDS = 4  # for a silent Redis; GitHub waits for ten
_POLL_SECONDS = 0.25
_REQUEUE_SECONDS = 60


class Intake:
    def __init__(self, router: Router, mailbox: Mailbox, spool: Spool) -> None:
        self.router = router
        self.spool = spool
        self._mailbox = mailbox
        self._bell = Bell()
        self._troubles = Throttle(1, 30)
        self._failures = Throttle()

    @property
    def is_behind(self) -> bool:
        return self.spool.has_queued(self.router.sources)

    async def accept(self, router: Router, source: str, events: Sequence[Event]) -> list[Routed]:
        """Like `Router.accept`. The router is the one that was current when the request began."""
        arrived = moment(self._mailbox.store.now())
        events = [checked(event, source) for event in events]
        events = [event if event.time else replace(event, time=arrived) for event in events]
        if not events:
            return []
        if not self.is_behind:
            cause = f"Redis has not answered for {PATIENCE_SECONDS} s."
            with anyio.move_on_after(PATIENCE_SECONDS):
                try:
                    return await router.accept(source, events, self.spool.has_waiting)
                except StoreError as error:
                    cause = str(error)
            self._troubles.log(logging.WARNING, "%s Deliveries go to the spool.", cause)
        await self.spool.add(source, events)
        self._bell.ring()
        return [Routed(event, {}, spooled=True) for event in events]

    async def keep_forwarding(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_retrying)
            while True:
                try:
                    await self.forward()
                except Exception as error:
                    self._report(error)
                    await anyio.sleep(_POLL_SECONDS)
                else:
                    await self._bell.wait(_POLL_SECONDS)  # another daemon's additions ring no bell

    async def _keep_retrying(self) -> None:
        requeued_at = time.monotonic()
        while True:
            try:
                if time.monotonic() - requeued_at > _REQUEUE_SECONDS:
                    requeued_at = time.monotonic()
                    await self.spool.requeue()
                for address in await self.spool.crowded():
                    await self._serve_waiting(address)
            except Exception as error:
                self._report(error)
            await anyio.sleep(1)

    def _report(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, WakeloopError) else repr(error)
        self._troubles.log(logging.WARNING, "Spooled events are waiting: %s", cause)

    async def reroute(self, router: Router) -> None:
        """Use these routes from now on, also for the events that earlier ones failed on."""
        self.router = router
        with suppress(SpoolError):  # it is tried again in a while
            await self.spool.requeue()

    async def forward(self) -> None:
        """Route every queued event, oldest first."""
        while self.is_behind and (batch := await self.spool.queued(self.router.sources)):
            router, progress, full = self.router, [], set[Address]()
            try:
                for queued in batch:
                    if queued.source in router.sources:
                        progress.append(await self._route(router, queued, full))
            finally:
                with anyio.CancelScope(shield=True):
                    await self.spool.record(progress)

    async def _route(self, router: Router, queued: Queued, full: set[Address]) -> Progress:
        errors: list[Exception] = []
        served, waits = set(queued.served), {}
        try:
            event = msgspec.json.decode(queued.event, type=Event)
            targets = await router.targets(queued.source, event, errors)
        except (ValueError, RecursionError) as error:
            errors, targets = [error], {}
        for address, into in targets.items():
            if address in served:
                continue
            try:
                behind = address in full or self.spool.has_waiting(address)
                if behind or not await self._offer(address, event, into):
                    full.add(address)
                    waits[address] = into
                served.add(address)
            except ValueError as error:
                errors.append(error)
        if errors:
            message = "Spooled event %d from %r is set aside, and will be tried again: %s"
            self._failures.log(logging.ERROR, message, queued.seq, queued.source, errors[0])
        return Progress(queued.seq, served, waits, failed=bool(errors))

    async def _offer(self, address: Address, event: Event, into: Sequence[str]) -> bool:
        """Says whether the instance had room."""
        try:
            await self._mailbox.event(address, event, into)
        except BacklogFull as error:
            self._report(error)
            return False
        return True

    async def _serve_waiting(self, address: Address) -> None:
        count = 1  # most often there is still no room
        while batch := await self.spool.waiting(address, count):
            taken = []
            try:
                for seq, into, event in batch:
                    if not await self._offer(address, msgspec.json.decode(event, type=Event), into):
                        return
                    taken.append(seq)
            except ValueError as error:  # over a limit, which a restart may raise
                return self._report(error)
            finally:
                with anyio.CancelScope(shield=True):
                    await self.spool.end_waits(address, taken)
            count = 128
