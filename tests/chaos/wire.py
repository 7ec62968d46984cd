"""A loopback proxy between one daemon and a Redis that may itself be down."""

import asyncio
from contextlib import contextmanager, suppress


class Wire:
    def __init__(self, port):
        self.drop_reply_to = None  # bytes: the next request that holds them is run, unanswered
        self._port, self._writers = port, set()
        self._is_cut = False
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        with self.cut():
            self._server.close()

    @contextmanager
    def cut(self):
        """Reset every connection, and each new one."""
        self._is_cut = True
        for writer in self._writers:
            writer.transport.abort()
        try:
            yield
        finally:
            self._is_cut = False

    @contextmanager
    def stalled(self):
        """Hold all bytes back. They arrive afterwards, even if their sender has given up."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    async def _relay(self, from_daemon, to_daemon):
        try:
            from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._port)
        except OSError:
            return to_daemon.transport.abort()
        ends, doomed = {to_daemon, to_redis}, False

        async def pump(reader, writer):
            nonlocal doomed
            with suppress(OSError):
                while (data := await reader.read(2**16)) and not self._is_cut:
                    await self._flowing.wait()
                    if writer is to_redis:
                        doomed = bool(self.drop_reply_to) and self.drop_reply_to in data
                    elif doomed and data.startswith(b"*"):  # a script's result, not an error
                        self.drop_reply_to = None
                        break
                    if writer.is_closing():
                        break
                    writer.write(data)
            for end in ends:
                end.close()

        self._writers |= ends
        with suppress(asyncio.CancelledError):  # Python 3.11 logs a handler that ends cancelled
            await asyncio.gather(pump(from_daemon, to_redis), pump(from_redis, to_daemon))
        self._writers -= ends
