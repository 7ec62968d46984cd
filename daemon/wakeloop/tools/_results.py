"""Turn what a tool returned into what the model will read."""

import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import islice
from types import CoroutineType
from typing import Any

import msgspec

from .._config import mask
from .._core.messages import Content, as_content
from .._core.values import clean, encode

MAX_YIELDED = 100_000
_PLAIN = frozenset((str, int, float, bool, dict, list, type(None)))


def run_to_end(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call it, and collect what it yields in a list. If it is async, so is the result."""
    result = function(**arguments)
    if type(result) is CoroutineType or inspect.isawaitable(result):
        return _await_to_end(result)
    if hasattr(result, "__anext__"):
        return _collected_async(result)
    return _collected(result)


async def _await_to_end(awaitable: Awaitable[Any]) -> Any:
    result = await awaitable
    if type(result) in _PLAIN:
        return result
    return await _collected_async(result) if hasattr(result, "__anext__") else _collected(result)


async def _collected_async(result: AsyncIterator[Any]) -> Any:
    items = []
    async for item in result:
        items.append(item)
        if len(items) > MAX_YIELDED:
            break
    return _collected(iter(items))


def _collected(result: Any) -> Any:
    if not hasattr(result, "__next__"):
        return result
    items = list(islice(result, MAX_YIELDED + 1))
    if len(items) > MAX_YIELDED:
        raise OverflowError(f"the tool was stopped after yielding {MAX_YIELDED} items")
    return items


def as_result(value: Any, limit: int) -> Content:
    """Text, JSON, or parts with an image or a PDF, cut to `limit` characters."""
    if isinstance(value, str):
        return _cut(value, limit)
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(p, Mapping) and p.get("type") in ("image", "text") for p in parts):
        with suppress(ValueError):  # data that only looks like parts
            return _cut_parts(parts, limit)
    if isinstance(value, bytes):
        return _cut(value.decode(errors="replace"), limit)
    try:
        return _cut("" if value is None else _as_json_text(value), limit)
    except (TypeError, ValueError, RecursionError):
        return _cut(str(value), limit)


def _cut_parts(parts: Any, limit: int) -> Content:
    mappings = [part for part in parts if isinstance(part, Mapping)]
    if not any(part.get("type") == "image" for part in mappings) and any(
        part.keys() - {"type", "text", "pdf"} for part in mappings
    ):
        raise ValueError("its other keys would be lost")
    content: Any = as_content(parts)
    share = limit // max(1, sum("text" in part for part in content))
    return [{**p, "text": _cut(p["text"], share)} if "text" in p else p for p in content]


def _as_json_text(value: Any) -> str:
    text = encode(value).decode()
    if "null" in text:  # which is also how msgspec writes NaN and infinity
        with suppress(TypeError, ValueError):
            plain = msgspec.to_builtins(value, str_keys=True, enc_hook=_as_builtin)
            exact = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
            if exact.count("null") < text.count("null"):
                return clean(exact)
    return text


def _as_builtin(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return msgspec.json.decode(encode(value))


def _cut(text: str, limit: int) -> str:
    text = mask(text)
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Cut: this shows the first {limit} of {len(text)} characters.]"
