"""Hand one request to the MCP SDK, whose server speaks ASGI. Importing this takes a second."""

from collections.abc import MutableMapping
from importlib.metadata import version
from typing import Any

import anyio
from aiohttp import web
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from ..._config import mask
from ..._core.spelling import suggest
from ..._core.values import encode
from ..call import Call
from ..replies import EXPECTED
from .tools import INSTRUCTIONS, tools_for

_VERSION = version("wakeloop")


def _server_for(call: Call) -> Server[Any]:
    """Each request has its own, since the tools depend on its token and on the present app."""
    tools = {tool.name: tool for tool in tools_for(call)}

    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        listed = [types.Tool.model_validate(tool.described()) for tool in tools.values()]
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        _context: object, asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if asked.name not in tools:
            unknown = f"There is no tool {asked.name!r} for this token."
            raise MCPError(types.INVALID_PARAMS, f"{unknown} {suggest(asked.name, tools)}")
        try:
            text, is_error = encode(await tools[asked.name].run(asked.arguments)).decode(), False
        except EXPECTED as error:
            text, is_error = mask(str(error)), True
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    return Server(
        "wakeloop",
        version=_VERSION,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def exchange(call: Call, body: bytes) -> web.Response:
    """No session outlives the request, so any daemon can take the next one."""
    request, response, chunks = call.request, web.Response(), list[bytes]()
    # Some clients leave these two out, and there is only one right value.
    headers = [(b"accept", b"application/json"), (b"content-type", b"application/json")]
    headers += [(n.lower(), v) for n, v in request.raw_headers if n.lower().startswith(b"mcp-")]
    scope = {
        "type": "http",
        "method": "POST",
        "path": "/mcp",
        "query_string": b"",
        "headers": headers,
    }
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> dict[str, Any]:
        if not unread:
            await anyio.sleep_forever()
        return unread.pop()

    async def send(message: MutableMapping[str, Any]) -> None:
        chunks.append(message.get("body", b""))
        if message["type"] == "http.response.start":
            response.set_status(message["status"])
            response.headers.extend((k.decode(), v.decode()) for k, v in message["headers"])

    manager = StreamableHTTPSessionManager(
        _server_for(call),
        json_response=True,
        stateless=True,
        max_request_body_size=call.engine.limits.body_bytes,
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)
    response.body = b"".join(chunks)
    return response
