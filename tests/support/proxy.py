"""A loopback proxy in front of Redis that can lose a reply or cut the link."""

import asyncio
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._port, self._writers = port, set()
        self.lose_reply_to = None  # bytes: the next request that holds them is run, unanswered
        self.lost = 0
        self._down = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.cut()
        self._server.close()

    def cut(self):
        self._down = True
        for writer in self._writers:
            writer.transport.abort()

    def mend(self):
        self._down = False

    async def _relay(self, from_client, to_client):
        if self._down:
            return to_client.transport.abort()
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers |= {to_client, to_redis}
        losing = False

        async def pump(reader, writer):
            nonlocal losing
            with suppress(OSError):
                while data := await reader.read(65536):
                    if writer is to_client and losing and b"NOSCRIPT" not in data:
                        self.lose_reply_to, self.lost = None, self.lost + 1
                        break
                    if writer is to_redis:
                        losing = bool(self.lose_reply_to) and self.lose_reply_to in data
                    writer.write(data)
            to_client.close()
            to_redis.close()

        await asyncio.gather(pump(from_client, to_redis), pump(from_redis, to_client))
