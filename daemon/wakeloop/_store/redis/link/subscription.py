"""Listen to channels, on whichever node is a primary now. A Cluster's nodes all hear a message."""

import asyncio
import time
from collections.abc import Callable

import anyio
from redis import exceptions

from ...._core.errors import StoreError
from .node import TIMEOUT_SECONDS
from .topology import Topology

Notify = Callable[[bytes | None], None]
_LOOK_SECONDS = 0.5


async def follow(topology: Topology, channels: list[str], notify: Notify) -> None:
    while True:
        try:
            await _listen(topology, channels, notify)
        except (StoreError, exceptions.RedisError, OSError):
            await anyio.sleep(_LOOK_SECONDS)
            await topology.refresh()


async def _listen(topology: Topology, channels: list[str], notify: Notify) -> None:
    """Returns when another node is the one to listen to."""
    node = await topology.node_for(None)
    connection = node.new_connection()
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await connection.send_command("SUBSCRIBE", *channels)
        deadline, pinged = time.monotonic() + TIMEOUT_SECONDS, True
        while await topology.node_for(None) is node:
            message = await connection.read_response(timeout=_LOOK_SECONDS)
            if message is not None:
                deadline, pinged = time.monotonic() + TIMEOUT_SECONDS, False
                if message[0] == b"message":
                    notify(message[2])
                elif message[0] == b"subscribe" and message[2] == len(channels):
                    notify(None)
            elif time.monotonic() > deadline:
                if pinged:
                    raise TimeoutError
                await connection.send_command("PING")  # finds a link that died in silence
                deadline, pinged = time.monotonic() + TIMEOUT_SECONDS, True
    finally:
        with anyio.CancelScope(shield=True):
            await connection.disconnect(nowait=True)
