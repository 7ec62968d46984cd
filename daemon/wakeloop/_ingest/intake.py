"""Where a verified delivery goes: to Redis if it can, and else to the spool, to follow later.

Forwarding takes no lock, so a daemon that hangs holds up no other. Each one sends in the spool's
order and Redis takes an id once, which also makes it safe to send again after a crash.
"""

import logging
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from msgspec.structs import asdict, replace

from .._core.errors import StoreError, WakeloopError
from .._core.events import Event
from .._core.instance import Address
from .._core.state import moment
from .._store.mailbox import BacklogFull, Mailbox
from .._store.redaction import RedactionError
from .._tasks import Bell, cancel_scope, together
from .rationed_log import RationedLog
from .router import Pick, Routed, Router, checked
from .routes import DEFAULT_KEY
from .spool import Progress, Queued, Spool, SpoolError

log = logging.getLogger("wakeloop")

PATIENCE_SECONDS = 2  # for a silent Redis. Slack waits for three, and the spool needs a moment
_TOO_SLOW = f"A delivery took over {PATIENCE_SECONDS} s to store in Redis."
_POLL_SECONDS = 0.25
_REQUEUE_SECONDS = 60


class _Routing(msgspec.Struct):
    """More fields of a spooled event, if its routes were asked before it was spooled.

    They are if the original may not be kept, since `when=` and `key=` must see the original.
    """

    picks: list[Pick] | None = None
    passes: list[str] = []
    is_redacted: bool = False


def _unpacked(body: bytes) -> tuple[Event, _Routing]:
    return msgspec.json.decode(body, type=Event), msgspec.json.decode(body, type=_Routing)


class _Parcel:
    """A queued event on its way."""

    def __init__(self, queued: Queued) -> None:
        self.seq, self.source, self.served = queued.seq, queued.source, queued.served
        self.targets: dict[Address, list[str]] = {}
        self.waits: dict[Address, list[str]] = {}
        self.errors: list[Exception] = []
        self.stored: dict[Address, bool] = {}
        self.picks: list[Pick] = []
        self.queued = False
        try:
            self.event, self.routing = _unpacked(queued.event)
        except (ValueError, RecursionError) as error:
            self.event, self.routing, self.errors = Event(), _Routing(), [error]
        self.passes = self.routing.passes

    async def route(self, router: Router) -> None:
        if not self.errors:
            source, event, picks = self.source, self.event, self.routing.picks
            if picks is None:
                picks = await router.picks(source, event, self.errors, self.passes)
            self.picks, self.targets = (
                picks,
                await router.targets(source, event, picks, self.passes),
            )

    async def spread(self, router: Router) -> None:
        self.queued = await router.spread(
            self.event, self.picks, self.stored, self.errors, self.passes, self.routing.is_redacted
        )

    def note(self, router: Router) -> None:
        if self.stored or self.queued or not (self.targets or self.errors):
            router.note(
                self.source, Routed(self.event, self.stored, queued=self.queued), (), self.passes
            )
        reasons = [f"{address} has no room for it yet." for address in self.waits]
        reasons += [f"It is set aside, to be tried again: {error}" for error in self.errors]
        if reasons and router.delivery_log:
            router.delivery_log.held_up(self.event, "spooled", reasons)


def _independent(parcels: Iterable[_Parcel]) -> Iterator[list[_Parcel]]:
    """Runs in which no event's aliases can change where another goes."""
    run: list[_Parcel] = []
    keys, aliases = set[str](), set[str]()
    for parcel in parcels:
        key, own = parcel.event.key or DEFAULT_KEY, set(parcel.event.aliases)
        if key in aliases or own & aliases or own & keys:
            yield run
            run, keys, aliases = [], set(), set()
        run.append(parcel)
        keys.add(key)
        aliases |= own
    yield run


