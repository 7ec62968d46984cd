"""A connection to Redis that every task shares.

Commands that arrive while a batch is on the wire go out together as the next batch. That costs a
third of the CPU of a connection per task, and a caller can be cancelled at any moment without
breaking the connection for others.
"""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import anyio
from redis import exceptions
from redis.asyncio import Connection, ConnectionPool

from .._config import keep_secret, mask
from .._core.errors import SetupError, StoreError

Argument = str | bytes | int | float
TIMEOUT_SECONDS = 4  # two tries fit in the ten seconds that GitHub waits for an answer
_BROKEN = (exceptions.RedisError, OSError, TimeoutError)


class Unreachable(StoreError):
    """The connection failed. A command that was on it may or may not have run."""


def public_url(url: str) -> str:
    """The URL without its credentials and options."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}" if rest else "that address"


@cache
def _script(name: str, grows: bool) -> tuple[str, str]:
    """Source and digest. At Redis's memory limit, only a script that `grows` is refused."""
    folder = files(__package__) / "lua"
    shebang = "#!lua" if grows else "#!lua flags=allow-oom"
    parts = (shebang, (folder / "_shared.lua").read_text(), (folder / f"{name}.lua").read_text())
    source = "\n".join(parts)
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


class Link:
    def __init__(self, url: str, replicas: int = 0) -> None:
        self.url = url
        self.replicas = replicas
        try:
            self._pool = ConnectionPool.from_url(url)
            keep_secret("REDIS_PASSWORD", urlsplit(url).password or "")
        except ValueError:
            raise SetupError(
                "That is not a Redis URL. Write redis://HOST:PORT, rediss://... for TLS, or "
                "unix:///PATH, and percent-encode any special character in a password."
            ) from None
        self._pool.connection_kwargs.update(
            protocol=2,
            decode_responses=False,
            socket_timeout=None,
            socket_connect_timeout=TIMEOUT_SECONDS,
        )
        self.database = int(self._pool.connection_kwargs.get("db", 0))
        self._connection = self._connect()
        self._queue: list[tuple[Sequence[Argument], asyncio.Future[Any]]] = []
        self._pump: asyncio.Task[None] | None = None

    def _connect(self) -> Connection:
        connection: Connection = self._pool.make_connection()  # type: ignore[no-untyped-call]
        return connection

    async def call(self, *command: Argument) -> Any:
        """Send a command that is safe to send twice, as a stale connection needs a second try."""
        try:
            return await self._submit(command)
        except Unreachable:
            return await self._submit(command)

    async def script(
        self,
        name: str,
        keys: Sequence[str],
        args: Sequence[Argument],
        grows: bool = False,
        durable: bool = False,
    ) -> Any:
        source, digest = _script(name, grows)
        try:
            return await self.call("EVALSHA", digest, len(keys), *keys, *args)
        except StoreError as error:
            if not isinstance(error.__cause__, exceptions.NoScriptError):
                raise
        return await self.call("EVAL", source, len(keys), *keys, *args)

    def _submit(self, command: Sequence[Argument]) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        self._queue.append((command, reply))
        if self._pump is None or self._pump.done():
            self._pump = loop.create_task(self._drain(), name="wakeloop redis link")
        return reply

    async def _drain(self) -> None:
        while self._queue:
            batch, self._queue = self._queue, []
            try:
                await self._exchange(batch)
            except Exception as error:
                await self._connection.disconnect(nowait=True)
                for _, reply in batch:
                    if not reply.done():
                        reply.set_exception(self._explain(error))

    async def _exchange(self, batch: list[tuple[Sequence[Argument], asyncio.Future[Any]]]) -> None:
        connection, loop = self._connection, asyncio.get_running_loop()
        async with asyncio.timeout(TIMEOUT_SECONDS) as timeout:
            packed = connection.pack_commands(command for command, _ in batch)
            await connection.send_packed_command(packed, check_health=False)
            for number, (_, reply) in enumerate(batch, 1):
                try:
                    result = await connection.read_response()
                except exceptions.ResponseError as error:
                    if not reply.done():
                        reply.set_exception(self._explain(error))
                else:
                    if not reply.done():
                        reply.set_result(result)
                if number % 64 == 0:
                    timeout.reschedule(loop.time() + TIMEOUT_SECONDS)

    def _explain(self, cause: Exception) -> StoreError:
        where, said = public_url(self.url), mask(str(cause)).rstrip(".") or "no answer in time"
        error: StoreError
        if isinstance(cause, exceptions.AuthenticationError | exceptions.NoPermissionError):
            error = StoreError(
                f"Redis at {where} refused the login ({said}). "
                "Put the right user and password in the URL: redis://USER:PASSWORD@HOST."
            )
        elif isinstance(cause, exceptions.OutOfMemoryError):
            error = StoreError(f"Redis at {where} is full. Raise maxmemory, or remove instances.")
        elif isinstance(cause, exceptions.ResponseError):
            error = StoreError(f"Redis at {where} refused a command: {said}.")
        else:
            error = Unreachable(
                f"Cannot reach Redis at {where} ({said}). "
                "Start it, or correct --redis or WAKELOOP_REDIS_URL."
            )
        error.__cause__ = cause
        return error

    async def subscribe(self, channels: list[str], notify: Callable[[bytes | None], None]) -> None:
        """Report messages until cancelled, and None on each connection, as some may be missed."""
        while True:
            connection = self._connect()
            try:
                await connection.send_command("SUBSCRIBE", *channels)
                while True:
                    message = await connection.read_response(timeout=15)
                    if message is None:
                        await connection.send_command("PING")  # finds a link that died in silence
                    elif message[0] == b"message":
                        notify(message[2])
                    elif message[0] == b"subscribe" and message[2] == len(channels):
                        notify(None)
            except _BROKEN:
                await anyio.sleep(0.5)
            finally:
                with anyio.CancelScope(shield=True):
                    await connection.disconnect(nowait=True)

    async def close(self) -> None:
        if self._pump:
            self._pump.cancel()
            await asyncio.wait([self._pump])
        await self._connection.disconnect(nowait=True)
