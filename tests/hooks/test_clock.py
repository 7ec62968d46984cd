from itertools import pairwise

import pytest

from support.agents import add, call
from support.errands import differences
from wakeloop import Agent, Deferred, Message, SetupError, Tool
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import clock
from wakeloop_hooks._compact._hook import _pinned


def timed(script=lambda _: "ok"):
    model, tools = Scripted(script), [add, Tool(lambda: Deferred(), name="later")]
    agent = Agent("agent", model=model, tools=tools, hooks=[clock("Europe/Berlin")])
    return Harness(agent, start="2026-03-27T08:00Z"), model


def told(state):
    return [message.text for message in state.messages if message.hidden]


async def test_the_model_learns_the_date_and_the_time_that_has_passed():
    h, model = timed()
    await h.send("one")
    await h.send("two")
    await h.advance(3 * 86400 + 7200)
    assert told(await h.send("three")) == [
        "<clock>It is Friday 2026-03-27 09:00+01:00 (Europe/Berlin).</clock>",
        "<clock>It is Monday 2026-03-30 12:00+02:00 (Europe/Berlin). "
        "Time passed since you were last told: 3 days 2 hours.</clock>",
    ]
    for earlier, later in pairwise(model.requests):  # each begins with the one before it
        assert (earlier.system, earlier.tools) == (later.system, later.tools)
        assert list(later.messages[: len(earlier.messages)]) == list(earlier.messages)
    assert await differences(h._engine, h._address) == []


async def test_within_a_run_it_is_told_again_only_after_a_while():
    h, _ = timed([call("later"), call("later"), "done"])
    await h.send("go")
    await h.advance(120)
    assert len(told(await h.answer("soon"))) == 1
    await h.advance(3600)
    assert "1 hour 2 minutes" in told(await h.answer("late"))[1]


async def test_a_new_transcript_is_told_at_once_and_time_alone_wakes_nothing():
    h, model = timed()
    await h.send("one")
    assert len(told(await h.restart("anew"))) == 1
    await h.advance(86400)
    assert len(model.requests) == 2


async def test_compaction_keeps_a_hooks_request_rather_than_the_time():
    h, _ = timed()
    task, time, answer = (await h.send("task")).messages
    assert _pinned([task, answer, Message("user", content="nudge", hidden=True), time]) == [0, 2]


def test_an_unknown_zone_is_refused():
    with pytest.raises(SetupError, match="Europe/Berlin"):
        clock("Mars/Olympus")
