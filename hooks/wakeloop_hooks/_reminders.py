"""Reminders that the model sets for itself.

Each has a key of its own in `ext`, so that calls which run side by side overwrite nothing. One
timer stands for the earliest.
"""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import islice, pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from wakeloop import Hook, Patch, State, Tool, ToolContext, ToolError

from ._offering import check_names
from ._options import as_seconds, check_count
from ._text import tagged
from ._times import as_zone, span_text, time_text
from ._untrusted_guard import has_untrusted_text, untrusted_read

_NAME = "reminders"  # of the hook and its timer
_WAKES = "reminders.wakes"  # in `ext`: how many there have been, by the day
_PREFIX = "reminder."
_LONGEST_NOTE = 2000
_FURTHEST = timedelta(days=3653)
_EPOCH, _MS = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
_LATE = timedelta(minutes=1)
_TICKS_CHECKED = 60  # as many as an hour can have


class _Reminder(msgspec.Struct, omit_defaults=True):
    note: str
    due_ms: int  # not text, which an agent's `redact=` might change
    cron: str = ""
    untrusted: bool = False  # a stranger's text was in the context when it was set

    @property
    def due(self) -> datetime:
        return _EPOCH + self.due_ms * _MS


def reminders(
    timezone: str | tzinfo = "UTC",
    *,
    max_reminders: int = 50,
    min_interval: str | float = "15m",
    per_day: int = 100,
) -> list[Hook]:
    """Offer `set_reminder`, `list_reminders` and `cancel_reminder`. A due one wakes the model.

    Args:
        timezone: In which `at` and `cron` are read, such as "Europe/Berlin".
        max_reminders: How many an instance may have at a time.
        min_interval: The least time between two ticks of a `cron`.
        per_day: How often they may wake an instance in a day. Later ones wait until midnight.
    """
    check_count("reminders(max_reminders=)", max_reminders, least=1)
    check_count("reminders(per_day=)", per_day, least=1)
    interval = timedelta(seconds=as_seconds("reminders(min_interval=)", min_interval))
    own = _Reminders(as_zone("reminders(timezone=)", timezone), max_reminders, interval, per_day)
    functions = own.set_reminder, own.list_reminders, own.cancel_reminder
    tools = [Tool(function, idempotent=True) for function in functions]

    def offer(s: State) -> Patch:
        return Patch(tools=[*s.tools, *tools])

    return [
        Hook(own.on_change, name=_NAME, tools=tools, check=check_names("reminders()", tools)),
        Hook(offer, name=_NAME, before="model"),
    ]


