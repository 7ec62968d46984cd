"""What a `chat` token sees. Each view lists what it keeps, so that a new field is hidden."""

from collections.abc import Iterable

from msgspec.structs import replace

from .._core.instance import Instance
from .._core.messages import Message, ToolCall
from .._core.state import Failure, RunResult, State
from .._core.usage import NO_USAGE
from .._core.values import NO_KEYS
from .schemas import Head

_FAILURE = Failure(kind="hidden", message="The agent has failed. Its operator can see why.")


def visible_messages(messages: Iterable[Message]) -> list[Message]:
    """Without hidden ones, the results of their calls, and a provider's own data."""
    visible, hidden_calls = [], set[str | None]()
    for message in messages:
        if message.hidden:
            hidden_calls.update(call.id for call in message.tool_calls)
        elif message.tool_call_id not in hidden_calls:
            visible.append(replace(message, native=NO_KEYS) if message.native else message)
    return visible


def vetted(i: Instance) -> Instance:
    """Without a change that a hook failed on, since that hook may have been about to filter it."""
    if i.undo is None:
        return i
    return replace(i, messages=i.undo.messages, queued=i.undo.queued, calls=i.undo.calls)


def visible_state(state: State) -> State:
    """Of a `vetted` instance's state."""
    messages = visible_messages(state.messages)
    ids = {call.id for message in messages for call in message.tool_calls}

    def visible(calls: Iterable[ToolCall]) -> list[ToolCall]:
        return [call for call in calls if call.id in ids]

    result = state.result
    if result and result.text and not any(m.text == result.text for m in reversed(messages)):
        result = RunResult(data=result.data, turns=result.turns)
    return State(
        agent=state.agent,
        key=state.key,
        seq=state.seq,
        status=state.status,
        next_action=state.next_action,
        outcome=state.outcome,
        result=result,
        error=state.error and _FAILURE,
        messages=messages,
        queued=visible_messages(state.queued),
        calls=visible(state.calls),
        running=visible(state.running),
        now=state.now,
        restart_seq=state.restart_seq,
        run_number=state.run_number,
        run_started=state.run_started,
        turn=state.turn,
    )


def visible_head(h: Head) -> Head:
    return Head(
        h.agent, h.key, h.seq, h.status, h.outcome, None, h.turn, 0, NO_USAGE, None, h.updated, []
    )
