"""Stopping, restarting, interrupting and pausing, and which of them wins."""

import itertools

import pytest

from support import texts
from support.agents import Slow, call, event, harness, on, records
from wakeloop import Patch


async def busy(*patches, then="ok"):
    """An instance with a tool in flight, whose hooks return these patches at an event."""
    slow = Slow()
    h = harness([call("slow"), then], *(on("event", p) for p in patches), tools=[slow.tool])
    await h.send("go", wait=False)
    return h, slow


async def test_stop_cancels_the_work_and_tells_the_model_that_the_outcome_is_unknown():
    h, slow = await busy(Patch(stop=True, reason="enough"))
    state = await h.push(event())
    assert (state.status, state.outcome, state.reason) == ("idle", "stopped", "enough")
    assert (slow.cancelled, state.turn, state.result.turns) == (1, 0, 1)
    assert state.last.is_error
    assert "outcome is unknown" in state.last.text


async def test_a_message_beside_stop_is_kept_and_wakes_nothing():
    h = harness(None, on("event", Patch(inject="news")), on("event", Patch(stop=True, reason="no")))
    state = await h.push(event())
    assert (texts(state), state.status, state.run_number) == ([("user", "news")], "idle", 0)
    assert (await records(h, "patch"))[1] == {
        "type": "patch", "hook": "on_event", "reason": "no", "stop": True,
    }  # fmt: skip
    assert (await h.set_ext({"x": 1})).run_number == 0


async def test_stop_false_reopens_a_stopped_run():
    h, _ = await busy(lambda s: Patch(stop=s.event.type == "close"))
    await h.push(event("close"))
    state = await h.push(event("reopen"))
    assert (state.outcome, state.run_number, state.last.text) == ("answered", 2, "ok")


async def test_stop_false_keeps_a_run_waiting_for_as_long_as_it_is_repeated():
    h = harness(["once"], lambda s: None if s.ext.get("done") else Patch(stop=False))
    assert (await h.send("go")).status == "waiting"
    state = await h.push(event())
    assert (state.status, state.outcome, state.turn) == ("waiting", None, 1)
    state = await h.set_ext({"done": True})
    assert (state.status, state.result.text, state.run_number) == ("idle", "once", 1)


async def test_restart_starts_from_its_own_messages_and_what_later_hooks_inject():
    h, slow = await busy(
        Patch(inject="earlier", ext={"kept": 1}, timers={"kept": 60}),
        Patch(restart=True, messages=["fresh"], inject="start", system="new"),
        Patch(inject="later"),
    )
    state = await h.push(event())
    assert [m.text for m in state.messages] == ["fresh", "start", "later", "ok"]
    assert (slow.cancelled, state.run_number, state.ext["kept"]) == (1, 2, 1)
    assert (list(state.timers), h.model.requests[-1].system) == (["kept"], "new")


async def test_a_restart_with_nothing_to_answer_rests():
    h, _ = await busy()
    state = await h.restart()
    assert (texts(state), state.outcome) == ([], "stopped")
    assert texts(await h.restart("anew")) == [("user", "anew"), ("assistant", "ok")]


async def test_interrupt_goes_on_only_if_a_message_is_unanswered():
    h, _ = await busy(Patch(interrupt=True))
    assert (await h.push(event())).outcome == "stopped"

    h, _ = await busy(Patch(interrupt=True, inject="instead"))
    assert texts(await h.push(event()))[-2:] == [("user", "instead"), ("assistant", "ok")]


async def test_an_operators_interrupt_does_not_put_the_same_question_again():
    slow = Slow()
    h = harness(slow)
    await h.send("go", wait=False)
    assert ((await h.interrupt()).outcome, slow.started, slow.cancelled) == ("stopped", 1, 1)


RANKED = {
    "pause": (Patch(pause=True), lambda s: s.status == "paused" and s.running),
    "stop": (Patch(stop=True, reason="stop"), lambda s: s.reason == "stop" and s.messages),
    "restart": (Patch(restart=True, inject="anew"), lambda s: s.run_number == 2),
    "interrupt": (Patch(interrupt=True, reason="interrupt"), lambda s: s.reason == "interrupt"),
    "keep": (Patch(stop=False), None),
}


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(RANKED, 2)))
async def test_the_stronger_control_wins_in_either_order(first, second):
    h, _ = await busy(RANKED[first][0], RANKED[second][0])
    async with h:
        won = RANKED[min(first, second, key=list(RANKED).index)][1]
        assert won(await h.push(event()))


async def test_a_paused_instance_keeps_results_and_inputs_until_it_is_resumed():
    h, slow = await busy(Patch(stop=False))
    await h.pause()
    slow.finish()
    await h.push(event())
    state = await h.settle()
    assert (state.status, state.inbox, len(state.running)) == ("paused", [], 1)

    state = await h.resume()
    assert (state.messages[2].text, state.last.text, len(state.inbox)) == ("done", "ok", 1)
    assert slow.started == 1


async def test_a_message_that_a_hook_pauses_on_is_answered_after_the_resume():
    h = harness(None, on("message", Patch(pause=True, reason="look first")))
    state = await h.send("go")
    assert (state.status, state.reason, h.model.requests) == ("paused", "look first", [])
    assert (await h.resume()).last.text == "ok"


async def test_max_turns_rests_as_stopped_and_the_next_run_starts_afresh():
    h = harness(lambda _: call(a=1, b=1), max_turns=3)
    state = await h.send("go")
    assert (state.outcome, state.result.turns, state.last.role) == ("stopped", 3, "tool")
    assert (await h.send("more")).usage.turns == 6


async def test_an_empty_answer_is_asked_for_again_and_a_second_one_stops_the_run():
    h = harness(["", "ok", "", " ", "well"])
    assert (await h.send("go")).result.text == "ok"
    state = await h.send("again")
    assert (state.outcome, state.reason) == ("stopped", "the model's answer was empty")
    assert [m.text for m in state.messages if not m.hidden] == ["go", "ok", "again"]
    assert (await h.send("once more")).result.text == "well"


async def test_a_hook_can_answer_in_the_models_place():
    h = harness([], on("message", Patch(inject={"role": "assistant", "content": "canned"})))
    state = await h.send("go")
    assert (state.outcome, state.result.text, state.result.turns) == ("answered", "canned", 0)


async def test_restarting_without_end_fails_the_instance():
    state = await harness(None, on("response", Patch(restart=True, inject="again"))).send("go")
    assert (state.status, state.run_number) == ("failed", 100)
    assert "100 runs" in state.reason


async def test_timers_are_not_input_from_outside_but_slow_ones_are_no_runaway():
    def tick(seconds):
        return lambda s: (
            Patch(inject="tick", timers={"t": seconds}) if s.change.kind != "response" else None
        )

    fast, slow = harness(None, tick(0.1)), harness(None, tick(1))
    for h in (fast, slow):
        await h.push(event())
    assert (await fast.advance(30)).status == "failed"
    assert (await slow.advance(150)).run_number == 151


async def test_many_runs_from_outside_are_no_runaway():
    h = harness()
    for _ in range(105):
        state = await h.send("go")
    assert (state.status, state.run_number) == ("idle", 105)