class _Reminders:
    def __init__(self, zone: tzinfo, most: int, min_interval: timedelta, per_day: int) -> None:
        self._zone, self._most, self._min_interval = zone, most, min_interval
        self._per_day = per_day

    async def set_reminder(
        self,
        note: str,
        context: ToolContext,
        in_seconds: float | None = None,
        at: str | None = None,
        cron: str | None = None,
    ) -> str:
        """Have yourself woken with a note, once or on a schedule. Give one of the three times.

        Args:
            note: What to do then, with all that you will need to know.
            in_seconds: Once, after this many seconds.
            at: Once, at this local time, as YYYY-MM-DDTHH:MM. It may end in a UTC offset.
            cron: Repeatedly, in local time: minute, hour, day, month, weekday, as in "0 9 * * 1-5".
        """
        s = context.state
        if not 0 < len(note.strip()) <= _LONGEST_NOTE:
            raise ToolError(f"A note has 1 to {_LONGEST_NOTE} characters, not {len(note.strip())}.")
        # Calls that run side by side have the same state, so each counts those before it.
        beside = [call.id for call in s.running if call.name == "set_reminder"]
        ahead = beside.index(context.call_id) if context.call_id in beside else 0
        if len(_stored(s)) + ahead >= self._most:
            raise ToolError(f"You can have {self._most} reminders at most. Cancel one first.")
        due = self._first_due(s.now, in_seconds, at, cron)
        reminder = _Reminder(note.strip(), (due - _EPOCH) // _MS, cron or "", has_untrusted_text(s))
        id = hashlib.sha256(f"{s.key} {s.seq} {context.call_id}".encode()).hexdigest()[:8]
        context.patch(Patch(ext={_PREFIX + id: reminder}))
        held_until = self._held_until(s)
        held = f" Reminders have woken you {self._per_day} times today, so it waits for midnight."
        return (
            f"Reminder {id} is due on {time_text(due, self._zone)} ({self._zone}), "
            f"in {span_text(due - s.now)}.{held if held_until and due < held_until else ''}"
        )

    async def list_reminders(self, context: ToolContext) -> str:
        """List your reminders, the next one first."""
        stored = _stored(context.state)
        if any(reminder.untrusted for reminder in stored.values()):
            context.patch(Patch(ext=untrusted_read(context.state)))
        return "\n".join(self._text(*each) for each in stored.items()) or "You have no reminders."

    async def cancel_reminder(self, id: str, context: ToolContext) -> str:
        """Cancel a reminder, with all its repeats.

        Args:
            id: As `set_reminder` or `list_reminders` gave it.
        """
        if id not in (stored := _stored(context.state)):
            raise ToolError(
                f"There is no reminder {id!r}. You have: {', '.join(stored) or 'none'}."
            )
        context.patch(Patch(ext={_PREFIX + id: None}))
        return f"Reminder {id} is cancelled."

    def _first_due(
        self, now: datetime, in_seconds: float | None, at: str | None, cron: str | None
    ) -> datetime:
        # Some models fill in the arguments that they do not mean with 0 or "".
        if sum(map(bool, (in_seconds, at, cron))) != 1:
            raise ToolError("Give exactly one of in_seconds (more than 0), at and cron.")
        if cron:
            return self._first_tick(cron, now)
        seconds = in_seconds or (self._as_time(at or "") - now).total_seconds()
        if not 0 < seconds <= _FURTHEST.total_seconds():
            raise ToolError(
                "Give a time in the future, within ten years. "
                f"It is now {time_text(now, self._zone)} ({self._zone})."
            )
        return now + timedelta(milliseconds=round(seconds * 1000))

    def _as_time(self, at: str) -> datetime:
        try:
            given = datetime.fromisoformat(at.strip())
        except ValueError:
            given = None
        if given is None or ":" not in at:
            raise ToolError(f"Give at as a date and a time of day, YYYY-MM-DDTHH:MM, not {at!r}.")
        return given if given.tzinfo else given.replace(tzinfo=self._zone)

    def _first_tick(self, cron: str, now: datetime) -> datetime:
        from cronsim import CronSimError

        example = 'Give the minute, hour, day of the month, month and weekday, as in "0 9 * * 1-5".'
        if len(cron.split()) != 5:
            raise ToolError(f"The cron {cron!r} does not have five fields. {example}")
        try:
            ticks = list(islice(_ticks(cron, now, UTC), _TICKS_CHECKED))  # UTC has no short days
        except CronSimError as error:
            raise ToolError(f"Cannot use the cron {cron!r}: {error}. {example}") from None
        if any(later - tick < self._min_interval for tick, later in pairwise(ticks)):
            raise ToolError(f"Leave at least {span_text(self._min_interval)} between two repeats.")
        if (first := next(_ticks(cron, now, self._zone), None)) is None:
            raise ToolError(f"The cron {cron!r} never falls due. {example}")
        return first

    def _text(self, id: str, reminder: _Reminder) -> str:
        repeats = {"cron": reminder.cron} if reminder.cron else {}
        due = time_text(reminder.due, self._zone)
        return tagged("reminder", reminder.note, id=id, due=due, **repeats)

    def _today(self, s: State) -> date:
        return s.now.astimezone(self._zone).date()

    def _wakes_today(self, s: State) -> int:
        return int(s.ext.get(_WAKES, {}).get(self._today(s).isoformat(), 0))

    def _held_until(self, s: State) -> datetime | None:
        if self._wakes_today(s) < self._per_day:
            return None
        return datetime.combine(self._today(s) + timedelta(days=1), time(), self._zone)

    def on_change(self, s: State) -> Patch | None:
        if not (stored := _stored(s)):
            return Patch(timers={_NAME: None}) if _NAME in s.timers else None
        first, held_until = next(iter(stored.values())).due, self._held_until(s)
        if held_until and first < held_until:
            reason = f"reminders have woken it {self._per_day} times today (per_day=)"
            return Patch(timers=_timer(s, held_until), reason=reason)
        if first <= s.now and (s.change.kind, s.change.name) == ("timer", _NAME):
            return self._fire(s, stored)
        return Patch(timers=_timer(s, first))

    def _fire(self, s: State, stored: dict[str, _Reminder]) -> Patch:
        """All that are due make one message, and a cron's missed ticks count as one."""
        due = {id: reminder for id, reminder in stored.items() if reminder.due <= s.now}
        ext: dict[str, Any] = {_WAKES: {self._today(s).isoformat(): self._wakes_today(s) + 1}}
        upcoming = [reminder.due for id, reminder in stored.items() if id not in due]
        for id, reminder in due.items():
            tick = next(_ticks(reminder.cron, s.now, self._zone), None) if reminder.cron else None
            ext[_PREFIX + id] = tick and replace(reminder, due_ms=(tick - _EPOCH) // _MS)
            upcoming += [tick] if tick else []
            if reminder.untrusted:
                ext |= untrusted_read(s)
        if s.running:  # one more change, so that earlier hooks see the queued message too
            upcoming.append(s.now)
        lines = ["What you asked to be reminded of is due. Only you have seen this."]
        if (late := s.now - next(iter(due.values())).due) >= _LATE:
            lines.append(f"It comes {span_text(late)} late.")
        return Patch(
            inject="\n".join([*lines, *(self._text(*each) for each in due.items())]),
            ext=ext,
            timers=_timer(s, min(upcoming)) if upcoming else None,
            reason=f"reminder {', '.join(due)}",
        )


def _stored(s: State) -> dict[str, _Reminder]:
    """By id, the earliest first."""
    found = [
        (name.removeprefix(_PREFIX), msgspec.convert(value, _Reminder))
        for name, value in s.ext.items()
        if name.startswith(_PREFIX)
    ]
    return dict(sorted(found, key=lambda each: each[1].due_ms))


def _timer(s: State, due: datetime) -> dict[str, float]:
    if (set_for := s.timers.get(_NAME)) and due <= set_for <= max(due, s.now):
        return {}
    # Timers round up to a millisecond, so a float's error must not take this past one.
    return {_NAME: max(0, (due - s.now).total_seconds() - 1e-4)}


def _ticks(cron: str, after: datetime, zone: tzinfo) -> Iterator[datetime]:
    from cronsim import CronSim

    fields, weekdays = cron.rsplit(maxsplit=1)  # at the end of a range, cronsim's Sunday is 7
    weekdays = re.sub(r"(?i)\b(?!0|SUN)(\w+)-(0|SUN)\b", r"\1-7", weekdays)
    cron = f"{fields} {weekdays}"
    ticks = (local.astimezone(UTC) for local in CronSim(cron, after.astimezone(zone)))
    # Started in an hour that the clock repeats, cronsim offers times from its first pass.
    return (tick for tick in ticks if tick > after)
