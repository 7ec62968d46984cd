"""The ticks of a schedule."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import anyio
from cronsim import CronSim, CronSimError

from wakeloop import Event, Sender, SetupError

_LONGEST_SLEEP_SECONDS = 30  # the clock may be set, or the machine suspended, during a sleep
_WEEKDAYS = {
    name: day for day, name in enumerate(["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"])
}
_WEEKDAYS |= {str(day): day for day in range(8)}
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Cron:
    """Sends a `tick` event at each time that a cron expression names, once across all daemons.

    Ticks that passed while no daemon ran make one event, with their number in `facts["count"]`.

    Args:
        expression: Five fields, six with seconds first, or a nickname such as `@daily`.
        timezone: The zone in which the expression is read, such as "Europe/Berlin".
        name: The source's name, which is also its events' key.
    """

    def __init__(
        self, expression: str, *, timezone: str | tzinfo = "UTC", name: str = "cron"
    ) -> None:
        self.name = name
        self._schedule = Schedule(expression, timezone)

    async def listen(self, cursor: str | None, send: Sender) -> None:
        """Send each tick as it falls due. `cursor` has the last one that was sent."""
        schedule = self._schedule
        time, _, kept_for = (cursor or "").partition(" ")
        if kept_for == str(schedule):
            last = datetime.fromisoformat(time)
        else:  # a new or changed schedule has missed nothing, but from now on it can
            last = _now()
            await send([], f"{last.isoformat()} {schedule}")
        while upcoming := next(schedule.after(last), None):
            while (left := (upcoming - (now := _now())).total_seconds()) > 0:
                await anyio.sleep(min(left, _LONGEST_SLEEP_SECONDS))
            # In a thread, as a long outage leaves a great many to count.
            last, count = await anyio.to_thread.run_sync(
                schedule.passed, last, now, abandon_on_cancel=True
            )
            await send([self._event(last, count)], f"{last.isoformat()} {schedule}")

    def _event(self, tick: datetime, count: int) -> Event:
        schedule = self._schedule
        local = tick.astimezone(schedule.zone)
        text = f"The schedule {self.name!r} fell due on {local:%A %Y-%m-%d at %H:%M:%S %Z}."
        if count > 1:
            text += f" This stands for {count} ticks, as the earlier ones were missed."
        return Event(
            "tick",
            id=tick.isoformat(),
            source=self.name,
            key=self.name,
            time=tick,
            text=text,
            data={"expression": schedule.expression, "timezone": str(schedule.zone)},
            facts={"scheduled": local.isoformat(), "count": count},
            automated=True,
            trusted=True,
        )


class Schedule:
    """When an expression ticks, as a function of the times that it is given. Ticks are in UTC."""

    def __init__(self, expression: str, timezone: str | tzinfo) -> None:
        self.zone = _zone(timezone)
        self.expression = " ".join(str(expression).split())
        self._fields = _NICKNAMES.get(self.expression) or _with_weekdays_listed(self.expression)
        try:
            next(CronSim(self._fields, datetime(2000, 1, 1, tzinfo=UTC)))
        except (CronSimError, StopIteration) as error:
            raise SetupError(
                f"Cannot use the cron expression {expression!r}: {str(error) or 'It never ticks'}. "
                'Give the minute, hour, day of the month, month and weekday, as in "0 9 * * 1-5".'
            ) from None

    def __str__(self) -> str:
        return f"{self._fields} {self.zone}"

    def after(self, time: datetime) -> Iterator[datetime]:
        for local in CronSim(self._fields, time.astimezone(self.zone)):
            # Started in an hour that the clock repeats, cronsim offers times from its first pass.
            if (tick := local.astimezone(UTC)) > time:
                yield (time := tick)

    def passed(self, last: datetime, now: datetime) -> tuple[datetime, int]:
        """The latest tick that is not after `now`, and how many there have been since `last`."""
        count = 0
        for tick in self.after(last):
            if tick > now:
                break
            last, count = tick, count + 1
        return last, count


def _with_weekdays_listed(expression: str) -> str:
    """cronsim refuses a range that runs into the next week, such as SAT-SUN or FRI-MON."""

    def listed(term: str) -> str:
        found = re.fullmatch(r"(\w+)-(\w+)(?:/([1-7]))?", term.upper())
        if not (found and found[1] in _WEEKDAYS and found[2] in _WEEKDAYS):
            return term
        first, last, step = _WEEKDAYS[found[1]], _WEEKDAYS[found[2]], int(found[3] or 1)
        days = (str(day % 7) for day in range(first, last + 8, step))
        return term if first <= last else ",".join(days)

    others, space, weekdays = expression.rpartition(" ")
    return others + space + ",".join(map(listed, weekdays.split(",")))


def _zone(timezone: str | tzinfo) -> tzinfo:
    if isinstance(timezone, tzinfo):
        return timezone
    try:
        return UTC if timezone == "UTC" else ZoneInfo(timezone)
    except (KeyError, OSError, TypeError, ValueError):
        raise SetupError(
            f'The timezone {timezone!r} is not known. Use a name such as "Europe/Berlin"; '
            "if it is one, install the tzdata package."
        ) from None


def _now() -> datetime:
    return datetime.now(UTC)
