"""The bytes on a connection that redis-py has set up, with its TLS, login and database.

Its own way to send and read costs a task, a timer and five calls for each reply, and a turn waits
for three replies in a row. So the socket is taken over here, and hiredis is used directly.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, cast

import hiredis
from redis import exceptions
from redis.asyncio.connection import Connection, DefaultParser

Argument = str | bytes | int | float
Command = Sequence[Argument]

pack = cast(Callable[[Command], bytes], hiredis.pack_command)
_INCOMPLETE = object()


class Wire(asyncio.Protocol):
    """`on_reply` gets each reply in turn, an error too. Once closed, it calls nothing more."""

    def __init__(
        self,
        connection: Connection,
        on_reply: Callable[[Any], None],
        on_loss: Callable[[Exception], None],
    ) -> None:
        self._on_reply, self._on_loss = on_reply, on_loss
        self._is_open = True
        self._reader = hiredis.Reader(
            protocolError=exceptions.InvalidResponse,
            replyError=DefaultParser.parse_error,
            notEnoughData=_INCOMPLETE,
        )
        self._writer = cast(asyncio.StreamWriter, connection._writer)  # closes when collected
        connection._writer = None
        self._transport = cast(asyncio.Transport, self._writer.transport)
        self._transport.set_protocol(self)

    def send(self, commands: bytes) -> None:
        if self._transport.is_closing():
            self.connection_lost(None)
        else:
            self._transport.write(commands)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while self._is_open and (reply := self._reader.gets()) is not _INCOMPLETE:
                self._on_reply(reply)
        except exceptions.InvalidResponse as error:
            self.connection_lost(error)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._is_open:
            self._on_loss(exc or ConnectionError("the server closed the connection"))

    def close(self) -> None:
        self._is_open = False
        self._transport.abort()
