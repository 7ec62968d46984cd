"""Watch tool calls and sub-agents without steering them."""

import inspect
from collections.abc import Callable

from wakeloop import Hook, Message, State, ToolCall

OnCall = Callable[[ToolCall], object]
OnResult = Callable[[ToolCall, Message], object]


def observe(
    *,
    on_tool_call: OnCall | None = None,
    on_tool_result: OnResult | None = None,
    on_agent_call: OnCall | None = None,
    on_agent_result: OnResult | None = None,
) -> Hook:
    """Call these, sync or async, when the model asks for a call and when one returns.

    The first two are for tools and the others for sub-agents. A call that is denied or cancelled
    does not return. A callback that raises is logged, and the agent goes on.
    """

    async def watch(s: State) -> None:
        change, sub_agents = s.change, {tool.name for tool in s.tools if tool.agent}
        if change.kind == "response" and change.message:
            for call in change.message.tool_calls:
                await _tell(on_agent_call if call.name in sub_agents else on_tool_call, call)
        elif change.kind == "tool_result" and change.call:
            callback = on_agent_result if change.call.name in sub_agents else on_tool_result
            await _tell(callback, change.call, change.message)

    return Hook(watch, name="observe", optional=True)


async def _tell(callback: Callable[..., object] | None, *what: object) -> None:
    if callback and inspect.isawaitable(returned := callback(*what)):
        await returned
