"""Tell the model what time it is."""

from datetime import datetime, timedelta, tzinfo

from wakeloop import Hook, Message, Patch, State

from ._options import as_seconds
from ._times import as_zone, span_text, time_text

_TAG = "<clock>"
_TOLD = "clock.told"  # in `ext`


def clock(timezone: str | tzinfo = "UTC", *, every: str | float = "5m") -> Hook:
    """A model gate that appends a hidden message with the time, and how much of it has passed.

    Nothing that was sent before is changed, so the provider's prompt cache holds.

    Args:
        timezone: Such as "Europe/Berlin".
        every: Within a run, the model is told again after this long. At the start of a run it is
            told whenever the minute has changed.
    """
    zone = as_zone("clock(timezone=)", timezone)
    interval = timedelta(seconds=as_seconds("clock(every=)", every))

    def is_stale(s: State, told: datetime) -> bool:
        if s.turn == 0:
            return time_text(s.now, zone) != time_text(told, zone)
        return s.now - told >= interval

    def gate(s: State) -> Patch | None:
        told = datetime.fromisoformat(s.ext[_TOLD]) if _TOLD in s.ext else None
        if s.next_action != "model" or (told and not is_stale(s, told) and _is_in_transcript(s)):
            return None
        text = f"It is {time_text(s.now, zone)} ({zone})."
        if told and s.now - told >= timedelta(minutes=1):
            text += f" Time passed since you were last told: {span_text(s.now - told)}."
        message = Message("user", content=f"{_TAG}{text}</clock>", hidden=True)
        return Patch(inject=message, ext={_TOLD: s.now.isoformat()})

    return Hook(gate, name="clock", before="model")


def is_clock(message: Message) -> bool:
    return message.hidden and message.text.startswith(_TAG)


def _is_in_transcript(s: State) -> bool:
    """A restart or a summary may have taken it out."""
    return any(map(is_clock, reversed(s.messages)))
