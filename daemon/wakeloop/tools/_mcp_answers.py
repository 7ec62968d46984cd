"""Read what MCP servers really send: lists of tools, and results."""

import base64
import logging
from contextlib import suppress
from typing import Any

import msgspec
import pydantic
import webencodings
from mcp import types
from mcp.client import MCPMessage, SendNext

from .._core.messages import Part, image
from .._core.pdfs import pdf
from .._core.values import as_text, encode
from .._tasks import in_thread
from ._tool import ToolError

log = logging.getLogger("wakeloop")

_BLOCK: pydantic.TypeAdapter[types.ContentBlock] = pydantic.TypeAdapter(types.ContentBlock)
_LONGEST_UNKNOWN_BLOCK = 2000


async def repair(message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
    """Middleware. The SDK refuses a whole answer for one entry that breaks the protocol."""
    answer = await send(message)
    if message.method == "tools/list" and isinstance(answer.get("tools"), list):
        return answer | {"tools": [tool for each in answer["tools"] if (tool := _listed(each))]}
    if message.method == "tools/call" and answer.get("resultType", "complete") == "complete":
        content = answer.get("content") or []
        blocks = [_block(each) for each in (content if isinstance(content, list) else [content])]
        if not isinstance(answer.get("structuredContent", {}), dict | None):
            blocks.append(_text(answer.pop("structuredContent")))
        return answer | {"content": blocks}
    return answer


def _listed(tool: Any) -> dict[str, Any] | None:
    """The fields that we use, so that a fault in another one does no harm."""
    match tool:
        case {"name": str(name)} if isinstance(schema := tool.get("inputSchema") or {}, dict):
            schema = {"type": "object"} | {k: v for k, v in schema.items() if v is not None}
            properties, required = schema.get("properties") or {}, schema.get("required", [])
            if (
                schema["type"] == "object"
                and isinstance(properties, dict)
                and isinstance(required, list)
                and all(isinstance(each, str) for each in (*required, schema.get("$schema", "")))
                and all(isinstance(each, dict | bool) for each in properties.values())
            ):
                allowed: dict[str, Any] = {
                    k: {} if v is True else v for k, v in properties.items() if v is not False
                }
                return {
                    "name": name,
                    "description": as_text(tool.get("description") or tool.get("title") or ""),
                    "inputSchema": schema | {"properties": allowed},
                }
    label = tool.get("name") if isinstance(tool, dict) else tool
    log.warning("The MCP tool %r is left out. It lacks a name, or the schema of an object.", label)
    return None


def _block(block: Any) -> Any:
    try:
        _BLOCK.validate_python(block)
        return block if "type" in block else _text(block)
    except ValueError:
        pass
    match block:
        case str(text) | {"text": str(text)} | {"resource": {"text": str(text)}}:
            return _text(text)
        case {"type": str(kind)} if len(encode(block)) > _LONGEST_UNKNOWN_BLOCK:
            return _text(_left_out(kind))
    return _text(block)


def _text(value: Any) -> dict[str, str]:
    return {"type": "text", "text": as_text(value)}


async def content_of(result: types.CallToolResult) -> str | list[str | Part]:
    """Raises ToolError if the result is an error."""
    parts = [await _part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        texts.append(as_text(result.structured_content))
        parts.append(texts[-1])
    if result.is_error:
        raise ToolError("\n".join(texts))
    return "\n".join(texts) if texts == parts else [part for part in parts if part]


def _repeats(data: Any, texts: list[str]) -> bool:
    """Servers are asked to send their data as text too. Python's wrap it in `result`."""
    values = []
    for text in texts:
        try:
            values.append(msgspec.json.decode(text))
        except (ValueError, RecursionError):
            values.append(text)
    inner = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    return bool(texts) and any(each in (*values, *texts, values, texts) for each in (data, inner))


async def _part(block: types.ContentBlock) -> str | Part:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".rstrip()
        case types.ImageContent(data=data, mime_type=kind):
            return await _file(data, kind, "image")
        case types.EmbeddedResource(resource=types.BlobResourceContents() as file):
            return await _file(file.blob, file.mime_type or "unknown", file.uri.rpartition("/")[2])
    return _left_out(getattr(block, "mime_type", block.type))


async def _file(encoded: str, kind: str, name: str) -> str | Part:
    try:
        data = base64.b64decode(encoded)
        if data.startswith(b"%PDF-"):
            return await in_thread(lambda: pdf(data, name=name))
    except ValueError as error:
        return f"[Content of type {kind} is left out: {error}]"
    with suppress(ValueError):
        return image(data)
    with suppress(UnicodeError):
        label = kind.lower().partition("charset=")[2].strip('"; ')
        errors = "replace" if kind.startswith("text/") else "strict"
        text, _ = webencodings.decode(data, webencodings.lookup(label) or "utf-8", errors)
        if "\0" not in text:
            return text
    return _left_out(kind)


def _left_out(kind: str) -> str:
    return f"[Content of type {kind} is left out: it cannot be shown.]"
