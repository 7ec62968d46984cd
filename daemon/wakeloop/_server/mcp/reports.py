"""What a model is told about an instance: short, and with what to do next."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import anyio

from ..._core.instance import Instance
from ..._core.messages import Message
from ..._core.values import encode
from ..._core.waiting import waits_of
from ..._engine.watch import POLL_SECONDS, RunWatch
from ..call import Call
from ..progress import resting_family

Json = dict[str, Any]

_MESSAGE_CHARACTERS = 2000
_NEXT = {
    "running": "It goes on by itself. Call read_instance with this agent and key later.",
    "waiting": "It goes on once it has what it waits for. Call read_instance later.",
    "paused": "It keeps its messages until an operator resumes it.",
    "failed": "It keeps its messages until an operator resumes or restarts it.",
}


class Window(NamedTuple):
    size: int
    skip: int


async def report(
    call: Call, seconds: float, watch: RunWatch | None = None, window: Window | None = None
) -> Json:
    """Once it rests, the watched run ends, or the time is up. `seconds` may be 0."""
    deadline = anyio.current_time() + seconds
    with call.engine.watching(call.address) as bell:
        while True:
            instance = await call.instance()
            family = await resting_family(call, instance)
            if watch and (ended := await watch.ended()):  # a later run may have begun
                return _described(call, ended, [ended], window)
            is_over = anyio.current_time() >= deadline or call.engine.services.closed
            if family or is_over or not call.request.transport:
                return _described(call, instance, family, window)
            await bell.wait(POLL_SECONDS)


def _described(
    call: Call, instance: Instance, family: Sequence[Instance] | None, window: Window | None
) -> Json:
    state = call.view(instance)
    status = state.status if family else "running"
    found: Json = {"agent": state.agent, "key": state.key, "status": status}
    if status == "idle" and state.result:
        found |= {"outcome": state.outcome, "answer": state.result.text, "data": state.result.data}
    if family:
        found["reason"] = state.error.message if state.error else state.reason
        found["held"] = [
            {"agent": view.agent, "key": view.key, "id": held.id, "since": held.since}
            | {"name": held.name, "args": held.args, "reason": held.reason}
            for view in (call.view(each) for each in family if each.calls)
            for held in view.calls
            if held.state == "held"
        ]
        waits = (wait for each in family for wait in waits_of(each))
        found["waiting"] = [w.kind if call.caller.sees_only_chat else w.text for w in waits]
    if window:
        end = max(0, len(state.messages) - window.skip)
        found["message_count"] = len(state.messages)
        found["messages"] = [_brief(m) for m in state.messages[max(0, end - window.size) : end]]
    found["next"] = _NEXT.get(status)
    return {name: value for name, value in found.items() if value is not None and value != []}


def _brief(message: Message) -> Json:
    calls = (f"[calls {call.name}({encode(call.args).decode()})]" for call in message.tool_calls)
    text = "\n".join(filter(None, [message.text, *calls]))
    if (over := len(text) - _MESSAGE_CHARACTERS) > 0:
        text = f"{text[:_MESSAGE_CHARACTERS]}[Cut: {over} more characters.]"
    return {"role": message.role, "text": text}
