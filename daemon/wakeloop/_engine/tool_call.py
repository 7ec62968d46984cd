"""One tool call, and the records that it leaves. Whatever goes wrong becomes an error result."""

import inspect
import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from .. import _usercode as usercode
from .._agent.compiled import CompiledAgent
from .._agent.patches import check_patch
from .._agent.scope import Scope, running
from .._core import records as r
from .._core.events import Event
from .._core.fold import due_in
from .._core.instance import Instance
from .._core.messages import Content, Message, ToolCall, result_of
from .._core.notices import UNKNOWN_OUTCOME
from .._core.spelling import suggest
from .._core.usage import NO_USAGE
from .._store.journal import Journal
from .._tasks import in_thread
from ..tools import Deferred, Tool, ToolContext, ToolError
from ..tools._results import as_result
from . import dry
from .past_events import newest_first
from .services import Services

log = logging.getLogger("wakeloop")


async def send_to_tool(
    compiled: CompiledAgent, services: Services, i: Instance, send: r.Outgoing
) -> list[r.Record]:
    """The outcome of a `Send(tool=)`, and the tool's patches."""
    args = send.event.data if send.event else {}
    call = ToolCall(compiled.tool_name(send.tool or ""), args=args, id=send.id)
    result, *rest = await run_tool(compiled, services, i, call, is_sent=True)
    if isinstance(result, r.ToolAnswered) and result.message.is_error:
        log.warning(
            "%s: a send to the tool %r failed. %s", i.address, call.name, result.message.text
        )
        return [services.courier.failed(send, result.message.text), *rest]
    return [r.Sent(send.id), *rest]


async def run_tool(
    compiled: CompiledAgent, services: Services, i: Instance, call: ToolCall, is_sent: bool = False
) -> list[r.Record]:
    """A call that a hook has sent may be to a tool that the model is not offered."""
    if i.dry and dry.would_act(compiled, i, call):
        return await services.persist(dry.answer, compiled, services.journal, i, call)
    tool = compiled.tools.get(call.name) if is_sent else compiled.tool_for(i, call)
    name = f"tool:{call.name}"
    scope = Scope(name, compiled, services.store, i, NO_USAGE)
    patches: list[r.Patched] = []
    redaction = services.redactions.of(i.agent, i.parent)
    # No record would keep the checkpoint of a call that was sent.
    resource = None if is_sent or i.dry else compiled.agent.workspace
    use = resource and resource._use(services.storages.hold, i, call)

    def add_patch(patch: object) -> None:
        checked = check_patch(patch, name, compiled, i)
        patches.append(redaction.patch(checked, i) if redaction else checked)

    def result(value: Any, is_error: bool = False) -> Message:
        if redaction:  # before it is cut, or a part of a secret might match nothing
            whole = result_of(call, as_result(value, sys.maxsize), is_error=is_error)
            redacted = redaction.or_withheld(whole)
            value, is_error = redacted.content, redacted.is_error
        return result_of(call, as_result(value, limit), is_error=is_error)

    def context() -> ToolContext:
        return ToolContext(
            i.view(),
            call.id,
            events=partial(_past_events, services.journal, i),
            patch=add_patch,
            recent_events=partial(newest_first, services.journal, i.address),
            workspace=use.open if use else None,
            deps=compiled.lifespan.value,
        )

    limit, checkpoint = compiled.limits.tool_result_characters, None
    try:
        outer = running.set(scope)
        try:
            returned = await _invoke(compiled, i, call, tool, context)
        except ToolError as error:
            returned = error
        finally:
            running.reset(outer)
        if use:
            checkpoint = await use.finish()
    finally:
        if use:
            await use.close()

    notes = use.notes if use else ()
    if isinstance(returned, ToolError) or (use and use.is_undone):
        said = (str(returned) or "It failed.") if isinstance(returned, ToolError) else returned
        message = result(_with_notes(said, notes), is_error=True)
        return [r.ToolAnswered(call.since, message, checkpoint=checkpoint), *scope.noted]
    if isinstance(returned, r.Finished):
        return [r.ToolAnswered(call.since, result_of(call, "Finished.")), *scope.noted, returned]
    if isinstance(returned, Deferred):
        if notes:
            add_patch({"inject": _with_notes("", notes)})
        now = replace(i, now=services.store.now())
        until = None if returned.timeout is None else due_in(now, returned.timeout)
        return [r.ToolDeferred(call.since, call.id, until, checkpoint), *scope.noted, *patches]
    message = result(_with_notes(returned, notes) if notes else returned)
    # A transcript that the tool wrote was made before its own result existed.
    patches = [replace(p, rewrite=(*p.rewrite, message)) if p.rewrite else p for p in patches]
    return [r.ToolAnswered(call.since, message, checkpoint=checkpoint), *scope.noted, *patches]


def _with_notes(value: Any, notes: Sequence[str]) -> Content:
    """They go first, since a long result is cut at its end."""
    content, start = as_result(value, sys.maxsize), "".join(f"[{note}]\n" for note in notes)
    if isinstance(content, str):
        return start + content
    return [{"type": "text", "text": start}, *content]


async def _invoke(
    compiled: CompiledAgent,
    i: Instance,
    call: ToolCall,
    tool: Tool | None,
    context: Callable[[], ToolContext],
) -> Any:
    if tool is None:
        others = [spec.name for spec in i.tools if spec.name != call.name]
        raise ToolError(f"Unknown tool {call.name!r}. {suggest(call.name, others)}")
    timeout = tool.timeout or compiled.limits.tool_seconds
    try:
        bound = tool._bind(call.args, context() if tool._context else None)
    except Exception as error:
        raise ToolError(f"Invalid arguments for {call.name}: {error}") from None
    who = f"The tool {call.name!r}"
    try:
        doing = usercode.begin(bound, name=who) if tool._is_async else _off_the_loop(bound, tool)
        return await usercode.finish(doing, timeout, who)
    except usercode.TimedOut:
        raise ToolError(f"{call.name} timed out after {timeout:g} s. {UNKNOWN_OUTCOME}") from None
    except usercode.Raised as raised:
        if isinstance(raised.error, ToolError):
            raise raised.error from None
        traceback = usercode.users_traceback(raised.error).rstrip()
        log.warning("%s: the tool %r raised.\n%s", i.address, call.name, traceback)
        raise ToolError(str(raised)) from None


async def _off_the_loop(bound: Callable[[], Any], tool: Tool) -> Any:
    result = await in_thread(bound, f"The tool {tool.name!r}")
    return await result if inspect.isawaitable(result) else result


async def _past_events(journal: Journal, i: Instance) -> list[Event]:
    return [event async for event in newest_first(journal, i.address)][::-1]
