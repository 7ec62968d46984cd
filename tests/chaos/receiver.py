"""Where the daemons' notifications go: one server that answers, and one that does not."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web

from support.web import serving


class Receiver:
    def __init__(self):
        self.bodies = []  # of the notifications that it accepted

    @asynccontextmanager
    async def serving(self):
        async with serving(self._accept) as healthy, serving(_misbehave) as unhealthy:
            self.healthy_url = f"http://127.0.0.1:{healthy}"
            self.unhealthy_url = f"http://127.0.0.1:{unhealthy}"
            yield self

    async def _accept(self, request):
        self.bodies.append(await request.text())
        return web.Response(status=204)


async def _misbehave(request):
    if request.path == "/hung":
        await asyncio.Event().wait()  # cancelled when the daemon hangs up
    return web.Response(status=429, headers={"Retry-After": "999999999"})
