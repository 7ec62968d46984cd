"""Send each command to the right node, and again when that turns out to be another."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Any

from redis import exceptions

from ...._core.errors import StoreError
from .errors import NotNow, Unreachable
from .node import Node
from .scripts import assemble, barrier_beside
from .slots import slot_of
from .subscription import Notify, follow
from .topology import Topology
from .url import Endpoint
from .wire import Argument, Command

Reply = Coroutine[Any, Any, Any]

_PATIENCE_SECONDS = 1  # with a server that says "not now"; callers retry what takes longer
_PAUSE_SECONDS = 0.05
_REDIRECTS = 3  # any more are nodes that disagree, and need time


class Link:
    """No command is sent until the `precondition` has passed once."""

    def __init__(
        self, url: str, replicas: int = 0, precondition: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._precondition = precondition
        self.url = url
        self.replicas = replicas
        self._topology = Topology(url)
        self.database = int(self._topology.target.options.get("db", 0))

    @property
    def is_cluster(self) -> bool:
        """Of a plain URL, this is known after the first command."""
        return self._topology.kind == "cluster"

    def call(self, *command: Argument) -> Reply:
        """Send a command that is safe to send twice, as a stale connection needs a second try."""
        return self._persist(command, replicas=0)

    def script(
        self,
        name: str,
        keys: Sequence[str],
        args: Sequence[Argument],
        grows: bool = False,
        durable: bool = False,
    ) -> Reply:
        """Run a script on keys of one slot. A `durable` one returns once the replicas have it."""
        replicas = self.replicas if durable else 0
        source, digest = assemble(name, grows, replicas > 0)
        keys = (*keys, barrier_beside(keys[0])) if keys else keys
        return self._persist(("EVALSHA", digest, len(keys), *keys, *args), replicas, source)

    async def _persist(self, command: Command, replicas: int, source: str = "") -> Any:
        if self._precondition:
            await self._precondition()
            self._precondition = None
        deadline, reconnected = None, False
        while True:
            try:
                if node := self._topology.only_node:
                    return await node.call(*command, replicas=replicas)
                return await self._route(command, replicas)
            except Unreachable:
                if reconnected:
                    raise
                reconnected = True
            except NotNow:
                deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_PAUSE_SECONDS)
            except StoreError as error:
                if not (source and isinstance(error.__cause__, exceptions.NoScriptError)):
                    raise
                return await self._persist(("EVAL", source, *command[2:]), replicas)
            await self._topology.refresh()

    async def _route(self, command: Command, replicas: int) -> Any:
        slot = None if self._topology.is_single else slot_of(command)
        node, asking = await self._topology.node_for(slot), False
        for _ in range(_REDIRECTS):
            try:
                return await node.call(*command, asking=asking, replicas=replicas)
            except NotNow as error:
                if not isinstance(redirect := error.__cause__, exceptions.AskError):
                    raise
            endpoint = Endpoint(redirect.host or node.endpoint.host, redirect.port)
            node = self._topology.node_at(endpoint)
            asking = not isinstance(redirect, exceptions.MovedError)
            if not asking:
                self._topology.note_move(redirect.slot_id, endpoint)
        return await node.call(*command, asking=asking, replicas=replicas)

    async def call_primaries(self, *command: Argument) -> dict[str, Any]:
        """Each primary's reply, by a name for it that is fit to show."""
        primaries = await self._topology.primaries()
        return {node.where: await _call_on(node, *command) for node in primaries}

    async def scan(self, pattern: str) -> AsyncIterator[bytes]:
        """Matching keys. One may come twice, and one whose slot moves meanwhile may be missed."""
        for node in await self._topology.primaries():
            cursor = None
            while cursor != b"0":
                page = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1000)
                # No second try midway: a cursor means nothing to a server that has restarted.
                cursor, keys = await (node.call(*page) if cursor else _call_on(node, *page))
                for key in keys:
                    yield key

    async def subscribe(self, channels: list[str], notify: Notify) -> None:
        """Report messages until cancelled, and None on each connection, as some may be missed."""
        await follow(self._topology, channels, notify)

    async def close(self) -> None:
        await self._topology.close()


async def _call_on(node: Node, *command: Argument) -> Any:
    """With a second try for a stale connection."""
    try:
        return await node.call(*command)
    except Unreachable:
        return await node.call(*command)
