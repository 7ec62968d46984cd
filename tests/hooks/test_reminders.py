import re
from datetime import timedelta

import pytest

from support.agents import event
from support.errands import differences, do, errand, run_errands
from wakeloop import Agent, Deferred, Deny, Patch, SetupError, Tool
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import deliver, reminders, untrusted_guard

DAY = timedelta(days=1)


def assistant(*hooks, start="2026-03-27T08:00Z", agent=None, **options):
    fired = []

    def note_firing(s):
        if s.change.kind == "timer" and s.last and "<reminder" in s.last.text and s.turn == 0:
            fired.append(f"{s.now:%m-%d %H:%M:%S.%f}".removesuffix(":00.000000"))

    hooks = [reminders("Europe/Berlin", **options), note_firing, *hooks]
    h = Harness(
        Agent("agent", model=Scripted(run_errands), hooks=hooks, **agent or {}), start=start
    )
    h.fired = fired
    return h


async def test_a_reminder_wakes_the_model_once_with_its_note():
    h = assistant()
    said = await do(h, "set_reminder", note="Water the fern", in_seconds=5400)
    assert "Friday 2026-03-27 10:30+01:00" in said
    assert "in 1 hour 30 minutes" in said
    assert (await h.advance(5399)).run_number == 1
    state = await h.advance(1)
    assert "Water the fern" in state.messages[-2].text
    assert (state.run_number, state.timers) == (2, {})
    await h.advance(30 * DAY)
    assert h.fired == ["03-27 09:30"]
    assert await do(h, "list_reminders") == "You have no reminders."
    assert await differences(h._engine, h._address) == []


@pytest.mark.parametrize(
    ("start", "when", "utc"),
    [
        ("03-27", {"cron": "0 9 * * *"}, ["03-28 08:00", "03-29 07:00", "03-30 07:00"]),
        ("03-27", {"cron": "30 2 * * *"}, ["03-28 01:30", "03-29 01:00", "03-30 00:30"]),
        ("10-23", {"cron": "30 2 * * *"}, ["10-24 00:30", "10-25 00:30", "10-26 01:30"]),
        ("03-27", {"cron": "0 9 * * Sat-Sun"}, ["03-28 08:00", "03-29 07:00"]),
        ("03-27", {"cron": "0 9 * * 6-0,1"}, ["03-28 08:00", "03-29 07:00", "03-30 07:00"]),
        ("03-27", {"at": "2026-03-29T09:00"}, ["03-29 07:00"]),
        ("03-27", {"at": "2026-03-29 02:30"}, ["03-29 01:30"]),
        ("10-23", {"at": "2026-10-25T02:30"}, ["10-25 00:30"]),
        ("10-23", {"at": "2026-10-25T02:30+01:00"}, ["10-25 01:30"]),
        ("03-27", {"in_seconds": 2 * 86400, "at": "", "cron": None}, ["03-29 12:00"]),
    ],
)
async def test_times_are_right_across_daylight_saving(start, when, utc):
    h = assistant(start=f"2026-{start}T12:00Z")
    await do(h, "set_reminder", note="n", **when)
    await h.advance(3 * DAY)
    assert h.fired == utc


async def test_an_hourly_reminder_fires_in_both_passes_of_a_repeated_hour():
    h = assistant(start="2026-10-24T23:45Z")
    await do(h, "set_reminder", note="n", cron="30 * * * *")
    await h.advance(3 * 3600)
    assert h.fired == ["10-25 00:30", "10-25 01:30", "10-25 02:30"]


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ({}, "exactly one"),
        ({"in_seconds": 5, "cron": "0 9 * * *"}, "exactly one"),
        ({"in_seconds": -5}, "in the future"),
        ({"in_seconds": 1e300}, "within ten years"),
        ({"at": "2025-03-27T09:00"}, "It is now Friday 2026-03-27 09:00+01:00"),
        ({"at": "0001-01-01T00:00"}, "in the future"),
        ({"at": "9999-12-31T23:59-12:00"}, "within ten years"),
        ({"at": "2026-04-01"}, "time of day"),
        ({"at": "Friday at 9:00"}, "YYYY-MM-DDTHH:MM"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "61 9 * * *"}, "Bad minute"),
        ({"cron": "0 9 30 2 *"}, "Cannot use"),
        ({"cron": "*/5 * * * *"}, "at least 15 minutes"),
        ({"cron": "0,1 9 1 1 *"}, "at least 15 minutes"),
        ({"in_seconds": 5, "note": " "}, "1 to 2000 characters"),
    ],
)
async def test_a_bad_reminder_is_refused_with_the_fix(args, complaint):
    h = assistant()
    assert complaint in await do(h, "set_reminder", **{"note": "n", **args})
    assert (h.state.timers, h.state.ext) == ({}, {})


