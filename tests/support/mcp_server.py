"""A real MCP server. It speaks over stdio, or over HTTP on loopback if it is given a port."""

import base64
import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import stdio_server, types
from mcp.server.lowlevel import Server

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
NAMES = ["pid", "getenv", "header", "picture", "fail", "hang", "data", "a.b", "a_b", "x" * 100]
PAGE = 4


async def list_tools(_context, params):
    tools = [types.Tool(name=n, description=n, input_schema={"type": "object"}) for n in NAMES]
    tools.append(types.Tool(name="broken", input_schema={"type": "object", "minProperties": "x"}))
    start = int((params and params.cursor) or 0)
    more = str(start + PAGE) if start + PAGE < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=more)


def said(text, *more, **options):
    return types.CallToolResult(content=[types.TextContent(text=text), *more], **options)


async def call_tool(context, params):
    arguments = params.arguments or {}
    match params.name:
        case "pid":
            return said(str(os.getpid()))
        case "getenv":
            return said(os.environ.get(arguments["variable"], "unset"))
        case "header":
            return said(context.request.headers[arguments["name"]])
        case "picture":
            sound = types.AudioContent(data="UklGRg==", mime_type="audio/wav")
            return said("Look:", types.ImageContent(data=PNG, mime_type="image/png"), sound)
        case "fail":
            return said("No such ticket.", is_error=True)
        case "hang":
            with Path(arguments["note"]).open("a") as note:
                note.write("started\n")
            await anyio.sleep_forever()
        case "data":
            return types.CallToolResult(content=[], structured_content={"n": 1})
    return said(f"I am {params.name}")


server = Server("tests", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if sys.argv[1:]:
    app = server.streamable_http_app()
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
else:
    anyio.run(over_stdio)
