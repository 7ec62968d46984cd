"""`POST /webhooks/NAME`: verify, route, store, and only then answer 200."""

import logging
from collections.abc import Sequence
from typing import get_args

from aiohttp import web

from .._core.errors import StoreError
from .._core.events import Event
from .._ingest.refusals import note_refusal
from .._ingest.router import Outcome, Routed
from .._ingest.sources import PushSource, Rejected, Reply, Request
from .._ingest.spool import SpoolError
from .._usercode import describe, users_traceback
from .bodies import read_request
from .call import Call
from .replies import EXPECTED, json_reply, status_of
from .schemas import Accepted, EventReceipt, Target
from .service import Service

log = logging.getLogger("wakeloop")


async def receive(call: Call) -> web.Response:
    """Take a delivery from a push source."""
    service, request, name = call.service, call.request, call.request.match_info["source"]
    try:
        return await _receive(service, name, request)
    except EXPECTED as error:
        status = status_of(error)
        if name in service.router.sources:
            log.warning("Refused a delivery to %r with %d: %s", name, status, error)
            if not isinstance(error, StoreError | SpoolError):
                await note_refusal(service.engine.store, name, status, str(error))
        raise


async def _receive(service: Service, name: str, request: web.Request) -> web.Response:
    source = service.router.sources.get(name)
    if not isinstance(source, PushSource):
        raise Rejected(
            404,
            f"There is no webhook source named {name[:100]!r}. "
            "Check the URL; a source is served once a Route uses it.",
        )
    received = await _ask(source, await read_request(request, service.engine.limits))
    if isinstance(received, Reply):
        return _as_response(received)
    try:
        return json_reply(accepted(await service.intake.accept(service.router, name, received)))
    except TypeError as error:
        raise Rejected(503, f"{error} Mend the source, then send it again.") from None
    except ValueError as error:
        raise error if isinstance(error, EXPECTED) else Rejected(400, str(error)) from None


async def _ask(source: PushSource, request: Request) -> Sequence[Event] | Reply:
    try:
        received = await source.receive(request)
        return received if isinstance(received, Reply) else list(received)
    except Rejected:
        raise
    except Exception as error:
        log.error("The source %r raised.\n%s", source.name, users_traceback(error))
        # The sender is not yet known to be genuine, so it is not told what was raised.
        cause = f"The source raised {describe(error).partition(':')[0]}; see the daemon's log."
        raise Rejected(503, cause) from None


def _as_response(reply: Reply) -> web.Response:
    if isinstance(reply.body, str):
        response = web.Response(text=reply.body, status=reply.status)
    elif isinstance(reply.body, bytes):
        response = web.Response(body=reply.body, status=reply.status)
    else:
        response = json_reply(reply.body, reply.status)
    response.headers.update(reply.headers)
    return response


def accepted(routed: Sequence[Routed]) -> Accepted:
    events = [
        EventReceipt(
            id=each.event.id,
            type=each.event.type,
            status=each.outcome,
            instances=[Target(*address) for address in each.stored],
        )
        for each in routed
    ]
    best = min((each.outcome for each in routed), key=get_args(Outcome).index, default=None)
    return Accepted(best or "ignored", events)
