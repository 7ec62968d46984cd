"""`POST /mcp`: the daemon as an MCP server."""

import importlib
from functools import partial

from aiohttp import web

from ..._ingest.sources import Rejected
from ..._tasks import in_thread
from ..bodies import read_request
from ..call import Call


async def serve_mcp(call: Call) -> web.Response:
    """Speak MCP's Streamable HTTP: a tool for each agent, and tools that look at instances.

    The body and the reply are JSON-RPC. The tools are those that the token may use.
    """
    body = (await read_request(call.request, call.engine.limits)).body
    try:  # the first import takes a second
        await in_thread(partial(importlib.import_module, "mcp.server.lowlevel"))
    except ImportError:
        raise Rejected(
            501, "/mcp needs the mcp package. Install it with: pip install mcp"
        ) from None
    from .transport import exchange

    return await exchange(call, body)
