"""Recognise a person's answer to a held call, whichever way it came."""

from typing import Literal, NamedTuple

from wakeloop import State, ToolCall


class Review(NamedTuple):
    """A person's answer to a held call. An edited `call` has the person's arguments."""

    verdict: Literal["approved", "edited", "denied"]
    call: ToolCall


def review(s: State) -> Review | None:
    """The answer to a held call that this change brings, if it brings one.

    It may come from the console, the API or `approvals()`, which must be listed before the hook
    that asks. A rule's `Deny` and an expired request are not a person's answer.
    """
    change = s.change
    if change.kind == "control" and change.call:
        if change.name == "deny":
            return Review("denied", change.call)
        return Review("edited" if change.edited else "approved", change.call)
    if change.event and change.name and change.name.startswith("approvals:"):
        return _from_chat(s, change.name, change.event.facts.get("verdict"))
    return None


def _from_chat(s: State, name: str, verdict: object) -> Review | None:
    """`approvals()` leaves its question as it was if it ignores the answer."""
    question = s.ext.get(name)
    if verdict == "approve" and question and "approver" in question:
        return next((Review("approved", c) for c in s.calls if c.id == question["call"]), None)
    if verdict == "deny" and not question:
        id = next((m.tool_call_id for m in reversed(s.messages) if m.role == "tool"), None)
        calls = (call for m in reversed(s.messages) for call in m.tool_calls)
        return next((Review("denied", call) for call in calls if call.id == id), None)
    return None
