"""Send an agent that stops too early back to work."""

from collections.abc import Awaitable, Callable

from wakeloop import Hook, Message, Patch, SetupError, State

from ._options import called, check_count, check_function


def nudge(
    message: str,
    *,
    unless: Callable[[State], object | Awaitable[object]] | None = None,
    times: int = 1,
) -> Hook:
    """A rest gate that answers the agent with `message`. A stopped run stays stopped.

    Args:
        message: What the model reads. Chat views leave it out.
        unless: A function of the state, sync or async, that is true when the work is done.
        times: How often in one run, at most.
    """
    if not isinstance(message, str) or not message.strip():
        raise SetupError(f"nudge() needs the text to send to the model, not {message!r}.")
    check_function("nudge(unless=)", unless, of="the state")
    check_count("nudge(times=)", times, least=0)

    async def gate(s: State) -> Patch | None:
        if s.outcome == "stopped" or s.next_action != "rest":
            return None
        # Counted by message, since all the nudges of an agent share one key of `ext`.
        saved = s.ext.get("nudge", {})
        sent = saved["sent"] if saved.get("run") == s.run_number else {}
        count = sent.get(message, 0) + 1
        if count > times or (unless and await called(unless, s)):
            return None
        return Patch(
            inject=Message("user", content=message, hidden=True),
            ext={"nudge": {"run": s.run_number, "sent": {**sent, message: count}}},
            stop=False,
            reason=f"nudge {count} of {times}",
        )

    return Hook(gate, name="nudge", before="rest")
