"""When the model is told what is in the inbox."""

from typing import Literal, get_args

from wakeloop import Hook, Patch, SetupError, State

from ._digest import Digest, Render

When = Literal["next", "idle", "now"]

_QUIET, _OVERDUE = "deliver", "deliver.max_wait"  # timers. Events wait while the first is set


def deliver(
    when: When = "next",
    *,
    render: Render | None = None,
    debounce: float | None = None,
    max_wait: float | None = None,
) -> list[Hook]:
    """Turn the inbox into one message, marked as outside data, and clear it in the same commit.

    The message has a bounded size. If events do not fit, it says how many there were, and the
    model is offered the tool `read_events` for the rest of the run.

    Args:
        when: For an agent that is at work: "next" is before its next model call, "idle" is after
            its current answer, and "now" interrupts it. An agent at rest wakes at once.
        render: The text for one event. By default its `text`, or else the start of its `data`.
        debounce: First wait until no event has come for this many seconds.
        max_wait: But no longer than this after the first. By default ten times `debounce`.
    """
    if when not in get_args(When):
        raise SetupError(f"deliver() takes when='next', 'idle' or 'now', not {when!r}.")
    for name, seconds in (("debounce", debounce), ("max_wait", max_wait)):
        if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
            raise SetupError(f"deliver({name}=) is a number of seconds, not {seconds!r}.")
    quiet = debounce or max_wait
    longest = max_wait or 10 * (debounce or 0)
    digest = Digest(render)

    def hand_over(s: State) -> Patch | None:
        if not (events := s.inbox):
            return None
        message, is_whole = digest.of(events)
        return Patch(
            inject=message,
            ext={"inbox": []},
            tools=None if is_whole else [*s.tools, digest.reader],
            timers={_QUIET: None, _OVERDUE: None},
            interrupt=when == "now",
            reason=f"{len(events)} event{'s' * (len(events) > 1)}",
        )

    def on_change(s: State) -> Patch | None:
        overdue = s.change.kind == "timer" and s.change.name == _OVERDUE
        if quiet and _has_just_grown(s):
            if _QUIET in s.timers:
                return Patch(timers={_QUIET: quiet})
            if len(s.ext["inbox"]) == 1:  # with more, their wait is over and the agent is busy
                return Patch(timers={_QUIET: quiet, _OVERDUE: longest})
        if _QUIET in s.timers and not overdue:
            return None
        free = s.status == "idle" or s.next_action == "rest"
        cut_short = s.change.kind == "control" and s.change.name in ("interrupt", "restart")
        if when == "now" or free or cut_short:
            return hand_over(s)
        return Patch(timers={_QUIET: None}) if overdue else None

    def before_model(s: State) -> Patch | None:
        return None if _QUIET in s.timers else hand_over(s)

    def before_rest(s: State) -> Patch | None:
        # At a stop the events join the transcript unanswered. Left in the inbox, they would wake
        # the agent at whatever change came next.
        return hand_over(s) if s.outcome == "stopped" else before_model(s)

    hooks = [
        Hook(on_change, name="deliver", tools=[digest.reader]),
        Hook(before_rest, name="deliver", before="rest"),
    ]
    return [*hooks, Hook(before_model, name="deliver", before="model")] if when == "next" else hooks


def _has_just_grown(s: State) -> bool:
    inbox = s.ext.get("inbox")
    return bool(
        s.event and inbox and (inbox[-1]["source"], inbox[-1]["id"]) == (s.event.source, s.event.id)
    )
