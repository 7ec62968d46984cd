"""Run each pull source on one daemon at a time, and again whenever it stops."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count

import anyio

from .. import _usercode as usercode
from .._core.errors import StoreError, WakeloopError
from .._core.events import Event, random_id
from .._store.base import Cursors, LeaseLost
from .._store.leases import LeaseKeeper
from .._tasks import backoff
from .router import Router
from .sources import PullSource

log = logging.getLogger("wakeloop")

_RECOVERY_SECONDS = 5


class Listener:
    """`name` is what the lease and the cursor are kept under."""

    def __init__(
        self, source: PullSource, name: str, router: Router, store: Cursors, lease_seconds: float
    ) -> None:
        self.source = source
        self.problem: str | None = None
        self._name, self._router, self._store = name, router, store
        self._leases, self._lease_ms = LeaseKeeper(lease_seconds), int(lease_seconds * 1000)
        self._leading = anyio.CancelScope()
        self._token = random_id()
        self._failures = 0

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._leases.run)
                while True:
                    await self._listen_while_leading()
                    await anyio.sleep(self._leases.interval)
        finally:
            with anyio.move_on_after(1, shield=True), suppress(StoreError, LeaseLost):
                await self._store.lead(self._name, self._token, 0)

    async def _listen_while_leading(self) -> None:
        lead, asked_at = (
            partial(self._store.lead, self._name, self._token, self._lease_ms),
            time.monotonic(),
        )
        try:
            await lead()
        except (StoreError, LeaseLost):
            return
        with anyio.CancelScope() as self._leading:
            held = self._leases.hold(lead, self._leading.cancel, asked_at)
            try:
                await self._keep_listening()
            finally:
                self._leases.drop(held)

    async def _keep_listening(self) -> None:
        while True:
            began = time.monotonic()
            # A source is not well again just for trying: it must send, or stay up for a while.
            recovery = asyncio.get_running_loop().call_later(_RECOVERY_SECONDS, self._report, None)
            try:
                cursor = await self._store.cursor(self._name)
                listen = partial(self.source.listen, cursor, self._send)
                await usercode.call(listen, math.inf, f"The source {self.source.name!r}")
            except (StoreError, usercode.Raised) as error:
                self._report(str(error))
                log.warning(
                    "The source %r failed, and will retry: %s", self.source.name, self.problem
                )
            finally:
                recovery.cancel()
            if time.monotonic() - began > 60:
                self._failures = 0
            await anyio.sleep(backoff(self._failures))
            self._failures += 1

    def _report(self, problem: str | None) -> None:
        self.problem = problem
        if self._router.delivery_log:
            self._router.delivery_log.health(self.source.name, problem)

    async def _send(self, events: Sequence[Event], cursor: str | None = None) -> None:
        for attempt in count():
            try:
                await self._store_events(events)
                if cursor is not None:  # after the events: a crash between them repeats, not loses
                    await self._store.save_cursor(self._name, self._token, str(cursor))
                break
            except LeaseLost:  # the source might catch an exception, and go on
                self._leading.cancel()
                await anyio.sleep_forever()
            except WakeloopError as error:
                if self.problem != str(error):
                    log.warning("The source %r is waiting: %s", self.source.name, error)
                self._report(str(error))
                await anyio.sleep(backoff(attempt, first=0.05, longest=5))
        self._report(None)
        self._failures = 0

    async def _store_events(self, events: Sequence[Event]) -> None:
        try:
            await self._router.accept(self.source.name, events)
        except ValueError as error:  # it will never fit, and must not block those behind it
            log.error("The source %r sent an event that was refused: %s", self.source.name, error)
            if self._router.delivery_log:
                self._router.delivery_log.refused(self.source.name, 400, str(error))
