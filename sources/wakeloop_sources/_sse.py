"""A stream of server-sent events."""

from __future__ import annotations

import codecs
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import anyio

from wakeloop import Event, Rejected, Request, Sender, SetupError, http_session

from ._payload import clip, content_id

if TYPE_CHECKING:
    import aiohttp

_LONGEST_TEXT = 4000
_LONGEST_DATA = 4 * 1024 * 1024
_LONGEST_RETRY_SECONDS = 3600
_CONNECT_SECONDS = 30
_LINE_END = re.compile(r"\r\n|\r|\n")
_FITS_A_HEADER = re.compile(r"[^\x00-\x1f\x7f]{0,4096}")


class SSE:
    """Follows a `text/event-stream`, and resumes it with `Last-Event-ID`.

    An event's type is the stream's `event` field, and its key is the source's name.

    Args:
        url: The stream's address.
        name: The source's name, under which its position is kept.
        headers: Sent with each request. With any, redirects are not followed.
        silence: Seconds without a byte after which the connection is made again.
        trusted: Vouch for the authors of what this stream carries.
    """

    def __init__(
        self,
        url: str,
        *,
        name: str = "sse",
        headers: Mapping[str, str] | None = None,
        silence: float = 300,
        trusted: bool = False,
    ) -> None:
        if not isinstance(silence, int | float) or not silence > 0:
            raise SetupError(f"SSE has silence={silence!r}. Pass a number of seconds above 0.")
        self.name = name
        self._url = url
        self._host = _host_of(url)
        self._headers = dict(headers or {})
        self._silence = silence
        self._trusted = trusted

    async def check(self) -> None:
        """Raise SetupError unless the URL answers with an event stream."""
        async with self._open(None):
            pass

    async def listen(self, cursor: str | None, send: Sender) -> None:
        """Send the events after the id in `cursor`, until the stream ends or falls silent."""
        parser = _Parser(cursor or "")
        async with self._open(cursor) as response:
            while chunk := await self._read(response):
                events = [self._event(message) for message in parser.feed(chunk)]
                if events or parser.last_id != (cursor or ""):
                    cursor = parser.last_id
                    await send(events, cursor)
        if response.status == 204:  # how a server asks not to be called again
            await anyio.sleep_forever()
        await anyio.sleep(min(parser.retry_seconds, _LONGEST_RETRY_SECONDS))

    @asynccontextmanager
    async def _open(self, last_id: str | None) -> AsyncIterator[aiohttp.ClientResponse]:
        import aiohttp

        headers = {"Accept": "text/event-stream", "Cache-Control": "no-cache", **self._headers}
        if last_id:
            headers["Last-Event-ID"] = last_id
        async with http_session(cookie_jar=aiohttp.CookieJar()) as session:
            try:
                with anyio.fail_after(_CONNECT_SECONDS):
                    # A redirect would take a header such as X-Api-Key to any host.
                    response = await session.get(
                        self._url, headers=headers, allow_redirects=not self._headers
                    )
            except (aiohttp.ClientError, OSError, ValueError) as error:
                # Only this one of aiohttp's errors is sure not to quote the whole URL.
                cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else None
                raise SetupError(
                    f"Cannot open the stream at {self._host} ({cause or type(error).__name__}). "
                    "Check that the server is up, and check url= and headers=."
                ) from None
            async with response:
                if complaint := _complaint(response):
                    raise SetupError(f"The stream at {self._host} {complaint}")
                yield response

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        """Nothing, once the stream has ended, broken or fallen silent: all are routine."""
        import aiohttp

        with anyio.move_on_after(self._silence), suppress(aiohttp.ClientError):
            return await response.content.readany()
        return b""

    def _event(self, message: _Message) -> Event:
        data = message.data
        with suppress(Rejected):
            data = Request(message.data.encode()).json()
        # The id alone would not do: it carries over to later events, and some servers reuse it.
        given: dict[str, Any] = {"id": content_id(*message)} if message.last_id else {}
        return Event(
            message.type,
            source=self.name,
            key=self.name,
            text=clip(message.data, _LONGEST_TEXT),
            data=data,
            facts={"id": message.last_id or None, "cut": message.cut},
            automated=True,
            trusted=self._trusted,
            **given,
        )


def _host_of(url: str) -> str:
    """All of a URL that an error may show, since any other part can hold a token."""
    with suppress(ValueError):
        parts = urlsplit(str(url))
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.hostname + (f":{parts.port}" if parts.port else "")
    raise SetupError("SSE takes an http(s) URL, such as https://example.com/events.")


def _complaint(response: aiohttp.ClientResponse) -> str | None:
    status, kind = response.status, response.content_type
    if status == 204 or (status == 200 and kind == "text/event-stream"):
        return None
    if status == 200:
        return f"is {kind}, not text/event-stream. Check url=."
    if status in (401, 403):
        return f"answered {status}. Pass a valid token in headers=."
    if 300 <= status < 400:
        return f"redirects ({status}). Set url= to where it leads."
    return f"answered {status}. Check url=, and the server's own log."


class _Message(NamedTuple):
    type: str
    data: str
    cut: bool
    last_id: str
    since_id: int  # how many messages have come since the one that set the id


class _Parser:
    """The wire format.

    httpx2's parser cannot serve here. It tells neither an event's own id from an inherited one,
    which recognising a repeat needs, nor empty data from none. And it raises at a message over its
    limit, so that a stream which is resumed there would never get past it.
    """

    def __init__(self, last_id: str) -> None:
        self.last_id = last_id
        self.retry_seconds = 0.0
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._since_id = 0
        self._line = ""
        self._after_cr = False
        self._begin()

    def _begin(self) -> None:
        self._type = ""
        self._id: str | None = None
        self._data: list[str] = []
        self._size = 0

    def feed(self, chunk: bytes) -> Iterator[_Message]:
        if not (text := self._decoder.decode(chunk)):
            return
        *lines, rest = _LINE_END.split(text.removeprefix("\n") if self._after_cr else text)
        self._after_cr = text.endswith("\r")
        for end in lines:
            line, self._line = self._line + end, ""
            if line:
                self._take_field(line)
            elif message := self._finish():
                yield message
        if len(self._line) <= _LONGEST_DATA + len("data: "):
            self._line += rest

    def _take_field(self, line: str) -> None:
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if field == "data" and self._size <= _LONGEST_DATA + 1:
            self._data.append(value)
            self._size += len(value) + 1
        elif field == "event":
            self._type = value[:200]
        elif field == "id" and _FITS_A_HEADER.fullmatch(value):
            self._id = value
        elif field == "retry" and value.isascii() and value.isdigit():
            self.retry_seconds = float(value) / 1000

    def _finish(self) -> _Message | None:
        if self._id is not None:
            self.last_id, self._since_id = self._id, 0
        elif self._data:
            self._since_id += 1
        kind, lines = self._type or "message", self._data
        self._begin()
        if not lines:
            return None
        data = "\n".join(lines)
        cut = len(data) > _LONGEST_DATA
        return _Message(kind, data[:_LONGEST_DATA], cut, self.last_id, self._since_id)
