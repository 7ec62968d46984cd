"""A web server on loopback whose handlers a test writes."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def serving(handler):
    """Answer every request with `handler`. Gives the port."""
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
