"""Run each pull source on one daemon at a time, and again whenever it stops."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

import anyio

from .._core.errors import StoreError, WakeloopError
from .._core.events import Event, random_id
from .._store.base import LeaseLost, Store
from .._tasks import backoff
from .._usercode import describe
from .router import Router
from .sources import PullSource

log = logging.getLogger("wakeloop")

_RECOVERY_SECONDS = 5


class Listener:
    """`name` is what the lease and the cursor are kept under."""

    def __init__(
        self, source: PullSource, name: str, router: Router, store: Store, lease_seconds: float
    ) -> None:
        self.source = source
        self.problem: str | None = None
        self._name, self._router, self._store = name, router, store
        self._lease_seconds = lease_seconds
        self._token = random_id()
        self._failures = 0

    async def run(self) -> None:
        try:
            while True:
                if await self._lead():
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(self._keep_listening)
                        await self._keep_lead()
                        tasks.cancel_scope.cancel()
                await anyio.sleep(self._lease_seconds / 4)
        finally:
            with anyio.move_on_after(1, shield=True), suppress(StoreError):
                await self._store.lead(self._name, self._token, 0)

    async def _lead(self) -> bool | None:
        """Whether this daemon has the source, or None if the store did not say."""
        with anyio.move_on_after(self._lease_seconds / 4), suppress(StoreError):
            return await self._store.lead(self._name, self._token, int(self._lease_seconds * 1000))
        return None

    async def _keep_lead(self) -> None:
        renewed = time.monotonic()
        while time.monotonic() - renewed < self._lease_seconds / 2:
            await anyio.sleep(self._lease_seconds / 4)
            match await self._lead():
                case True:
                    renewed = time.monotonic()
                case False:
                    return

    async def _keep_listening(self) -> None:
        while True:
            began = time.monotonic()
            # A source is not well again just for trying: it must send, or stay up for a while.
            recovery = asyncio.get_running_loop().call_later(_RECOVERY_SECONDS, self._report, None)
            try:
                cursor = await self._store.cursor(self._name)
                await self.source.listen(cursor, self._send)
            except LeaseLost:
                return
            except Exception as error:
                self._report(describe(error))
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
