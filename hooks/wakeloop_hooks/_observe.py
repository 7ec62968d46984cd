"""Watch tool calls and sub-agents without steering them."""

from collections.abc import Callable

from wakeloop import Hook, Message, State, ToolCall

from ._options import called, check_function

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
    does not return. A callback that raises is logged, and the agent goes on. None is called
    for a dry copy, or in an eval or a captured test.
    """
    check_function("observe(on_tool_call=)", on_tool_call, of="the call")
    check_function("observe(on_tool_result=)", on_tool_result, of="the call and its result")
    check_function("observe(on_agent_call=)", on_agent_call, of="the call")
    check_function("observe(on_agent_result=)", on_agent_result, of="the call and its result")

    async def watch(s: State) -> None:
        if s.dry:
            return
        change, sub_agents = s.change, {tool.name for tool in s.tools if tool.agent}
        if change.kind == "response" and change.message:
            for call in change.message.tool_calls:
                on_call = on_agent_call if call.name in sub_agents else on_tool_call
                if on_call:
                    await called(on_call, call)
        elif change.kind == "tool_result" and change.call:
            on_result = on_agent_result if change.call.name in sub_agents else on_tool_result
            if on_result:
                await called(on_result, change.call, change.message)

    return Hook(watch, name="observe", optional=True)
