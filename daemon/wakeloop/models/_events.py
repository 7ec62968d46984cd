"""The events of a streamed response.

They are read here, since `httpx2.EventSource` costs over twice as much for each.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

if TYPE_CHECKING:
    import httpx2

_SECONDS_TO_DRAIN = 1


class ErrorEvent(Exception):
    """An error that came with status 200."""

    def __init__(self, body: object) -> None:
        self.body = body


class EventData:
    """The data of each server-sent event, from bytes that are cut anywhere."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._after_cr = False
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        text = self._unfinished + (chunk.removeprefix(b"\n") if self._after_cr else chunk)
        self._after_cr, lines = text.endswith(b"\r"), text.splitlines()
        self._unfinished = lines.pop() if text and text[-1] not in b"\r\n" else b""
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line and self._data:
                data, self._data = b"\n".join(self._data).strip(), []
                yield data


async def events(response: "httpx2.Response") -> AsyncGenerator[Any, None]:
    if "json" in response.headers.get("content-type", ""):
        raise ErrorEvent(_decoded(await response.aread()))
    chunks, parser = response.aiter_bytes(), EventData()
    async for chunk in chunks:
        for data in parser.feed(chunk):
            if data.startswith(b"[DONE]"):
                await _drain(chunks)
                return
            event = _decoded(data or b"{}")
            if event.get("error") or event.get("type") == "error":
                raise ErrorEvent(event)
            yield event


def _decoded(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # such as half of a surrogate pair, which this one takes
        return json.loads(data)


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """Only a connection that is read to its end is used again. The answer is whole either way."""
    with suppress(Exception), anyio.move_on_after(_SECONDS_TO_DRAIN):
        async for _ in chunks:
            pass
