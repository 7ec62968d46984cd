"""The HTTP proxy through which commands reach the hosts that are listed, and no others."""

import asyncio
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio
from anyio.abc import ByteStream, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from ..._core.errors import SetupError
from .._addresses import Allowed, as_address, resolve

_ENTRY = re.compile(r"((?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:]+\])(?::(\d{1,5}))?", re.ASCII)
_MAX_CONNECTIONS = 64  # of one command. More wait, so that it cannot use up the daemon's files
_MAX_HEAD_BYTES = 64 * 1024
_MAX_NOTED = 10
_CONNECT_SECONDS = 30
_OURS = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")
_BROKEN = (OSError, anyio.BrokenResourceError, anyio.EndOfStream, anyio.IncompleteRead)


class _Entry(NamedTuple):
    host: str
    ports: tuple[int, ...]


class _Refusal(Exception):
    """Its arguments are a status and a reason."""


class Hosts:
    """The entries of `network=`."""

    def __init__(self, entries: Sequence[str]) -> None:
        if not isinstance(entries, list | tuple):
            raise SetupError('Workspace takes network= as a list, such as ["pypi.org"].')
        self.listed = tuple(str(entry).strip().lower() for entry in entries)
        self._entries: list[_Entry] = []
        for entry in self.listed:
            if not (found := _ENTRY.fullmatch(entry)) or not 0 < int(found[2] or 1) < 65536:
                raise SetupError(
                    "An entry of network= is not a host. Write it as in pypi.org, *.npmjs.org or "
                    "10.1.2.3:8080, with no scheme, path or credentials."
                )
            ports = (int(found[2]),) if found[2] else (80, 443)
            self._entries.append(_Entry(found[1].strip("[]"), ports))

    async def addresses(self, host: str, port: int) -> list[str]:
        """Where it may be reached. A name that only a wildcard lists must be a public one."""
        names = [entry.host for entry in self._entries if port in entry.ports]
        if host in names:
            return [host]
        if as_address(host) or not any(n[0] == "*" and host.endswith(n[1:]) for n in names):
            return []
        return [str(each) for each in await resolve(host) if Allowed(()).includes(host, each)]


class Proxy:
    """One command's."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self.refused: set[str] = set()

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        room = asyncio.Semaphore(_MAX_CONNECTIONS)

        async def answer(connection: socket.socket) -> None:
            try:
                with suppress(*_BROKEN, ValueError):  # a client that has already hung up
                    async with await SocketStream.from_socket(connection) as client:
                        await self._answer(client)
            finally:
                room.release()

        async with anyio.create_task_group() as tasks:
            while True:
                await anyio.wait_readable(listener)
                await room.acquire()
                try:
                    tasks.start_soon(answer, listener.accept()[0])
                except OSError:  # the client has gone, or the daemon is out of files
                    room.release()
                    await anyio.sleep(0.05)

    async def _answer(self, client: SocketStream) -> None:
        incoming = BufferedByteReceiveStream(client)
        try:
            host, port, head = await _read_request(incoming)
            server = await self._connect(host, port)
        except _Refusal as refusal:
            status, why = refusal.args
            await client.send(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{why}\n".encode())
            return
        async with server:
            if head is None:
                await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
            if first := (head or b"") + incoming.buffer:
                await server.send(first)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_forward, client, server)
                await _forward(server, client)
                tasks.cancel_scope.cancel()

    async def _connect(self, host: str, port: int) -> SocketStream:
        try:
            with anyio.fail_after(_CONNECT_SECONDS):
                addresses = await self._hosts.addresses(host, port)
                for address in addresses[:-1]:
                    with suppress(OSError):
                        return await anyio.connect_tcp(address, port)
                if addresses:
                    return await anyio.connect_tcp(addresses[-1], port)
        except (OSError, UnicodeError) as error:
            raise _Refusal("502 Bad Gateway", f"Cannot reach {host}:{port}: {error!r}") from None
        if len(self.refused) < _MAX_NOTED:
            self.refused.add(f"{host[:100]}:{port}")
        raise _Refusal("403 Forbidden", f"This workspace may not reach {host}:{port}.")


async def _read_request(incoming: BufferedByteReceiveStream) -> tuple[str, int, bytes | None]:
    """The host, the port, and the head to send there. A tunnel has none."""
    try:
        line, *fields = (await incoming.receive_until(b"\r\n\r\n", _MAX_HEAD_BYTES)).split(b"\r\n")
        method, target, version = line.decode("ascii").split(" ")
        url = urlsplit(f"https://{target}" if method == "CONNECT" else target)
        host, port = (url.hostname or "").removesuffix("."), url.port
    except (ValueError, anyio.DelimiterNotFound):
        raise _Refusal("400 Bad Request", "This is no HTTP request.") from None
    if not re.fullmatch(r"[\w.:-]+", host) or (method != "CONNECT" and url.scheme != "http"):
        raise _Refusal("400 Bad Request", "Ask for an http:// URL, or use CONNECT.")
    if method == "CONNECT":
        return host, port or 443, None
    path = (url.path or "/") + f"?{url.query}" * bool(url.query)
    authority = url.netloc.rpartition("@")[2]
    start = f"{method} {path} {version}\r\nHost: {authority}\r\nConnection: close".encode()
    kept = [field for field in fields if field.partition(b":")[0].strip().lower() not in _OURS]
    return host, port or 80, b"\r\n".join([start, *kept, b"", b""])


async def _forward(source: ByteStream, target: ByteStream) -> None:
    with suppress(*_BROKEN):
        async for chunk in source:
            await target.send(chunk)
        await target.send_eof()