class Intake:
    def __init__(self, router: Router, mailbox: Mailbox, spool: Spool) -> None:
        self.router = router
        self.spool = spool
        self._mailbox = mailbox
        self._bell = Bell()
        self._troubles = RationedLog(1, 30)
        self._failures = RationedLog()

    @property
    def is_behind(self) -> bool:
        return self.spool.has_queued(self.router.sources)

    async def accept(self, router: Router, source: str, events: Sequence[Event]) -> list[Routed]:
        """Like `Router.accept`. The router is the one that was current when the request began."""
        arrived = moment(self._mailbox.store.now())
        events = [checked(event, source, arrived) for event in events]
        if not events:
            return []
        cause = "Older events were waiting there."
        is_empty = self.spool.is_empty()
        if is_empty or not self.is_behind:
            is_owed = None if is_empty else self.spool.has_waiting
            cause = _TOO_SLOW
            try:
                with cancel_scope(PATIENCE_SECONDS):
                    return await router.store(source, events, is_owed)
            except StoreError as error:
                cause = str(error)
            self._troubles.log(logging.WARNING, "%s Deliveries go to the spool.", cause)
        if router.redacts(source):
            copies = [
                each for event in events async for each in self._copies(router, source, event)
            ]
            await self.spool.add(source, copies)
        else:
            await self.spool.add(source, events)
        self._bell.ring()
        spooled = [Routed(event, {}, spooled=True) for event in events]
        for each in spooled:
            router.note(source, each, (), [cause])
        return spooled

    async def _copies(
        self, router: Router, source: str, event: Event
    ) -> AsyncIterator[dict[str, Any]]:
        """What to spool: a copy for each agent that is redacted, and one for the others."""
        errors, passes = list[Exception](), list[str]()
        groups: dict[tuple[str, bool] | None, list[Pick]] = {}
        for pick in await router.picks(source, event, errors, passes):
            own = pick.agent, pick.audience == "subscribers"
            is_redacted = router.redaction(pick.agent, pick.audience)
            groups.setdefault(own if is_redacted else None, []).append(pick)
        if errors:  # with no original, there is no trying the route again
            raise errors[0]
        if not groups:  # it may still link aliases
            envelope = replace(event, text="", data=None, facts={})
            yield {**asdict(envelope), **asdict(_Routing([], passes))}
        for picks in groups.values():
            redaction = router.redaction(picks[0].agent, picks[0].audience)
            copy = redaction.event(event) if redaction else event
            yield {**asdict(copy), **asdict(_Routing(picks, [], bool(redaction)))}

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
            router, progress, full = self.router, list[Progress](), set[Address]()
            try:
                for parcels in _independent(
                    _Parcel(q) for q in batch if q.source in router.sources
                ):
                    await self._send(router, parcels, full)
                    progress += map(self._progress, parcels)
            finally:
                with anyio.CancelScope(shield=True):
                    await self.spool.record(progress)

    async def _send(self, router: Router, parcels: Sequence[_Parcel], full: set[Address]) -> None:
        """Instances are served side by side, or the spool might never catch up with its senders."""

        async def serve(address: Address, line: list[_Parcel]) -> None:
            for parcel in line:
                into = parcel.targets[address]
                try:
                    behind = address in full or self.spool.has_waiting(address)
                    stored = (
                        None
                        if behind
                        else await self._offer(address, parcel.event, into, parcel.routing)
                    )
                    if stored is None:
                        full.add(address)
                        parcel.waits[address] = into
                    else:
                        parcel.stored[address] = stored
                    parcel.served.add(address)
                except (ValueError, RedactionError) as error:
                    parcel.errors.append(error)

        await together(parcel.route(router) for parcel in parcels)
        lines: dict[Address, list[_Parcel]] = {}
        for parcel in parcels:
            for address in parcel.targets.keys() - parcel.served:
                lines.setdefault(address, []).append(parcel)
        await together(serve(address, line) for address, line in lines.items())
        for parcel in parcels:
            await parcel.spread(router)
            parcel.note(router)

    def _progress(self, parcel: _Parcel) -> Progress:
        if parcel.errors:
            message = "Spooled event %d from %r is set aside, and will be tried again: %s"
            self._failures.log(logging.ERROR, message, parcel.seq, parcel.source, parcel.errors[0])
        return Progress(parcel.seq, parcel.served, parcel.waits, failed=bool(parcel.errors))

    async def _offer(
        self, address: Address, event: Event, into: Sequence[str], routing: _Routing
    ) -> bool | None:
        """Says whether it was new to the instance, or None if that had no room."""
        try:
            return await self.router.put(address, event, into, routing.is_redacted)
        except BacklogFull as error:
            self._report(error)
            return None

    async def _serve_waiting(self, address: Address) -> None:
        count = 1  # most often there is still no room
        while batch := await self.spool.waiting(address, count):
            taken = []
            try:
                for seq, into, body in batch:
                    event, routing = _unpacked(body)
                    if (stored := await self._offer(address, event, into, routing)) is None:
                        return
                    source = event.source if event.source in self.router.sources else "(other)"
                    self.router.note(source, Routed(event, {address: stored}), (), ())
                    taken.append(seq)
            except (ValueError, RedactionError) as error:  # a restart may fix either
                return self._report(error)
            finally:
                with anyio.CancelScope(shield=True):
                    await self.spool.end_waits(address, taken)
            count = 128
