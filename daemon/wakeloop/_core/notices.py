"""What the engine tells the model about a call that did not simply run and return."""

from msgspec.structs import replace

from .instance import Instance
from .messages import Message, ToolCall, result_of
from .values import encode

UNKNOWN_OUTCOME = (
    "Its outcome is unknown: it may or may not have taken effect. Check before repeating it."
)


def denied(call: ToolCall, why: str | None) -> Message:
    return result_of(call, f"Denied: {why}" if why else "Denied.", is_error=True)


def cancelled(call: ToolCall, why: str | None) -> Message:
    cause = f" ({why})" if why else ""
    if call.state == "started":
        return result_of(call, f"Cancelled while it ran{cause}. {UNKNOWN_OUTCOME}", is_error=True)
    return result_of(call, f"Cancelled before it ran{cause}.", is_error=True)


def lost(call: ToolCall) -> Message:
    return result_of(
        call, f"The process stopped during this call. {UNKNOWN_OUTCOME}", is_error=True
    )


def left_behind(call: ToolCall) -> Message:
    why = "This call went on in the instance that this one was copied from."
    return result_of(call, f"{why} {UNKNOWN_OUTCOME}", is_error=True)


def timed_out(call: ToolCall) -> Message:
    return result_of(call, f"No result came in time. {UNKNOWN_OUTCOME}", is_error=True)


def set_aside(call: ToolCall) -> Message:
    return result_of(call, "This call ran, but an operator set its result aside.", is_error=True)


def with_what_ran(instance: Instance, call: ToolCall, result: Message) -> Message:
    """The result, saying what ran if that is not what the model asked for."""
    asked = instance.messages.call(call.id)
    if asked is None or (asked.name, asked.args) == (call.name, call.args):
        return result
    note = _what_ran(call)
    if isinstance(result.content, str):
        return replace(result, content=f"{note}\n{result.content}")
    return replace(result, content=[{"type": "text", "text": note}, *result.content])


def without_what_ran(call: ToolCall, result: Message) -> Message:
    """A logged result as the tool gave it."""
    note, content = _what_ran(call), result.content
    if isinstance(content, str):
        return replace(result, content=content.removeprefix(f"{note}\n"))
    return replace(result, content=content[1:]) if result.text.startswith(note) else result


def _what_ran(call: ToolCall) -> str:
    return f"[This call was changed. What ran: {call.name}({encode(call.args).decode()})]"
