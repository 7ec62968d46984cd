import pytest

from support import texts
from support.agents import harness, on
from wakeloop import Patch, SetupError
from wakeloop_hooks import nudge


async def test_an_agent_is_sent_back_a_bounded_number_of_times_in_each_run():
    h = harness(None, nudge("Go on.", times=2))
    for prompt in ("one", "two"):
        state = await h.send(prompt)
        asked = [text for role, text in texts(state)[-6:] if role == "user"]
        assert (asked, state.outcome) == ([prompt, "Go on.", "Go on."], "answered")


async def test_it_ends_once_the_work_is_done():
    async def done(s):
        return "DONE" in s.result.text

    state = await harness(["half", "DONE"], nudge("Go on.", unless=done, times=5)).send("go")
    assert (state.result.text, state.result.turns) == ("DONE", 2)


async def test_two_nudges_take_turns_and_count_apart():
    state = await harness(None, nudge("Test."), nudge("Lint.")).send("go")
    assert [m.text for m in state.messages] == ["go", "ok", "Test.", "ok", "Lint.", "ok"]


async def test_a_stopped_run_is_left_alone():
    state = await harness(None, on("response", Patch(stop=True)), nudge("Go on.")).send("go")
    assert texts(state) == [("user", "go"), ("assistant", "ok")]


@pytest.mark.parametrize("options", [{"message": " "}, {"times": -1}, {"unless": "done"}])
def test_bad_options_are_refused(options):
    with pytest.raises(SetupError, match="nudge"):
        nudge(**{"message": "Go on.", **options})
