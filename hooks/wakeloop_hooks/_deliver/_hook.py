"""When the model is told what is in the inbox."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, get_args

from msgspec.structs import replace

from wakeloop import Event, Hook, Patch, SetupError, State

from .._options import check_function
from ._digest import Digest, Render

When = Literal["next", "idle", "now"]

_QUIET, _OVERDUE = "deliver", "deliver.max_wait"  # timers. Events wait while the first is set
_RESTED = "deliver.restart"  # a timer that brings a change once the run has ended


def deliver(
    when: When = "next",
    *,
    render: Render | None = None,
    debounce: float | None = None,
    max_wait: float | None = None,
    until: str | Sequence[str] = (),
    restart: bool = False,
    requests: bool = False,
) -> list[Hook]:
    """Turn the inbox into one message, marked as outside data, and clear it in the same commit.

    The message has a bounded size. If events do not fit, it says how many there were, and the
    model is offered the tool `read_events` from then on.

    Args:
        when: For an agent that is at work: "next" is before its next model call, "idle" is after
            its current answer, and "now" interrupts it. An agent at rest wakes at once.
        render: The text for one event. By default its `text`, or else the start of its `data`.
        debounce: First wait until no event has come for this many seconds.
        max_wait: But no longer than this after the first. By default ten times `debounce`.
        until: Globs of event types. Events wait until one of these comes, or else for as long as
            `debounce` and `max_wait` say.
        restart: Give each message a new transcript. Unless `when` is "now", a run that is under
            way ends first.
        requests: Give the model a person's words as a request to act on, if their event is
            `trusted` and not `automated`. All other events stay outside data.
    """
    if when not in get_args(When):
        raise SetupError(f"deliver() takes when='next', 'idle' or 'now', not {when!r}.")
    for name, seconds in (("debounce", debounce), ("max_wait", max_wait)):
        if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
            raise SetupError(f"deliver({name}=) is a number of seconds, not {seconds!r}.")
    awaited = list(until) if isinstance(until, list | tuple) else [until]
    if not all(isinstance(glob, str) and glob for glob in awaited):
        raise SetupError(f"deliver(until=) takes event types such as 'tick', not {until!r}.")
    check_function("deliver(render=)", render, of="the event")
    quiet = debounce or max_wait
    longest = max_wait or 10 * (debounce or 0)
    digest = Digest(render, requests)

    def is_awaited(event: Event) -> bool:
        return any(fnmatchcase(event.type, str(glob)) for glob in awaited)

    def is_due(s: State) -> bool:
        return any(map(is_awaited, s.inbox)) if awaited and not quiet else bool(s.inbox)

    def hand_over(s: State) -> Patch | None:
        if not is_due(s):
            return None
        events = s.inbox
        message, is_whole = digest.of(events)
        return Patch(
            inject=message,
            ext={"inbox": []} if is_whole else {"inbox": [], "deliver": {"paged": True}},
            timers={_QUIET: None, _OVERDUE: None},
            interrupt=when == "now",
            restart=restart,
            reason=f"{len(events)} event{'s' * (len(events) > 1)}",
        )

    def on_change(s: State) -> Patch | None:
        overdue = s.change.kind == "timer" and s.change.name == _OVERDUE
        if quiet and s.event and _has_just_grown(s) and is_awaited(s.event):
            overdue = True
        elif quiet and _has_just_grown(s):
            if _QUIET in s.timers:
                return Patch(timers={_QUIET: quiet})
            if len(s.ext["inbox"]) == 1:  # with more, their wait is over and the agent is busy
                return Patch(timers={_QUIET: quiet, _OVERDUE: longest})
        if _QUIET in s.timers and not overdue:
            return None
        free = s.status == "idle" or (s.next_action == "rest" and not restart)
        cut_short = s.change.kind == "control" and s.change.name in ("interrupt", "restart")
        if when == "now" or free or cut_short:
            return hand_over(s)
        return Patch(timers={_QUIET: None}) if overdue else None

    def before_model(s: State) -> Patch | None:
        patch = hand_over(s) if when == "next" and not restart and _QUIET not in s.timers else None
        # Tools begin the cached prefix of a request, so one that was offered is never taken away.
        paged = "deliver" in s.ext or (patch and "deliver" in (patch.ext or {}))
        if paged and digest.reader.spec not in s.tools:
            return replace(patch or Patch(), tools=[*s.tools, digest.reader])
        return patch

    def before_rest(s: State) -> Patch | None:
        if restart:
            return Patch(timers={_RESTED: 0}) if is_due(s) else None
        # At a stop the events join the transcript unanswered. Left in the inbox, they would wake
        # the agent at whatever change came next.
        return hand_over(s) if s.outcome == "stopped" or _QUIET not in s.timers else None

    return [
        Hook(on_change, name="deliver", tools=[digest.reader], drains_inbox=True),
        Hook(before_rest, name="deliver", before="rest"),
        Hook(before_model, name="deliver", before="model"),
    ]


def _has_just_grown(s: State) -> bool:
    inbox = s.ext.get("inbox")
    return bool(
        s.event and inbox and (inbox[-1]["source"], inbox[-1]["id"]) == (s.event.source, s.event.id)
    )
