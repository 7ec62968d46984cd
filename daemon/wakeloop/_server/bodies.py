"""Read a request's body within the limits."""

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError

from .._config import Limits
from .._ingest.sources import Rejected, Request


async def read_request(request: web.Request, limits: Limits) -> Request:
    too_large = Rejected(413, f"The body is too large ({limits.cite('body_bytes')}). Send less.")
    if (request.content_length or 0) > limits.body_bytes:
        raise too_large

    chunks, size = [], 0
    try:
        with anyio.fail_after(limits.upload_seconds):
            async for chunk in request.content.iter_any():  # already decompressed
                if (size := size + len(chunk)) > limits.body_bytes:
                    raise too_large
                chunks.append(chunk)
    except TimeoutError:
        raise Rejected(408, f"The upload was too slow ({limits.cite('upload_seconds')}).") from None
    except (web.RequestPayloadError, HttpProcessingError):
        cause = "The body is cut short or does not match its Content-Encoding. Send it again."
        raise Rejected(400, cause) from None

    body = b"".join(chunks)
    read = Request(body, headers=request.headers, query=request.query, method=request.method)
    read._limits = limits
    return read
