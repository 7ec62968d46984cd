"""Limit the memory that unauthenticated requests take, until a signature or a token is verified.

They share one budget. When it is spent, the one that has held the most for the longest is cut
off. Refusing the newcomer instead would let slow uploads keep out small, genuine deliveries.
"""

import asyncio
import logging
import resource
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from itertools import count
from typing import Any, TypeVar, cast

from aiohttp import web
from aiohttp.typedefs import Handler

from .._config import Limits
from .._ingest.rationed_log import RationedLog
from .acceptor import Acceptor
from .replies import raw_problem

T = TypeVar("T")

_CONNECTION_BYTES = 32 * 1024  # its parser, tasks and request, rounded up
_BUFFER_BYTES = 64 * 1024


class UnverifiedBudget:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.refusals = RationedLog()
        self._held: dict[Connection, int] = {}
        self._total = 0
        self.clock = count()  # age is counted in arrivals, so that a stalled loop ages nobody
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most = files // 2 if files > 0 else 2**20  # Redis, the spool and tools need the rest

    def charge(self, connection: "Connection", size: int) -> None:
        if connection not in self._held:
            size += _CONNECTION_BYTES
        self._held[connection] = self._held.get(connection, 0) + size
        self._total += size
        while self._total > self.limits.unverified_bytes:
            self._evict(self.limits.cite("unverified_bytes"))
        while len(self._held) > self._most:
            self._evict(f"{self._most} connections, half of `ulimit -n`")

    def release(self, connection: "Connection") -> None:
        self._total -= self._held.pop(connection, 0)

    def _evict(self, limit: str) -> None:
        now = next(self.clock)
        worst, _ = max(self._held.items(), key=lambda held: held[1] * (now - held[0].since))
        worst.cut_off(503, f"Too many requests await verification ({limit}). Send it again.")


class Connection(asyncio.Protocol):
    """Stands between a socket and aiohttp, which has no bound of its own across connections."""

    _transport: asyncio.Transport

    def __init__(self, http: asyncio.Protocol, budget: UnverifiedBudget) -> None:
        self.since = next(budget.clock)
        self._http, self._budget = http, budget
        self._loop = asyncio.get_running_loop()
        self._awaits_answer = self._vouched = self._gone = False
        self._headers_due: float | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._verifying: asyncio.Task[Any] | None = None
        self._was_cut_off = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._http.connection_made(transport)
        self._expect_headers()
        self.charge(0)

    def data_received(self, data: bytes) -> None:
        if not self._awaits_answer:
            self._awaits_answer, self.since = True, next(self._budget.clock)
            self._expect_headers()
        self.charge(len(data))
        if not self._gone:
            self._http.data_received(data)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._gone = True
        if self._alarm:
            self._alarm.cancel()
        if not self._verifying:  # or a source still holds its body
            self._budget.release(self)
        self._http.connection_lost(exc)

    def charge(self, size: int) -> None:
        if not (self._vouched or self._gone):
            self._budget.charge(self, size)

    def vouch(self) -> None:
        """The request at hand has been authenticated."""
        self._vouched = True
        self._budget.release(self)

    def begin_request(self) -> None:
        self._headers_due, self._awaits_answer = None, True

    def end_request(self) -> None:
        self._awaits_answer = self._vouched = False
        self.charge(0)

    async def verify(self, verification: Awaitable[T]) -> T:
        """Vouch for the request if this ends well. Being cut off cancels it."""
        self._verifying = task = cast(asyncio.Task[Any], asyncio.current_task())
        try:
            verified = await verification
        except asyncio.CancelledError:
            if self._was_cut_off and task.uncancel() == 0:
                raise ConnectionAbortedError from None
            raise
        finally:
            self._verifying = None
            if self._gone:
                self._budget.release(self)
        self.vouch()
        return verified

    def cut_off(self, status: int, cause: str) -> None:
        self._budget.release(self)
        if self._awaits_answer and not self._transport.is_closing():
            self._budget.refusals.log(logging.WARNING, "Cut off a request: %s", cause)
            self._transport.write(raw_problem(status, cause))
        self._gone = True
        self._transport.abort()
        if self._verifying and not self._was_cut_off:
            self._was_cut_off = self._verifying.cancel()

    def _expect_headers(self) -> None:
        if self._headers_due is None:
            self._headers_due = self._loop.time() + self._budget.limits.upload_seconds
            self._alarm = self._alarm or self._loop.call_at(self._headers_due, self._check_headers)

    def _check_headers(self) -> None:
        """One alarm serves many requests: it is left to ring, and set again if that was early."""
        self._alarm = None
        if self._headers_due is None:
            return
        if self._loop.time() < self._headers_due:
            self._alarm = self._loop.call_at(self._headers_due, self._check_headers)
        else:
            limit = self._budget.limits.cite("upload_seconds")
            self.cut_off(408, f"The headers were too slow ({limit}).")


CONNECTION = web.RequestKey("connection", Connection)


async def _accounted(handler: Handler, request: web.Request) -> web.StreamResponse:
    connection = (transport := request.transport) and transport.get_protocol()
    if not isinstance(connection, Connection):
        return web.Response(status=400)  # the sender has gone
    request[CONNECTION] = connection
    connection.begin_request()
    try:
        response = await handler(request)
    finally:
        connection.end_request()
    if not request.content.at_eof() or response.status in (400, 401, 408, 413):
        response.force_close()  # so that a proxy's next request is not charged for this one
    return response


@asynccontextmanager
async def accepting(
    app: web.Application, in_front: Callable[[Handler], Handler], on: socket.socket, limits: Limits
) -> AsyncIterator[None]:
    """`in_front` is given the app's own handler, and returns the one that gets each request."""
    # aiohttp would inflate even a body that nobody reads.
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=3, auto_decompress=False, read_bufsize=_BUFFER_BYTES
    )
    await runner.setup()
    try:
        http, budget = cast(web.Server, runner.server), UnverifiedBudget(limits)
        handler = in_front(cast(Handler, http.request_handler))
        http.request_handler = partial(_accounted, handler)
        async with aclosing(Acceptor(on, lambda: Connection(http(), budget))):
            yield
    finally:
        await runner.cleanup()
