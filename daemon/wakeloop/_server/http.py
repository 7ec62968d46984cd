"""The aiohttp application: the routes, behind the token, and the console."""

from collections.abc import Awaitable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler

from .._ingest.sources import Rejected
from .._store.mailbox import acting
from .._tasks import background
from .access import Caller, Scope
from .call import Call
from .connections import CONNECTION
from .console import add_console
from .finding import refuse_search
from .openapi import document
from .origins import allow_origins
from .reading import list_instances
from .replies import as_problems, json_reply, problem
from .routes import ENDPOINTS, Endpoint
from .service import SERVICE, Service
from .telemetry import Telemetry
from .telemetry.http import TELEMETRY, observed
from .tokens import ENDED
from .webhooks import deliver

_STRANGER = Caller("chat", Scope((), ""))  # reaches nothing
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_RESPONSE = web.RequestKey("response", web.StreamResponse)


def make_http_app(service: Service, origins: Collection[str] = ()) -> web.Application:
    app = web.Application(middlewares=[observed, as_problems])
    app[SERVICE] = service
    app[TELEMETRY] = service.engine.services.observer = Telemetry()
    for endpoint in ENDPOINTS:
        path = endpoint.path.replace("}", ":[^/]+}")  # the default pattern leaves out braces
        app.router.add_route(endpoint.method, path, partial(_handle, endpoint))
    app.router.add_get("/openapi.json", _describe)
    add_console(app)
    allow_origins(app, origins)
    app.on_response_prepare.append(_note_response)
    return app


def webhooks_first(app: web.Application, routed: Handler) -> Handler:
    """Take a plain delivery straight to its source, past aiohttp's router and the middleware."""
    service, telemetry = app[SERVICE], app[TELEMETRY]

    async def direct(name: str, request: web.Request) -> web.StreamResponse:
        response = await as_problems(request, partial(deliver, service, name))
        telemetry.deliveries[name, str(response.status)] += 1
        return response

    def handle(request: web.Request) -> Awaitable[web.StreamResponse]:
        before, _, name = request.path.partition("/webhooks/")
        is_plain = request.method == "POST" and "Expect" not in request.headers
        is_delivery = is_plain and not before and name in service.router.push_sources
        return direct(name, request) if is_delivery else routed(request)

    return routed if telemetry.tracing else handle


async def _handle(endpoint: Endpoint, request: web.Request) -> web.StreamResponse:
    if not endpoint.needs_token:
        return await endpoint.handler(Call(request, _STRANGER))
    try:
        caller = await request.app[SERVICE].tokens.caller(request.headers.get("Authorization", ""))
    except Rejected as refusal:
        return problem(401, str(refusal), _CHALLENGE)
    call = Call(request, caller)
    if caller.scope or (caller.role == "review" and endpoint.method != "GET"):
        call.require(endpoint.roles)
    request[CONNECTION].vouch()
    if endpoint.handler is not list_instances:
        refuse_search(call)
    await call.locate()
    if caller.scope is None:
        return await endpoint.handler(call)
    with _counted(call):
        return await _while_valid(endpoint, call)


@contextmanager
def _counted(call: Call) -> Iterator[None]:
    """A scoped token is in a stranger's hands, and must not take every connection."""
    requests, id, limits = call.service.requests, call.caller.id, call.engine.limits
    if requests[id] >= limits.scoped_token_requests:
        limit = limits.cite("scoped_token_requests")
        raise Rejected(503, f"This token has too many requests open ({limit}). Close some.")
    requests[id] += 1
    try:
        yield
    finally:
        requests[id] -= 1
        if not requests[id]:
            del requests[id]


async def _while_valid(endpoint: Endpoint, call: Call) -> web.StreamResponse:
    """A stream or a wait ends when its token does."""

    async def watch() -> None:
        await call.service.tokens.until_ended(call.caller)
        handling.cancel()

    with anyio.CancelScope() as handling, acting(call.caller.name):
        async with background(watch):
            return await endpoint.handler(call)
    if _RESPONSE in call.request:
        return call.request[_RESPONSE]
    return problem(401, ENDED, _CHALLENGE)


async def _note_response(request: web.Request, response: web.StreamResponse) -> None:
    request[_RESPONSE] = response


async def _describe(request: web.Request) -> web.Response:
    return json_reply(document())
