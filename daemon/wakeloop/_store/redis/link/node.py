"""A connection to one server that every task shares.

Commands that arrive while a batch is on the wire go out together as the next batch. That costs a
third of the CPU of a connection per task, and a caller can be cancelled at any moment without
breaking the connection for others.
"""

import asyncio
import time
from collections import deque
from typing import Any

import msgspec
from redis import exceptions

from ...._core.errors import StoreError
from .errors import explain, is_demotion
from .url import Endpoint
from .wire import OUT_OF_TURN, TIMEOUT_SECONDS, Argument, Wire, connect, pack

# Silence is counted in checks and not in seconds, so that a stalled event loop costs only one.
CHECKS = 8
CHECK_SECONDS = TIMEOUT_SECONDS / CHECKS
_REPLICA_SECONDS = 2
_WAIT_MS = 200  # WAIT blocks the connection, so it is done in steps with other commands between


class _Request(msgspec.Struct):
    packed: bytes
    reply: asyncio.Future[Any]
    asking: bool
    replicas: int
    result: Any = None  # held back until the replicas have the write
    deadline: float = 0

    def settle(self, outcome: Any) -> None:
        if self.reply.done():
            return
        if isinstance(outcome, StoreError):
            self.reply.set_exception(outcome)
        else:
            self.reply.set_result(outcome)


class Node:
    def __init__(self, endpoint: Endpoint, options: dict[str, Any], where: str) -> None:
        self.endpoint = endpoint
        self.where = where
        self.failing = False
        self.options = options
        self._wire: Wire | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._queue: list[_Request] = []
        self._owed: deque[_Request | str] = deque()  # a reply each. A text is our own command
        self._unreplicated: list[_Request] = []
        self._watchdog: asyncio.TimerHandle | None = None
        self._silent_checks = 0

    def call(
        self, *command: Argument, asking: bool = False, replicas: int = 0
    ) -> asyncio.Future[Any]:
        loop = self._wire.loop if self._wire else asyncio.get_running_loop()
        request = _Request(pack(command), loop.create_future(), asking, replicas)
        if not (self._queue or self._owed):
            loop.call_soon(self._send)
        self._queue.append(request)
        return request.reply

    def _send(self) -> None:
        if self._owed or not (self._queue or self._unreplicated):
            return
        if self._wire is None:
            self._connecting = self._connecting or asyncio.create_task(self._connect())
            return
        batch, self._queue, commands, owed = self._queue, [], [], self._owed
        replicas = max(each.replicas for each in self._unreplicated) if self._unreplicated else 0
        for request in batch:
            if request.asking:
                commands.append(pack(("ASKING",)))
                owed.append("ASKING")
            commands.append(request.packed)
            owed.append(request)
            replicas = request.replicas or replicas
        if replicas:
            commands.append(pack(("WAIT", replicas, _WAIT_MS)))
            owed.append("WAIT")
        self._silent_checks = 0
        self._watchdog = self._watchdog or self._check_later()
        self._wire.send(b"".join(commands))

    async def _connect(self) -> None:
        try:
            self._wire = await connect(self.endpoint, self.options, self._on_reply, self._fail)
        except Exception as error:
            self._connecting = None
            self._fail(error)
        else:
            self._connecting = None
            self._send()

    def _on_reply(self, reply: Any) -> None:
        if not self._owed:
            return self._fail(ConnectionError(OUT_OF_TURN))
        if isinstance(reply, Exception):
            # After a demotion, connect again: the host's name may lead to the new primary by now.
            if not isinstance(reply, exceptions.ResponseError) or is_demotion(reply):
                return self._fail(reply)
            reply = explain(reply, self.where)
        self._silent_checks, self.failing = 0, False
        if not isinstance(request := self._owed.popleft(), str):
            if request.replicas and not isinstance(reply, StoreError):
                request.result, request.deadline = reply, time.monotonic() + _REPLICA_SECONDS
                self._unreplicated.append(request)
            else:
                request.settle(reply)
        elif request == "WAIT":
            self._acknowledge(reply)
        if not self._owed:
            self._send()

    def _check_later(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)

    def _check(self) -> None:
        self._watchdog = None
        self._silent_checks += 1
        if self._owed and self._silent_checks >= CHECKS:
            self._fail(TimeoutError())
        elif self._owed:
            self._watchdog = self._check_later()

    def _fail(self, cause: Exception) -> None:
        """The queue fails too, or its callers would sit through a second timeout."""
        if self._wire:
            self._wire.close()
        sent = (each for each in self._owed if not isinstance(each, str))
        requests = (*self._unreplicated, *sent, *self._queue)
        self._wire, self._unreplicated, self._queue = None, [], []
        self._owed.clear()
        self.failing |= bool(requests)
        for request in requests:
            request.settle(explain(cause, self.where))

    def _acknowledge(self, replicas: int | StoreError) -> None:
        for request in self._unreplicated:
            if isinstance(replicas, StoreError):
                request.settle(StoreError(f"Cannot wait for --replicas. {replicas}"))
            elif replicas >= request.replicas:
                request.settle(request.result)
            elif time.monotonic() > request.deadline:
                shortfall = (
                    f"Only {replicas} replica(s) of Redis at {self.where} have the write, and "
                    f"--replicas is {request.replicas}. Bring a replica back, or lower --replicas."
                )
                request.settle(StoreError(shortfall))
        self._unreplicated = [each for each in self._unreplicated if not each.reply.done()]

    async def disconnect(self) -> None:
        """Fail what is under way. A later call connects again."""
        connecting, self._connecting = self._connecting, None
        was_failing = self.failing
        self._fail(ConnectionError("the connection was closed"))
        self.failing = was_failing
        if connecting:
            connecting.cancel()
            await asyncio.wait([connecting])
