"""One connection to a server: its socket, TLS and login, and the replies as hiredis reads them.

redis-py's connections cost a task and a timer for each reply. So it only reads the URL, makes the
TLS context and names the errors.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import anyio
import hiredis
from redis import exceptions
from redis.asyncio.connection import DefaultParser, SSLConnection

from .url import Endpoint

Argument = str | bytes | int | float
Command = Sequence[Argument]
OnReply = Callable[[Any], None]
OnLoss = Callable[[Exception], None]

TIMEOUT_SECONDS = 4  # two tries fit in the ten seconds that GitHub waits for an answer
OUT_OF_TURN = "the server sent a reply that nothing asked for"
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_INCOMPLETE = object()

pack = cast(Callable[[Command], bytes], hiredis.pack_command)


class Wire(asyncio.Protocol):
    """`on_reply` gets each reply in turn, an error too. Once closed, it calls nothing more."""

    def __init__(self, on_reply: OnReply, on_loss: OnLoss) -> None:
        self.on_reply, self.on_loss = on_reply, on_loss
        self.loop = asyncio.get_running_loop()
        self._is_open = True
        self._reader = hiredis.Reader(
            protocolError=exceptions.InvalidResponse,
            replyError=DefaultParser.parse_error,
            notEnoughData=_INCOMPLETE,
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def send(self, commands: bytes) -> None:
        if self._transport.is_closing():
            self.connection_lost(None)
        else:
            self._transport.write(commands)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while self._is_open and (reply := self._reader.gets()) is not _INCOMPLETE:
                self.on_reply(reply)
        except exceptions.InvalidResponse as error:
            self.connection_lost(error)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._is_open:
            self.on_loss(exc or ConnectionError("the server closed the connection"))

    def close(self) -> None:
        self._is_open = False
        self._transport.abort()


async def connect(
    endpoint: Endpoint, options: dict[str, Any], on_reply: OnReply, on_loss: OnLoss
) -> Wire:
    """Connect, log in and select the database, as the URL's options say."""
    replies: asyncio.Queue[Any] = asyncio.Queue()
    wire = Wire(replies.put_nowait, replies.put_nowait)
    with anyio.fail_after(TIMEOUT_SECONDS):
        await _open(wire, endpoint, options)
        try:
            for command in _handshake(options):
                wire.send(pack(command))
                if isinstance(reply := await replies.get(), Exception):
                    raise reply
            if not replies.empty():  # as from a server that is full, which says so and hangs up
                unasked = replies.get_nowait()
                raise unasked if isinstance(unasked, Exception) else ConnectionError(OUT_OF_TURN)
        except BaseException:
            wire.close()
            raise
    wire.on_reply, wire.on_loss = on_reply, on_loss
    return wire


async def _open(wire: Wire, endpoint: Endpoint, options: dict[str, Any]) -> None:
    loop, (host, port) = asyncio.get_running_loop(), endpoint
    if port is None:
        await loop.create_unix_connection(lambda: wire, host)
        return
    transport, _ = await loop.create_connection(lambda: wire, host, port, ssl=_tls(options))
    if options.get("socket_keepalive", True) and not transport.is_closing():
        _keep_alive(transport.get_extra_info("socket"))


def _tls(options: dict[str, Any]) -> ssl.SSLContext | None:
    if options.get("connection_class") is not SSLConnection:
        return None
    settings = {name: value for name, value in options.items() if name.startswith("ssl_")}
    return SSLConnection(**settings).ssl_context.get()


def _keep_alive(connected: socket.socket) -> None:
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):  # macOS lacks the first
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _handshake(options: dict[str, Any]) -> Iterator[Command]:
    user, password = options.get("username"), options.get("password")
    if user:
        yield "AUTH", user, password or ""
    elif password:
        yield "AUTH", password
    if name := options.get("client_name"):
        yield "CLIENT", "SETNAME", name
    if database := options.get("db"):
        yield "SELECT", database
