"""Reply with an instance's state: at once, or when an input has been applied."""

from collections.abc import Callable, Iterator

import anyio
from aiohttp import web
from msgspec.structs import replace

from .._core import records as r
from .._core.instance import Instance
from .._core.state import Change, spelled_out
from .._core.waiting import Wait, waits_of
from .._engine.watch import POLL_SECONDS
from .._store.base import Origin
from .call import Call
from .replies import json_reply
from .schemas import WindowQuery

_SETTLE_SECONDS = 2


def window_of(count: int, size: int | None, before: int | None) -> slice:
    """The last `size` of `count` messages, or the last before an index."""
    end = count if before is None else min(before, count)
    return slice(0 if size is None else max(0, end - size), end)


async def state_reply(
    call: Call,
    instance: Instance,
    status: int = 200,
    before: int | None = None,
    skipped: Change | None = None,
) -> web.Response:
    state = call.view(instance)
    window = window_of(len(state.messages), call.query(WindowQuery).messages, before)
    messages = state.messages[window]
    call_ids = {each.id for message in messages for each in message.tool_calls}
    call_ids.update(message.tool_call_id for message in messages if message.tool_call_id)
    held = [each for each in state.calls if each.state == "held"]
    origin = await call.engine.store.origin(call.address)
    if call.caller.sees_only_chat:
        waits = [Wait("approval", f"approval of {each.name}", call=each.id) for each in held]
    else:
        waits = [*waits_of(instance), *_wait_for_daemon(call, instance, origin)]
    reply = {
        **spelled_out(replace(state, messages=messages)),
        "last": spelled_out(state.last),
        "pending": origin.pending if origin else 0,
        "waiting": waits,
        "approvable": [each.id for each in held if call.may_answer(instance, each)],
        "has_files": bool(instance.checkpoints) and not call.caller.sees_only_chat,
        "skipped": spelled_out(skipped),
        "message_count": len(state.messages),
        "message_offset": window.start,
        "spawned": await call.service.viewer.children(instance, call_ids),
    }
    return json_reply(reply, status)


def _wait_for_daemon(call: Call, i: Instance, origin: Origin | None) -> Iterator[Wait]:
    if not (origin and origin.seq == i.seq and (origin.pending or i.in_run) and not i.held):
        return
    ours = call.engine.agents[i.agent].version if i.agent in call.engine.agents else None
    if ours is None:
        yield Wait("daemon", f"a daemon whose app has the agent {i.agent!r}")
    elif ours and origin.version > ours:
        version = ".".join(str(int(number)) for number in origin.version.split("."))
        yield Wait("daemon", f"a daemon whose app has version {version} or later")


async def settled(
    call: Call, after: int, applied: Callable[[r.Record], bool], seconds: float | None = None
) -> bool:
    """Whether a commit that starts with such a record shows in the log in time."""
    with (
        anyio.move_on_after(seconds or _SETTLE_SECONDS),
        call.engine.watching(call.address) as bell,
    ):
        while True:
            async for entry in call.engine.journal.entries(call.address, after):
                if applied(r.decode(entry.records)[0]):
                    return True
                after = entry.seq
            await bell.wait(POLL_SECONDS / 4)
    return False


async def reply_once(call: Call, after: int, applied: Callable[[r.Record], bool]) -> web.Response:
    """200 and the state once an input shows in the log, or 202 if that takes a while."""
    status = 200 if await settled(call, after, applied) else 202
    return await state_reply(call, await call.instance(), status)
