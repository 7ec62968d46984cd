"""One tool call, and the records that it leaves. Whatever goes wrong becomes an error result."""

import inspect
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from .. import _usercode as usercode
from .._agent.compiled import CompiledAgent
from .._agent.patches import check_patch
from .._agent.scope import Scope
from .._config import mask
from .._core import records as r
from .._core.events import Event, frozen_event
from .._core.fold import due_in
from .._core.instance import Instance
from .._core.messages import Content, ToolCall, as_content, result_of
from .._core.notices import UNKNOWN_OUTCOME
from .._core.spelling import suggest
from .._core.usage import NO_USAGE
from .._core.values import encode
from .._store.journal import Journal
from .._tasks import in_thread
from ..tools import Deferred, Tool, ToolContext, ToolError

log = logging.getLogger("wakeloop")


async def run_tool(
    compiled: CompiledAgent, journal: Journal, i: Instance, call: ToolCall
) -> list[r.Record]:
    name = f"tool:{call.name}"
    scope = Scope(name, compiled, journal.store, i, NO_USAGE)
    patches: list[r.Patched] = []

    def context() -> ToolContext:
        return ToolContext(
            i.view(),
            call.id,
            events=partial(_past_events, journal, i),
            patch=lambda patch: patches.append(check_patch(patch, name, compiled, i)),
        )

    limit = compiled.limits.tool_result_characters
    try:
        with scope:
            returned = await _invoke(compiled, i, call, context)
    except ToolError as error:
        message = result_of(call, as_result(str(error) or "It failed.", limit), is_error=True)
        return [r.ToolAnswered(call.since, message), *scope.noted]

    if isinstance(returned, r.Finished):
        return [
            r.ToolAnswered(call.since, result_of(call, "Finished.")),
            *scope.noted,
            returned,
        ]
    if isinstance(returned, Deferred):
        now = replace(i, now=journal.store.now())
        until = None if returned.timeout is None else due_in(now, returned.timeout)
        return [r.ToolDeferred(call.since, call.id, until), *scope.noted, *patches]
    message = result_of(call, as_result(returned, limit))
    # A transcript that the tool wrote was made before its own result existed.
    patches = [replace(p, rewrite=(*p.rewrite, message)) if p.rewrite else p for p in patches]
    return [r.ToolAnswered(call.since, message), *scope.noted, *patches]


async def _invoke(
    compiled: CompiledAgent, i: Instance, call: ToolCall, context: Callable[[], ToolContext]
) -> Any:
    if (tool := compiled.tool_for(i, call)) is None:
        others = [spec.name for spec in i.tools if spec.name != call.name]
        raise ToolError(f"Unknown tool {call.name!r}. {suggest(call.name, others)}")
    timeout = tool.timeout or compiled.limits.tool_seconds
    try:
        bound = tool._bind(call.args, context() if tool._context else None)
    except Exception as error:
        raise ToolError(f"Invalid arguments for {call.name}: {error}") from None
    try:
        return await usercode.finish(_off_the_loop(bound, tool), timeout, f"The tool {call.name!r}")
    except usercode.TimedOut:
        raise ToolError(f"{call.name} timed out after {timeout:g} s. {UNKNOWN_OUTCOME}") from None
    except usercode.Raised as raised:
        if isinstance(raised.error, ToolError):
            raise raised.error from None
        traceback = usercode.users_traceback(raised.error).rstrip()
        log.warning("%s: the tool %r raised.\n%s", i.address, call.name, traceback)
        raise ToolError(str(raised)) from None


async def _off_the_loop(bound: Callable[[], Any], tool: Tool) -> Any:
    if inspect.iscoroutinefunction(tool.function):
        return await bound()
    result = await in_thread(bound)
    return await result if inspect.isawaitable(result) else result


def as_result(value: Any, limit: int) -> Content:
    """What a tool returned, as the model will read it: text, JSON, or parts with an image."""
    if isinstance(value, str):
        return _cut(value, limit)
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, Mapping) and part.get("type") == "image" for part in parts):
        try:
            content: Any = as_content(parts)
        except ValueError:
            pass  # data that only looks like an image part
        else:
            share = limit // max(1, sum("text" in part for part in content))
            return [{**p, "text": _cut(p["text"], share)} if "text" in p else p for p in content]
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str):
        try:
            value = "" if value is None else encode(value).decode()
        except (TypeError, ValueError, RecursionError):
            value = str(value)
    return _cut(value, limit)


def _cut(text: str, limit: int) -> str:
    text = mask(text)
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Cut: this shows the first {limit} of {len(text)} characters.]"


async def _past_events(journal: Journal, i: Instance) -> list[Event]:
    return [
        frozen_event(record.event)
        async for entry in journal.entries(i.address, 0)
        for record in r.decode(entry.records)
        if isinstance(record, r.EventReceived)
    ]
