"""JSON replies, streams of events, and errors as `application/problem+json`."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from .._config import mask
from .._core.errors import StoreError
from .._core.values import encode
from .._ingest.router import RouteError
from .._ingest.sources import Rejected
from .._ingest.spool import SpoolError
from .._store.journal import Unreadable
from .._store.mailbox import BacklogFull, TooLarge
from .._store.redaction import RedactionError

log = logging.getLogger("wakeloop")

RETRY_AFTER_SECONDS = "5"
EXPECTED = (
    *(Rejected, StoreError, SpoolError, BacklogFull),
    *(RouteError, RedactionError, TooLarge, Unreadable),
)


def json_reply(body: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")


def event_stream() -> web.StreamResponse:
    response = web.StreamResponse(headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})
    response.content_type = "text/event-stream"
    return response


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> web.Response:
    title = next((known.phrase for known in HTTPStatus if known == status), "Error")
    body = {"type": "about:blank", "title": title, "status": status, "detail": mask(detail)}
    reply = web.Response(
        body=encode(body), status=status, content_type="application/problem+json", headers=headers
    )
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        reply.headers["Retry-After"] = RETRY_AFTER_SECONDS
    return reply


def raw_problem(status: int, detail: str) -> bytes:
    """A problem as it goes on the wire, for a request that no handler will answer."""
    reply = problem(status, detail)
    body = cast(bytes, reply.body)
    headers = {**reply.headers, "Content-Length": len(body), "Connection": "close"}
    lines = [f"HTTP/1.1 {status} {reply.reason}", *(f"{k}: {v}" for k, v in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


def status_of(error: Exception) -> int:
    if isinstance(error, Rejected):
        return error.status
    if isinstance(error, Unreadable):
        return 409
    return 413 if isinstance(error, TooLarge) else 503


@web.middleware
async def as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except EXPECTED as error:
        return problem(status_of(error), str(error))
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        return problem(405, f"This route takes {allowed}.", {"Allow": allowed})
    except web.HTTPNotFound:
        return problem(
            404,
            "There is no such route; /openapi.json lists them. "
            "An instance's key must be percent-encoded, its slashes too.",
        )
    except ConnectionError:
        return problem(400, "The connection was lost.")
    except Exception:
        log.exception("%s %s failed.", request.method, request.path)
        return problem(500, "Wakeloop has a bug here. The daemon's log has the details.")
