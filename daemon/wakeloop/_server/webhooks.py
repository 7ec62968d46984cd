"""`POST /webhooks/NAME`: verify, store or spool, and only then answer 200."""

import logging
from collections.abc import Sequence
from typing import NamedTuple, cast, get_args

from aiohttp import web
from msgspec.structs import replace

from .. import _usercode
from .._config import Limits, env
from .._core.events import Event
from .._ingest.router import Outcome, Routed
from .._ingest.sources import PushSource, Rejected, Reply, Request
from .._tasks import for_a_sender
from .bodies import read_request
from .call import Call
from .connections import CONNECTION
from .replies import EXPECTED, json_reply, status_of
from .schemas import Accepted, EventReceipt, Target
from .service import Service

_BEST_FIRST = get_args(Outcome)
# Where senders put a delivery's id. A refused one has no event to take it from.
_ID_HEADERS = ("X-GitHub-Delivery", "Webhook-Id", "Idempotency-Key", "Ce-Id", "X-Request-Id")


class _Received(NamedTuple):
    """What a source made of a request: events to store, and its own answer if it has one."""

    events: list[Event]
    reply: Reply | None


async def receive(call: Call) -> web.Response:
    """Take a delivery from a push source."""
    return await deliver(call.service, call.request.match_info["source"], call.request)


async def deliver(service: Service, name: str, request: web.Request) -> web.Response:
    try:
        return await _receive(service, name, request)
    except EXPECTED as error:
        if name in service.router.sources:
            _note(service, name, request, error)
        raise


def _note(service: Service, name: str, request: web.Request, error: Exception) -> None:
    status, message = status_of(error), "Refused a delivery to %r with %d: %s"
    # Each status has its own allowance, so that strangers' 401s cannot hide a 503.
    service.throttles[f"{name} {status}"].log(logging.WARNING, message, name, status, error)
    id = next(filter(None, map(request.headers.get, _ID_HEADERS)), "")
    service.delivery_log.refused(name, status, str(error), id.strip())


async def _receive(service: Service, name: str, request: web.Request) -> web.Response:
    if service.role == "worker":
        raise Rejected(
            404, "This daemon has --role worker. Send webhooks to one with --role ingest or all."
        )
    router = service.router
    if (source := router.push_sources.get(name)) is None:
        raise Rejected(
            404,
            f"There is no webhook source named {name[:100]!r}. "
            "Check the URL; a source is served once a Route uses it.",
        )
    events, reply = await request[CONNECTION].verify(_ask(service, source, request))
    try:
        routed = await for_a_sender(service.intake.accept(router, name, events))
    except TypeError as error:
        raise Rejected(503, f"{error} Fix the source, then send it again.") from None
    except ValueError as error:
        raise error if isinstance(error, EXPECTED) else Rejected(400, str(error)) from None
    return _as_response(reply) if reply else json_reply(accepted(routed))


async def _ask(service: Service, source: PushSource, request: web.Request) -> _Received:
    limits = _limits_for(source, service.engine.limits)
    read = await read_request(request, limits)
    try:
        asked = _usercode.finish(_call(source, read), limits.upload_seconds, source.name)
        return cast(_Received, await asked)
    except _usercode.TimedOut:
        cause = f"The source took too long ({limits.cite('upload_seconds')})."
    except _usercode.Raised as raised:
        if isinstance(raised.error, Rejected):
            raise raised.error from None
        failures = service.throttles[f"{source.name} raised"]
        trace = _usercode.users_traceback(raised.error)
        failures.log(logging.ERROR, "The source %r raised.\n%s", source.name, trace)
        # The sender is not yet known to be genuine, so it is not told what was raised.
        cause = f"The source raised {type(raised.error).__name__}; see the daemon's log."
    raise Rejected(503, cause)


async def _call(source: PushSource, request: Request) -> _Received:
    received = await source.receive(request)
    if isinstance(received, Reply):
        return _Received([], received)
    acknowledge = getattr(source, "acknowledge", None)
    return _Received(list(received), acknowledge(request) if acknowledge else None)


def _limits_for(source: PushSource, limits: Limits) -> Limits:
    """A source may replace the default limit on bodies, but not one that the operator has set."""
    wanted = getattr(source, "max_body_bytes", None)
    if wanted and not env("WAKELOOP_MAX_BODY_BYTES", None):
        return replace(limits, body_bytes=wanted)
    return limits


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
    best: Outcome = min([each.status for each in events], key=_BEST_FIRST.index, default="ignored")
    return Accepted(best, events)
