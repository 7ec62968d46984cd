"""A tool gate may put calls off, as a model gate may."""

from datetime import timedelta

from support.agents import call, event, harness, records
from support.errands import differences
from wakeloop import Deny, Hold, Patch, before
from wakeloop._core.waiting import waits_of


def for_an_hour(s):
    left = (s.run_started + timedelta(hours=1) - s.now).total_seconds()
    return Patch(wait=left, reason="a freeze") if left > 0 else None


def frozen(*hooks):
    return harness([call(a=1, b=2), "done"], before("tool", [for_an_hour, *hooks]))


async def test_calls_start_only_once_the_gate_lets_them():
    h = frozen()
    assert (await h.send("go")).status == "waiting"
    assert [wait.text for wait in waits_of(h._instance)] == ["the gate 'for_an_hour': a freeze"]
    assert not h._engine.workers
    await h.push(event())
    await h.resume()
    await h.advance(3599)
    assert await records(h, "tool_call") == []
    assert (await h.advance(1)).last.text == "done"
    assert await differences(h._engine, h._address) == []


async def test_the_model_does_not_wait_for_calls_that_are_gone():
    h = frozen()
    await h.send("go")
    assert (await h.cancel_tools()).last.text == "done"
    h = frozen(lambda s: Patch(calls={each.id: Deny() for each in s.calls}))
    assert (await h.send("go")).last.text == "done"


async def test_an_approval_does_not_end_the_wait():
    h = frozen(lambda s: Patch(calls={each.id: Hold() for each in s.calls}))
    await h.send("go")
    assert [each.state for each in (await h.approve()).calls] == ["approved"]
    assert (await h.advance(3600)).last.text == "done"
