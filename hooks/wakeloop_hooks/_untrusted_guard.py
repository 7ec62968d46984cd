"""Take tools out of the model's own hands once a stranger's text may have reached it."""

from typing import Any, Literal

from wakeloop import Deny, Hold, Hook, Patch, SetupError, State

from ._options import Tools, is_among, name_globs

_WHY = "text from an untrusted event is in the context"


def untrusted_guard(tools: Tools, action: Literal["hold", "deny"] = "hold") -> list[Hook]:
    """Hold or deny calls to these tools once an event that is not `trusted` has left the inbox.

    Likewise once a tool has set `ext["untrusted_read"]` to the instance's `seq`, as `recall` does
    for an untrusted note. It passes to sub-agents and back with their answers, and only a restart
    ends it.
    """
    globs = name_globs("untrusted_guard()", tools)
    if action not in ("hold", "deny"):
        raise SetupError(f"untrusted_guard(action=) is 'hold' or 'deny', not {action!r}.")
    ruling = Hold(_WHY) if action == "hold" else Deny(_WHY)

    def gate(s: State) -> Patch:
        taint = _taint(s, arriving=False)
        guarded = [call for call in s.calls if is_among(s, call.name, globs)]
        calls = {call.id: ruling for call in guarded} if taint and "seq" in taint else {}
        return Patch(ext={"untrusted_guard": taint}, calls=calls, reason=_WHY if calls else None)

    return [TRACKER, Hook(gate, name="untrusted_guard", before="tool", watches=globs, inherit=True)]


def _track(s: State) -> Patch:
    arriving = bool(s.event and not s.event.trusted)
    return Patch(ext={"untrusted_guard": _taint(s, arriving)})


# One object for all that need it. An agent runs a hook once however often it is listed, so no
# event is counted twice.
TRACKER = Hook(_track, name="untrusted_guard", inherit=True)


def has_untrusted_text(s: State) -> bool:
    """Whether a stranger's text may be in the context. Only with `TRACKER` do events count."""
    return "seq" in (_taint(s, arriving=False) or {})


def untrusted_read(s: State) -> dict[str, int]:
    """The `ext` of a patch that puts a stranger's text in the context."""
    return {"untrusted_read": s.seq + 1}


def _taint(s: State, arriving: bool) -> dict[str, Any] | None:
    """`seq` is the last commit that let untrusted text in; `waiting` counts it in the inbox.

    One that is let in by the very commit of a restart may be in the new transcript, so it stays.
    """
    saved = s.ext.get("untrusted_guard", {})
    counts = {s.renamed_agents.get(name, name): n for name, n in saved.get("waiting", {}).items()}
    expected = counts.get(s.agent, 0) + arriving  # a parent's count is its own
    waiting = sum(not event.trusted for event in s.inbox) if expected else 0
    taint: dict[str, Any] = {"waiting": {s.agent: waiting}} if waiting else {}
    from_child = (s.change.ext or {}).get("untrusted_guard", {})
    if waiting < expected or (waiting and _was_shown(s)) or "seq" in from_child:
        taint["seq"] = s.seq + 1
    elif (seq := max(saved.get("seq", -1), s.ext.get("untrusted_read", -1))) >= s.restart_seq:
        taint["seq"] = seq
    return taint or None


def _was_shown(s: State) -> bool:
    """`stale_guard` quotes events in a denial, which leaves them in the inbox."""
    return any(m.is_error and "<event>" in m.text for m in s.messages)
