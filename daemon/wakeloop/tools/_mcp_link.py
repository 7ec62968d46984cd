"""A connection to an MCP server that is made again after the server dies."""

import asyncio
import base64
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import httpx2
import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client

from .._core.errors import SetupError
from .._core.messages import Part, image
from .._core.notices import UNKNOWN_OUTCOME
from .._core.values import encode
from .._tasks import Background
from .._usercode import describe
from ._tool import ToolError

log = logging.getLogger("wakeloop")

_GONE = (mcp.ConnectionClosedError, mcp.SessionNotFoundError)
_LARGEST_MESSAGE = 32 * 1024 * 1024  # the default of 1 MiB is less than a screenshot


class Server(NamedTuple):
    """How to reach a server, and what to tell someone who cannot."""

    open: Callable[[], AbstractAsyncContextManager[mcp.Client]]
    advice: str


def over_stdio(command: Sequence[str], env: dict[str, str], cwd: Path | None) -> Server:
    program = mcp.StdioServerParameters(command=command[0], args=[*command[1:]], env=env, cwd=cwd)
    return Server(lambda: mcp.Client(program), "Run its command by hand to see why.")


def over_http(url: str, headers: Mapping[str, str]) -> Server:
    @asynccontextmanager
    async def open() -> AsyncIterator[mcp.Client]:
        async with httpx2.AsyncClient(
            headers=headers, timeout=httpx2.Timeout(30, read=None)
        ) as http:
            transport = streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=_LARGEST_MESSAGE,
                keep_open_on_network_error=True,
            )
            async with mcp.Client(transport) as client:
                yield client

    return Server(open, "Check that it is running, and check url= and headers=.")


class Link:
    def __init__(self, server: Server, label: str, connect_seconds: float) -> None:
        self._server = server
        self._name = f"MCP server {label!r}"
        self._connect_seconds = connect_seconds
        self._connecting = anyio.Lock()
        self._owner: Background | None = None
        self._client: mcp.Client | None = None

    async def tools(self) -> list[mcp.Tool]:
        """Connect, and list every page of tools. Raises SetupError."""
        try:
            with anyio.fail_after(self._connect_seconds):
                client = await self._connect()
                pages = [await client.list_tools()]
                while cursor := pages[-1].next_cursor:
                    pages.append(await client.list_tools(cursor=cursor))
        except Exception as error:
            raise SetupError(
                f"Cannot get the tools of the {self._name}: {self._cause(error)}. "
                f"{self._server.advice}"
            ) from None
        return [tool for page in pages for tool in page.tools]

    async def call(self, name: str, arguments: dict[str, Any]) -> str | list[str | Part]:
        client = await self._living_client()
        try:
            result = await client.call_tool(name, arguments)
        except _GONE:
            raise ToolError(
                f"The {self._name} went away during this call. {UNKNOWN_OUTCOME}"
            ) from None
        except mcp.MCPError as error:
            raise ToolError(f"The {self._name} answered with an error: {error}") from None
        return _content(result)

    async def close(self) -> None:
        owner, self._owner, self._client = self._owner, None, None
        if owner:
            await owner.stop()

    async def _living_client(self) -> mcp.Client:
        """Asks first, since a call that is sent to a dead server cannot safely be sent again."""
        async with self._connecting:
            if self._client and await _answers(self._client):
                return self._client
            log.warning("The %s is gone. Connecting again.", self._name)
            try:
                with anyio.fail_after(self._connect_seconds):
                    return await self._connect()
            except Exception as error:
                raise ToolError(
                    f"The {self._name} is down ({self._cause(error)}), so this call did not run. "
                    "Try again later."
                ) from None

    async def _connect(self) -> mcp.Client:
        await self.close()
        ready: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()

        # A client must be left by the task that entered it, and may cancel that task.
        async def own() -> None:
            try:
                async with self._server.open() as client:
                    if not ready.done():
                        ready.set_result(client)
                        await anyio.sleep_forever()
            except Exception as error:
                if ready.done():
                    log.warning("The %s failed: %s", self._name, self._cause(error))
                else:
                    ready.set_exception(error)

        self._owner = Background(own)
        self._client = await ready
        return self._client

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"no answer within {self._connect_seconds:g} s"
        return describe(error).rstrip(".")


async def _answers(client: mcp.Client) -> bool:
    try:
        await client.session.send_ping()
    except (*_GONE, RuntimeError):  # the latter from a client that has closed itself
        return False
    except mcp.MCPError:
        pass  # newer protocols have no ping, and a refusal is an answer too
    return True


def _content(result: types.CallToolResult) -> str | list[str | Part]:
    parts = [_part(block) for block in result.content]
    if not parts and result.structured_content is not None:
        parts = [encode(result.structured_content).decode()]
    texts = [part for part in parts if isinstance(part, str)]
    if result.is_error:
        raise ToolError("\n".join(texts))
    return "\n".join(texts) if texts == parts else [part for part in parts if part]


def _part(block: types.ContentBlock) -> str | Part:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".rstrip()
        case (
            types.ImageContent(data=data, mime_type=kind)
            | types.AudioContent(data=data, mime_type=kind)
            | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data, mime_type=kind))
        ):
            if kind and kind.startswith("image/"):
                with suppress(ValueError):
                    return image(base64.b64decode(data))
            return f"[Content of type {kind or 'unknown'} is left out: it cannot be shown.]"
    return f"[Content of type {block.type} is left out: it cannot be shown.]"