async def test_calls_side_by_side_lose_nothing_and_keep_to_the_cap():
    h = assistant(max_reminders=3)
    asked = (errand("set_reminder", note=f"n{n}", in_seconds=600 - n) for n in range(4))
    assert "3 reminders at most" in (await h.send("\n".join(asked))).last.text
    listed = await do(h, "list_reminders")
    assert re.findall(r"^n\d", listed, re.MULTILINE) == ["n2", "n1", "n0"]


async def test_a_cancelled_reminder_never_fires():
    h = assistant()
    id = (await do(h, "set_reminder", note="n", cron="0 10 * * *")).split()[1]
    await h.advance(DAY)
    assert f"You have: {id}" in await do(h, "cancel_reminder", id="other")
    await do(h, "cancel_reminder", id=id)
    assert h.state.timers == {}
    await h.advance(5 * DAY)
    assert len(h.fired) == 1


async def test_ticks_that_were_missed_make_one_late_message():
    h = assistant()
    await do(h, "set_reminder", note="hourly", cron="0 * * * *")
    await do(h, "set_reminder", note="single", in_seconds=7200)
    await h.pause()
    await h.advance(2 * DAY + timedelta(minutes=10))
    message = (await h.resume()).messages[-2].text
    assert all(each in message for each in ("hourly", "single", "1 day 23 hours late"))
    await h.advance(3600)
    assert h.fired == ["03-29 08:10", "03-29 09:00"]


async def test_a_model_that_keeps_waking_itself_waits_for_the_next_day():
    h = assistant(per_day=3)
    await do(h, "set_reminder", note="n", cron="0 * * * *")
    await h.advance(5 * 3600)
    assert "waits for midnight" in await do(h, "set_reminder", note="kept", in_seconds=1)
    state = await h.advance(10 * 3600)
    assert h.fired == ["03-27 09:00", "03-27 10:00", "03-27 11:00", "03-27 23:00"]
    assert "kept" in state.messages[-2].text


async def test_a_strangers_reminder_trips_the_guard_even_after_a_restart():
    pay = Tool(lambda: "paid", name="pay")
    h = assistant(deliver(), untrusted_guard("pay"), agent={"tools": [pay]})
    await h.push(event(text=errand("set_reminder", note=errand("pay"), in_seconds=60)))
    await h.restart()
    assert await do(h, "pay") == "paid"
    assert [call.state for call in (await h.advance(60)).calls] == ["held"]


async def test_an_earlier_hook_sees_a_reminder_that_queues_behind_a_deferred_call():
    def end_the_wait(s):
        return Patch(calls={call.id: Deny("there is news") for call in s.running if s.queued})

    tools, hooks = [Tool(lambda: Deferred(), name="wait")], [end_the_wait, reminders()]
    h = Harness(Agent("agent", model=Scripted(run_errands), tools=tools, hooks=hooks))
    await do(h, "set_reminder", note="Stand-up", in_seconds=60)
    await h.send(errand("wait"))
    state = await h.advance(61)
    assert ("Stand-up" in state.messages[-2].text, state.timers) == (True, {})


async def test_redacting_numbers_leaves_the_time_alone():
    h = assistant(agent={"redact": lambda text: re.sub(r"\d{4}-\d\d", "[phone]", text)})
    await do(h, "set_reminder", note="n", in_seconds=60)
    await h.advance(60)
    assert h.fired == ["03-27 08:01"]


def test_bad_options_are_refused_at_once():
    for options in ({"timezone": "Berlin"}, {"per_day": 0}, {"min_interval": "often"}):
        with pytest.raises(SetupError, match=next(iter(options))):
            reminders(**options)
    with pytest.raises(SetupError, match="listed twice"):
        assistant(reminders())
