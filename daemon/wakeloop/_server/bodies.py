"""Read a request's body within the limits."""

import zlib
from collections.abc import Iterator

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError

from .._config import Limits
from .._ingest.sources import Rejected, Request
from .._tasks import take_turn
from .connections import CONNECTION

_STEP_BYTES = 64 * 1024


async def read_request(request: web.Request, limits: Limits) -> Request:
    _check_size(request.content_length or 0, limits)
    try:
        # Most bodies come with their headers, and need no timer and no copy.
        is_here = request.content.is_eof() and "Content-Encoding" not in request.headers
        body = request.content.read_nowait() if is_here else await _upload(request, limits)
    except TimeoutError:
        raise Rejected(408, f"The upload was too slow ({limits.cite('upload_seconds')}).") from None
    except (web.RequestPayloadError, HttpProcessingError, zlib.error):
        cause = "The body is cut short or does not match its Content-Encoding. Send it again."
        raise Rejected(400, cause) from None
    _check_size(len(body), limits)
    query = request.query if request.rel_url.raw_query_string else None
    read = Request(body, headers=request.headers, query=query, method=request.method)
    read._limits = limits
    return read


async def _upload(request: web.Request, limits: Limits) -> bytes:
    body = bytearray()
    try:
        with anyio.fail_after(limits.upload_seconds):
            await _read_into(body, request, limits)
        return bytes(body)
    finally:
        body.clear()  # a traceback may keep this frame for long


async def _read_into(body: bytearray, request: web.Request, limits: Limits) -> None:
    inflater, received = _inflater_for(request), 0
    while chunk := await request.content.read(_STEP_BYTES):
        _check_size(received := received + len(chunk), limits)
        if inflater is None:
            body += chunk
            continue
        for piece in inflater.inflate(chunk):
            _check_size(len(body) + len(piece), limits)
            request[CONNECTION].charge(len(piece))
            body += piece
            await take_turn()
    if inflater and inflater.stream:
        raise zlib.error


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.body_bytes:
        raise Rejected(413, f"The body is too large ({limits.cite('body_bytes')}). Send less.")


class _Inflater:
    """Inflates a step at a time. `stream` is None where the data may end."""

    def __init__(self, is_gzip: bool) -> None:
        self._is_gzip = is_gzip
        self.stream: zlib._Decompress | None = None

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while data or self.stream:
            stream = self.stream = self.stream or zlib.decompressobj(self._window(data))
            piece = stream.decompress(data, _STEP_BYTES)
            yield piece
            data = stream.unused_data if stream.eof else stream.unconsumed_tail
            if stream.eof:
                self.stream = None  # another may follow
            elif not (piece or data):
                return

    def _window(self, start: bytes) -> int:
        if self._is_gzip:
            return zlib.MAX_WBITS + 16
        has_header = start[0] & 0xF == zlib.DEFLATED  # some senders leave it out
        return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS


def _inflater_for(request: web.Request) -> _Inflater | None:
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding in ("br", "zstd", "compress"):
        raise Rejected(415, f"The Content-Encoding {encoding} is not read. Use gzip, or none.")
    # Some senders put a charset here, so an unknown word stands for no encoding.
    return _Inflater("gzip" in encoding) if encoding in ("gzip", "x-gzip", "deflate") else None
