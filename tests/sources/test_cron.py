from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest

from support import until
from support.pulling import inbox, listening, write_collecting_app
from wakeloop import SetupError
from wakeloop_sources import Cron, _cron
from wakeloop_sources._cron import Schedule

at = datetime.fromisoformat


@pytest.fixture
def set_clock(monkeypatch):
    return lambda time: monkeypatch.setattr(_cron, "_now", lambda: at(time))


# In 2026 Berlin's clocks skip 02:00 to 03:00 on 29 March, and repeat that hour on 25 October.
@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("0 9 * * *", "2026-03-28T00:00Z", ["28 09:00+0100", "29 09:00+0200"]),
        ("30 2 * * *", "2026-03-29T00:00Z", ["29 03:00+0200", "30 02:30+0200"]),
        ("0,30 2,3 * * *", "2026-03-29T00:00Z", ["29 03:00+0200", "29 03:30+0200"]),
        ("30 2 * * *", "2026-10-25T00:00Z", ["25 02:30+0200", "26 02:30+0100"]),
        ("30 2 * * *", "2026-10-25T01:10Z", ["26 02:30+0100"]),
        ("@hourly", "2026-10-24T23:30Z", ["25 02:00+0200", "25 02:00+0100", "25 03:00+0100"]),
    ],
)
def test_ticks_are_right_across_clock_changes(expression, start, expected):
    schedule = Schedule(expression, "Europe/Berlin")
    ticks = list(islice(schedule.after(at(start)), len(expected)))
    assert [f"{tick.astimezone(schedule.zone):%d %H:%M%z}" for tick in ticks] == expected
    assert all(next(schedule.after(tick)) == following for tick, following in pairwise(ticks))


@pytest.mark.parametrize(("expression", "count"), [("30 2 * * *", 365), ("15 * * * *", 365 * 24)])
def test_a_year_has_all_its_ticks(expression, count):
    schedule = Schedule(expression, "America/New_York")
    assert schedule.passed(at("2026-01-01T00:00Z"), at("2027-01-01T00:00Z"))[1] == count


async def test_ticks_missed_since_the_first_start_fire_once_with_their_count(set_clock):
    source = Cron("0 9 * * *", timezone="Europe/Berlin", name="daily")
    set_clock("2026-06-01T12:00Z")
    async with listening(source) as first:
        await until(lambda: first.cursor)

    set_clock("2026-06-04T12:00Z")
    async with listening(source, first.cursor) as second:
        await second.first(1)
    (event,) = first.events + second.events
    assert (event.type, event.key, event.time) == ("tick", "daily", at("2026-06-04T07:00Z"))
    assert event.facts == {"scheduled": "2026-06-04T09:00:00+02:00", "count": 3}
    assert (event.automated, event.trusted) == (True, True)
    assert "Thursday 2026-06-04 at 09:00:00 CEST. This stands for 3 ticks" in event.text

    async with listening(source, first.cursor) as again:
        assert (await again.first(1))[0].id == event.id
    set_clock("2026-06-05T07:00Z")
    async with listening(source, second.cursor) as third:
        assert (await third.first(1))[0].facts["count"] == 1


async def test_a_changed_schedule_has_missed_nothing(set_clock):
    set_clock("2026-06-01T12:00Z")
    async with listening(Cron("@yearly")) as old:
        await until(lambda: old.cursor)
    set_clock("2026-07-01T12:30Z")
    async with listening(Cron("@hourly"), old.cursor) as new:
        await until(lambda: new.cursor != old.cursor)
    assert new.events == []


async def test_two_daemons_count_each_tick_once_though_one_is_killed(spawn, tmp_path):
    write_collecting_app(tmp_path, Cron.__module__, "Cron('* * * * * *')")
    leader = await spawn()
    await inbox(leader, 1)
    other = await spawn()
    await leader.kill()
    killed = datetime.now(UTC)
    events = (await other.state_when("agent", "all", lambda s: s.inbox[-1].time > killed)).inbox
    for before, event in pairwise(events):
        assert event.time - before.time == timedelta(seconds=event.facts["count"])


@pytest.mark.parametrize(
    ("expression", "timezone", "complaint"),
    [
        ("61 * * * *", "UTC", "Bad minute"),
        ("every day", "UTC", "Wrong number of fields"),
        ("0 0 */31 2 MON#5", "UTC", "never ticks"),
        ("@daily", "Berlin", "Europe/Berlin"),
        ("@daily", "", "is not known"),
    ],
)
def test_a_wrong_schedule_is_refused_at_once(expression, timezone, complaint):
    with pytest.raises(SetupError, match=complaint):
        Cron(expression, timezone=timezone)


@pytest.mark.parametrize(("nickname", "usual"), [("@midnight", "@daily"), ("@annually", "@yearly")])
def test_crontabs_other_nicknames_work_too(nickname, usual):
    assert str(Schedule(nickname, "UTC")) == str(Schedule(usual, "UTC"))


@pytest.mark.parametrize(
    ("weekdays", "days"),
    [
        ("SAT-SUN", "Sat Sun"),
        ("mon-sun", "Mon Tue Wed Thu Fri Sat Sun"),
        ("5-0", "Fri Sat Sun"),
        ("6-7", "Sat Sun"),
        ("MON-SUN/2", "Mon Wed Fri Sun"),
        ("WED,SAT-MON", "Mon Wed Sat Sun"),
        ("SUN-SUN", "Sun"),
        ("SUN-TUE", "Mon Tue Sun"),
    ],
)
@pytest.mark.parametrize("start", ["30 8 * *", "0 30 8 * *"])
def test_a_range_of_weekdays_may_end_on_sunday_or_run_past_it(start, weekdays, days):
    ticks = islice(Schedule(f"{start} {weekdays}", "UTC").after(at("2026-06-01T00:00Z")), 7)
    assert " ".join(f"{tick:%a}" for tick in ticks if tick < at("2026-06-08T00:00Z")) == days
