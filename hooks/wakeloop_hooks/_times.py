"""Time zones, and times as a model reads them."""

from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from wakeloop import SetupError

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def as_zone(option: str, timezone: str | tzinfo) -> tzinfo:
    if isinstance(timezone, tzinfo):
        return timezone
    try:
        return UTC if timezone == "UTC" else ZoneInfo(timezone)
    except (KeyError, OSError, TypeError, ValueError):
        raise SetupError(
            f'{option} is a name such as "Europe/Berlin", not {timezone!r}. '
            "If that is one, install the tzdata package."
        ) from None


def time_text(time: datetime, zone: tzinfo) -> str:
    """Such as "Friday 2026-03-27 09:00+01:00", which is exact even in an hour that repeats."""
    local = time.astimezone(zone)
    return f"{local:%A} {local.isoformat(' ', 'minutes')}"


def span_text(span: timedelta) -> str:
    """To two units, such as "3 days 2 hours"."""
    left, parts = int(span.total_seconds()), list[str]()
    for unit, seconds in _UNITS:
        count, left = divmod(left, seconds)
        if count or parts:
            parts.append(f"{count} {unit}{'s' * (count != 1)}" if count else "")
    return " ".join(filter(None, parts[:2])) or "0 seconds"
