"""Probes. They need no token, and say nothing that is private."""

from aiohttp import web

from .._core.errors import StoreError
from .._ingest.sources import Rejected
from .call import Call
from .replies import json_reply
from .schemas import Health


async def alive(call: Call) -> web.Response:
    """200 while the process is up."""
    return json_reply(Health("ok"))


async def ready(call: Call) -> web.Response:
    """200 while events can be stored and work is taken, with each pull source's health."""
    if call.engine.draining:
        raise Rejected(503, "The daemon is shutting down.")
    try:
        await call.engine.store.ping()
    except StoreError:
        raise Rejected(503, "Redis cannot be reached. The daemon's log has the cause.") from None
    listeners = call.service.listeners
    sources = {each.source.name: "failing" if each.problem else "ok" for each in listeners}
    return json_reply(Health("ok", sources))
