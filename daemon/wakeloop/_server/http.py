"""The aiohttp application: the routes, behind the token, and the console."""

import hmac
from functools import partial

from aiohttp import web

from .answering import answer_call
from .call import Call
from .connections import CONNECTION
from .console import add_console
from .openapi import document
from .replies import as_problems, json_reply, problem
from .routes import ENDPOINTS, Endpoint
from .service import SERVICE, Service
from .telemetry import Telemetry
from .telemetry.http import TELEMETRY, observed


def make_http_app(service: Service) -> web.Application:
    app = web.Application(middlewares=[observed, as_problems])
    app[SERVICE] = service
    app[TELEMETRY] = service.engine.services.observer = Telemetry()
    for endpoint in ENDPOINTS:
        path = endpoint.path.replace("}", ":[^/]+}")  # the default pattern leaves out braces
        app.router.add_route(endpoint.method, path, partial(_handle, endpoint))
    app.router.add_get("/openapi.json", _describe)
    add_console(app)
    return app


async def _handle(endpoint: Endpoint, request: web.Request) -> web.StreamResponse:
    call = Call(request)
    if endpoint.needs_token and not _has_token(request, call.service.token):
        if not _has_token(request, call.service.review_token):
            return problem(
                401,
                "The token is missing or wrong. Send `Authorization: Bearer TOKEN`, with the "
                "daemon's WAKELOOP_TOKEN or what is in the file `token` in its data directory.",
                {"WWW-Authenticate": "Bearer"},
            )
        call.is_reviewer = True
        if endpoint.method != "GET" and endpoint.handler is not answer_call:
            call.refuse_reviewer()
    if endpoint.needs_token:
        request[CONNECTION].vouch()
    await call.locate()
    return await endpoint.handler(call)


def _has_token(request: web.Request, token: str | None) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if not token or scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())


async def _describe(request: web.Request) -> web.Response:
    return json_reply(document())
