"""`--allow-origin`: which web pages may call the API from a browser. No cookie is ever read."""

import re
from collections.abc import Collection, Iterable
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from .._core.errors import SetupError
from .replies import problem

_PATHS = ("/v1/", "/mcp", "/openapi.json")
_EXPOSED = "Retry-After, WWW-Authenticate, Wakeloop-Position, Mcp-Session-Id"
_PREFLIGHT_SECONDS = "600"


def checked_origins(given: Iterable[str]) -> frozenset[str]:
    """As a browser spells them. Each text may hold several, between commas or spaces."""
    return frozenset(_origin(each) for text in given for each in text.replace(",", " ").split())


def _origin(text: str) -> str:
    try:
        url = URL(text)
        if re.fullmatch(r"[\w+.-]+://[^/?#@*]+/?", text) and url.raw_host:
            return str(url.origin())
    except ValueError:
        pass
    raise SetupError(
        "--allow-origin takes a scheme, a host and perhaps a port, such as "
        f"https://app.example.com, not {text!r}. List each origin: there are no wildcards."
    )


def allow_origins(app: web.Application, origins: Collection[str]) -> None:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        origin = request.headers.get("Origin")
        if origin is None or not request.path.startswith(_PATHS):
            return await handler(request)
        if request.method != "OPTIONS" or "Access-Control-Request-Method" not in request.headers:
            # MCP asks a server to check this. A browser checks the other routes by itself.
            if origin in origins or not request.path.startswith("/mcp"):
                return await handler(request)
        elif origin in origins:
            return _preflight(request)
        return problem(403, f"The origin {origin[:200]!r} is not allowed. Pass --allow-origin.")

    app.middlewares.append(guard)
    if origins:
        app.on_response_prepare.append(partial(_add_headers, origins))


def _preflight(request: web.Request) -> web.Response:
    asked = request.headers.get("Access-Control-Request-Headers", "")
    headers = {
        "Access-Control-Allow-Methods": "GET, POST, PUT, PATCH, DELETE",
        "Access-Control-Allow-Headers": ", ".join(re.findall(r"[\w-]+", asked, re.ASCII)),
        "Access-Control-Max-Age": _PREFLIGHT_SECONDS,
    }
    return web.Response(status=204, headers=headers)


async def _add_headers(
    origins: Collection[str], request: web.Request, response: web.StreamResponse
) -> None:
    """To errors and streams too, or a page could not tell an expired token from a lost network."""
    if request.path.startswith(_PATHS):
        response.headers.add("Vary", "Origin")
        if (origin := request.headers.get("Origin", "")) in origins:
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = _EXPOSED
