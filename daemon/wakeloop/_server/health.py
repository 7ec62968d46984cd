"""Probes. They need no token, and say nothing that is private."""

from contextlib import suppress

import anyio
from aiohttp import web

from .._core.errors import StoreError
from .._ingest.sources import Rejected
from .call import Call
from .replies import json_reply
from .schemas import Health

_PING_SECONDS = 0.5  # Kubernetes waits one second for a probe
_HOPELESS_FAILURES = 5  # in a row


def _refuse_if_failing(call: Call, times: int) -> None:
    for name, count in call.engine.supervisor.failures.items():
        if count >= times:
            raise Rejected(503, f"The task {name!r} died {count} time(s). The log has the cause.")


async def alive(call: Call) -> web.Response:
    """200 while the process is up, unless one of its own tasks keeps dying."""
    _refuse_if_failing(call, _HOPELESS_FAILURES)
    return json_reply(Health("ok"))


async def ready(call: Call) -> web.Response:
    """200 while events can be stored and work is taken, with each pull source's health.

    With `--role ingest` it is 200 while Redis is down, so that deliveries still reach the spool.
    It is 200 while the archive is down, since events are stored and awake instances go on.
    """
    _refuse_if_failing(call, 1)
    if call.engine.capacity.draining:
        raise Rejected(503, "The daemon is shutting down.")
    spools = call.service.role == "ingest" and call.service.intake.spool.is_usable
    reachable = False
    with anyio.move_on_after(_PING_SECONDS if spools else None), suppress(StoreError):
        await call.engine.store.ping()
        reachable = True
    if not (reachable or spools):
        raise Rejected(503, "Redis cannot be reached. The daemon's log has the cause.")
    listeners = call.service.listeners
    sources = {each.source.name: "failing" if each.problem else "ok" for each in listeners}
    health = Health("ok" if reachable else "spooling", sources)
    if (archive := call.engine.store.archive).location:
        health.archive = "down" if archive.problem else "ok"
    return json_reply(health)
