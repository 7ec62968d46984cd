"""Listen to channels, on whichever node is a primary now. A Cluster's nodes all hear a message."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import anyio
from redis import exceptions

from ...._core.errors import StoreError
from .node import CHECK_SECONDS, CHECKS
from .topology import Topology
from .wire import connect, pack

Notify = Callable[[bytes | None], None]


async def follow(topology: Topology, channels: list[str], notify: Notify) -> None:
    while True:
        try:
            await _listen(topology, channels, notify)
        except (StoreError, exceptions.RedisError, OSError):
            await anyio.sleep(CHECK_SECONDS)
            await topology.refresh()


async def _listen(topology: Topology, channels: list[str], notify: Notify) -> None:
    """Returns when another node is the one to listen to."""
    errors: list[Exception] = []
    silent_checks = CHECKS  # as after a PING, since SUBSCRIBE must be answered too

    def on_reply(reply: Any) -> None:
        nonlocal silent_checks
        silent_checks = 0
        if isinstance(reply, Exception):
            errors.append(reply)
        elif reply[0] == b"message":
            notify(reply[2])
        elif reply[0] == b"subscribe" and reply[2] == len(channels):
            notify(None)

    node = await topology.node_for(None)
    with closing(await connect(node.endpoint, node.options, on_reply, errors.append)) as wire:
        wire.send(pack(("SUBSCRIBE", *channels)))
        while await topology.node_for(None) is node:
            await anyio.sleep(CHECK_SECONDS)
            silent_checks += 1
            if errors:
                raise errors[0]
            if silent_checks == CHECKS:
                wire.send(pack(("PING",)))  # finds a connection that died in silence
            elif silent_checks == 2 * CHECKS:
                raise TimeoutError
