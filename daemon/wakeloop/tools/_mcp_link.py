"""A connection to an MCP server that is made again after the server dies or hangs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import httpx2
import mcp
import msgspec
from mcp import types
from mcp.client.streamable_http import streamable_http_client

from .._core.errors import SetupError
from .._core.messages import Part
from .._core.notices import UNKNOWN_OUTCOME
from .._http import proxy_for
from .._tasks import Background
from .._usercode import describe
from ._mcp_answers import content_of, repair
from ._tool import ToolError

log = logging.getLogger("wakeloop")

_LARGEST_MESSAGE = 32 * 1024 * 1024  # the default of 1 MiB is less than a screenshot
_PING_SECONDS = 10


class Server(NamedTuple):
    """How to reach a server, and what to tell someone who cannot."""

    open: Callable[[], AbstractAsyncContextManager[mcp.Client]]
    advice: str


def _client(transport: Any) -> mcp.Client:
    # A result that misses its output schema still says what the call did.
    return mcp.Client(transport, validate_tool_results=False, middleware=[repair])


def over_stdio(command: Sequence[str], env: dict[str, str], cwd: Path | None) -> Server:
    program = mcp.StdioServerParameters(command=command[0], args=[*command[1:]], env=env, cwd=cwd)
    return Server(lambda: _client(program), "Run its command by hand to see why.")


def over_http(url: str, headers: Mapping[str, str]) -> Server:
    @asynccontextmanager
    async def open() -> AsyncIterator[mcp.Client]:
        # No limit on connections, or calls that hang would leave none for a ping.
        pool = httpx2.AsyncHTTPTransport(
            proxy=proxy_for(url), limits=httpx2.Limits(max_keepalive_connections=20)
        )
        async with httpx2.AsyncClient(
            transport=pool,
            headers=headers,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [_check_status]},
        ) as http:
            transport = streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=_LARGEST_MESSAGE,
                keep_open_on_network_error=True,
            )
            async with _client(transport) as client:
                yield client

    return Server(
        open, "Check that it is running, and check url=, headers= and the proxy variables."
    )


class _BadStatus(httpx2.RequestError):
    """The SDK raises `ConnectionClosedError` with this as its cause."""


async def _check_status(response: httpx2.Response) -> None:
    """The SDK takes any error status for the server's own refusal. These two are not."""
    request, status = response.request, response.status_code
    if status < 400 or request.method != "POST":
        return
    method = msgspec.json.decode(request.content).get("method")
    code = None
    with suppress(ValueError, LookupError, TypeError):
        answer = msgspec.json.decode(await response.aread())
        code = answer["error"]["code"] if answer["jsonrpc"] else None
    if method == "tools/call":  # a gateway gave up, and the tool may be running behind it
        lost = status == 408 or status > 500 or (status == 500 and code is None)
    else:  # a lost session should be a 404, and is often a 400
        in_session = method == "ping" and "mcp-session-id" in request.headers
        lost = in_session and status < 500 and status != 429 and code != types.METHOD_NOT_FOUND
    if lost:
        raise _BadStatus(f"HTTP {status}", request=request)


class Link:
    """A call is sent only after a ping, since one that a dead server got cannot be sent again.

    The calls that wait share one check, which runs in a task of its own: it goes on when they give
    up, and a hung server costs each of them one wait at most.
    """

    def __init__(
        self, server: Server, label: str, connect_seconds: float, call_seconds: float | None
    ) -> None:
        self._server = server
        self._name = f"MCP server {label!r}"
        self._connect_seconds = connect_seconds
        self._ping_seconds = min(_PING_SECONDS, connect_seconds, call_seconds or _PING_SECONDS)
        self._owner: Background | None = None
        self._client: mcp.Client | None = None
        self._calls_in_flight = 0
        self._check: Background | None = None
        self._waits_end = 0.0
        self._failure: Exception | None = None  # of the last check

    async def tools(self) -> list[mcp.Tool]:
        """Connect, and list every page of tools. Raises SetupError."""
        try:
            with anyio.fail_after(self._connect_seconds):
                client = await self._connect()
                pages = {"": (page := await client.list_tools())}
                while (cursor := page.next_cursor or "") not in pages:
                    pages[cursor] = page = await client.list_tools(cursor=cursor)
        except Exception as error:
            raise SetupError(
                f"Cannot get the tools of the {self._name}: {self._cause(error)}. "
                f"{self._server.advice}"
            ) from None
        return [tool for page in pages.values() for tool in page.tools]

    async def call(self, name: str, arguments: dict[str, Any]) -> str | list[str | Part]:
        client = await self._living_client()
        self._calls_in_flight += 1
        try:
            result = await client.call_tool(name, arguments)
        except (mcp.ConnectionClosedError, mcp.SessionNotFoundError) as error:
            how = f" ({error.__cause__})" if isinstance(error.__cause__, _BadStatus) else ""
            raise ToolError(
                f"The {self._name} went away during this call{how}. {UNKNOWN_OUTCOME}"
            ) from None
        except (mcp.MCPError, ValueError) as error:
            if isinstance(error, mcp.MCPError) and error.code != types.PARSE_ERROR:
                raise ToolError(f"The {self._name} answered with an error: {error}") from None
            raise ToolError(
                f"The {self._name} sent an answer that cannot be read. {UNKNOWN_OUTCOME}"
            ) from None
        finally:
            self._calls_in_flight -= 1
        return await content_of(result)

    async def close(self) -> None:
        if self._check:
            await self._check.stop()
        await self._disconnect()

    async def _living_client(self) -> mcp.Client:
        if not self._check or self._check.task.done():
            self._check = Background(self._ping_or_reconnect)
            known_to_hang = isinstance(self._failure, TimeoutError)
            patience = self._ping_seconds + (0 if known_to_hang else self._connect_seconds)
            self._waits_end = anyio.current_time() + patience
        check = self._check.task
        with anyio.CancelScope(deadline=self._waits_end):
            await asyncio.shield(check)
        if check.done() and self._client:
            return self._client
        why = f"is down ({self._cause(self._failure)})" if self._failure else "does not answer"
        raise ToolError(f"The {self._name} {why}, so this call did not run. Try again later.")

    async def _ping_or_reconnect(self) -> None:
        if self._client and await self._answers(self._client):
            return
        log.warning("The %s is gone or does not answer. Connecting again.", self._name)
        await self._disconnect()
        try:
            with anyio.fail_after(self._connect_seconds):
                await self._connect()
            self._failure = None
        except Exception as error:
            self._failure = error

    async def _answers(self, client: mcp.Client) -> bool:
        while True:
            busy = self._calls_in_flight > 0  # many servers do one thing at a time
            with anyio.move_on_after(self._ping_seconds):
                try:
                    await client.session.send_ping()
                except (mcp.ConnectionClosedError, mcp.SessionNotFoundError, RuntimeError):
                    return False  # the last from a client that has closed itself
                except (mcp.MCPError, ValueError):
                    pass  # newer protocols have no ping, and a refusal is an answer too
                return True
            if not busy:
                return False

    async def _connect(self) -> mcp.Client:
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

    async def _disconnect(self) -> None:
        owner, self._owner, self._client = self._owner, None, None
        if owner:
            await owner.stop()

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"no answer within {self._connect_seconds:g} s"
        return describe(error).rstrip(".")
