"""See that each question gets one reply through a tool, whatever the model does."""

from collections.abc import Callable, Sequence

from wakeloop import Agent, Deny, Hook, Message, Patch, SetupError, State, Tool, ToolCall

from ._arguments import first_argument, first_parameter, parameters
from ._options import is_among, name_of, present_name


def reply_once(tool: str | Tool | Callable[..., object]) -> list[Hook]:
    """End each run with one call of this tool, whose first parameter is the reply's text.

    If the model answers in plain text instead, that text is sent through the tool. Once a reply
    has gone out, it is the run's answer, and the model is not asked again.
    """
    if not (name := name_of(tool)):
        raise SetupError(f"reply_once() takes one tool, or its name, not {tool!r}.")
    reminder = f"Nothing was sent. Correct the call that failed, or else reply with {name}."

    def replies(s: State) -> list[ToolCall]:
        """The tool's calls since the last question, but for those that the model got wrong."""
        calls = (call for message in _since_asked(s) for call in message.tool_calls)
        return [call for call in calls if is_among(s, call.name, [name]) and _is_sound(s, call)]

    def sent(s: State) -> ToolCall | None:
        succeeded = {m.tool_call_id for m in _since_asked(s) if m.role == "tool" and not m.is_error}
        return next((call for call in replies(s) if call.id in succeeded), None)

    def send_the_answer(s: State) -> Patch | None:
        # After a reply that failed or was denied, the answer is about that, and is no reply.
        if s.outcome != "answered" or s.next_action != "rest" or replies(s):
            return None
        if not (s.result and s.result.text.strip() and (parameter := first_parameter(s, name))):
            return None
        results = [message for message in _since_asked(s) if message.role == "tool"]
        if results and results[-1].is_error:  # then it is likely to be about the error, too
            if any(message.text == reminder for message in _since_asked(s)):
                return None
            hidden = Message("user", content=reminder, hidden=True)
            return Patch(inject=hidden, reason="the model gave up after an error")
        call = ToolCall(present_name(s, name), args={parameter: s.result.text})
        return Patch(
            inject=Message("assistant", tool_calls=[call]),
            reason=f"the model answered without calling {name}",
        )

    def deny_seconds(s: State) -> Patch:
        first = sent(s) or next((c for c in (*s.running, *s.calls) if _among(c, replies(s))), None)
        calls = (call for call in s.calls if is_among(s, call.name, [name]))
        seconds = [call for call in calls if first and call.id != first.id]
        return Patch(calls={c.id: Deny("One reply is enough.") for c in seconds})

    def end_the_run(s: State) -> Patch | None:
        if not (s.last and s.last.role == "tool" and (call := sent(s))):
            return None
        answer = Message("assistant", content=first_argument(s, call))
        return Patch(inject=answer, reason="the reply was sent")

    def tell_of_the_unsent(s: State) -> Patch | None:
        """News that comes during a plain answer keeps the run going, so that answer never left."""
        if not (s.change.kind == "response" and (answer := s.change.message)) or answer.tool_calls:
            return None
        if not (s.last and s.last.role == "user" and not s.last.hidden):
            return None
        note = "Your last answer was not sent, since more came meanwhile. Reply once, to all of it."
        return Patch(inject=Message("user", content=note, hidden=True))

    def check(agent: Agent) -> None:
        tools = {each.name: each for each in agent.tools}
        tools |= {former: each for each in agent.tools for former in each.formerly}
        if name not in tools and agent.toolsets:
            return  # their tools are not known yet
        if name not in tools:
            raise SetupError(
                f"reply_once() names {name!r}, which is not among the agent's tools "
                f"({', '.join(tools) or 'it has none'}). Add it to them."
            )
        properties, required = tools[name].schema["properties"], tools[name].schema.get("required")
        first = next(iter(properties), None)
        if not first or properties[first].get("type", "string") != "string":
            raise SetupError(f"reply_once() needs the first parameter of {name} to be the text.")
        if others := [each for each in required or () if each != first]:
            raise SetupError(f"reply_once() has no {others[0]!r} for {name}. Give it a default.")

    return [
        Hook(send_the_answer, name="reply_once", before="rest", check=check),
        Hook(deny_seconds, name="reply_once", before="tool", watches=name),
        Hook(end_the_run, name="reply_once", before="model"),
        Hook(tell_of_the_unsent, name="reply_once", before="model"),
    ]


def _since_asked(s: State) -> Sequence[Message]:
    """What follows the last message of a user's. A hook's hidden message asks nothing new."""
    for position in reversed(range(len(s.messages))):
        if (message := s.messages[position]).role == "user" and not message.hidden:
            return s.messages[position + 1 :]
    return s.messages


def _is_sound(s: State, call: ToolCall) -> bool:
    text, known = first_argument(s, call), parameters(s, call.name)
    return isinstance(text, str) and bool(text.strip()) and call.args.keys() <= known.keys()


def _among(call: ToolCall, calls: Sequence[ToolCall]) -> bool:
    return any(call.id == each.id for each in calls)
