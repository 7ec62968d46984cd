"""The events of a streamed response."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, cast

import anyio
import msgspec

if TYPE_CHECKING:
    import httpx2

_SECONDS_TO_DRAIN = 1
_MAX_EVENT_BYTES = 64 * 2**20


class ErrorEvent(Exception):
    """An error that came with status 200."""

    def __init__(self, body: object) -> None:
        self.body = body


async def events(response: "httpx2.Response") -> AsyncGenerator[Any, None]:
    import httpx2

    if "json" in response.headers.get("content-type", ""):
        raise ErrorEvent(_decoded(await response.aread()))
    response.headers["content-type"] = "text/event-stream"  # not every server says so
    source = aiter(httpx2.EventSource(response, _MAX_EVENT_BYTES))
    async with aclosing(cast("AsyncGenerator[httpx2.ServerSentEvent, None]", source)):
        async for sent in source:
            if sent.data.startswith("[DONE]"):
                # Only a connection that is read to its end is used again.
                with suppress(httpx2.RequestError), anyio.move_on_after(_SECONDS_TO_DRAIN):
                    async for _ in source:
                        pass
                return
            event = _decoded(sent.data or "{}")
            if event.get("error") or event.get("type") == "error":
                raise ErrorEvent(event)
            yield event


def _decoded(data: bytes | str) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # such as half of a surrogate pair, which this one takes
        return json.loads(data)
