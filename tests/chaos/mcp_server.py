"""An MCP server on loopback with one tool, `ask`. It answers nothing while it is told to hang."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

from aiohttp import web

from support.web import serving

_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "chaos", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "An answer."}]},
}


class McpServer:
    def __init__(self):
        self._answering = asyncio.Event()
        self._answering.set()

    @asynccontextmanager
    async def serving(self):
        async with serving(self._answer) as port:
            self.url = f"http://127.0.0.1:{port}/mcp"
            yield self

    @contextmanager
    def hung(self):
        self._answering.clear()
        try:
            yield
        finally:
            self._answering.set()

    async def _answer(self, request):
        if request.method != "POST":
            return web.Response(status=405)
        message = await request.json()
        await self._answering.wait()
        if "id" not in message:
            return web.Response(status=202)
        result = _RESULTS.get(message["method"], {})
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})
