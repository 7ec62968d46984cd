"""The aiohttp application: the routes, behind the token."""

import hmac
from functools import partial

from aiohttp import web

from .call import Call
from .openapi import document
from .replies import as_problems, json_reply, problem
from .routes import ENDPOINTS, Endpoint
from .service import SERVICE, Service


def make_http_app(service: Service) -> web.Application:
    app = web.Application(middlewares=[as_problems])
    app[SERVICE] = service
    for endpoint in ENDPOINTS:
        path = endpoint.path.replace("}", ":[^/]+}")  # the default pattern leaves out braces
        app.router.add_route(endpoint.method, path, partial(_handle, endpoint))
    app.router.add_get("/openapi.json", _describe)
    return app


async def _handle(endpoint: Endpoint, request: web.Request) -> web.StreamResponse:
    if endpoint.needs_token and not _has_token(request):
        return problem(
            401,
            "The token is missing or wrong. Send `Authorization: Bearer TOKEN`, with the daemon's "
            "WAKELOOP_TOKEN or the contents of the file `token` in its data directory.",
            {"WWW-Authenticate": "Bearer"},
        )
    return await endpoint.handler(Call(request))


def _has_token(request: web.Request) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    token = request.app[SERVICE].token.encode()
    matches = hmac.compare_digest(given.strip().encode(errors="replace"), token)
    return matches and scheme.lower() == "bearer"


async def _describe(request: web.Request) -> web.Response:
    return json_reply(document())
