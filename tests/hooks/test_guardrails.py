import pytest

from support.agents import call, harness
from wakeloop import SetupError
from wakeloop_hooks import guardrails


async def read_file(path: str):
    return "was read"


async def edit_file(path: str):
    return "was edited"


def guarded(script, **options):
    return harness(script, guardrails(**options), tools=[read_file, edit_file])


async def test_a_person_is_asked_about_the_edit_and_not_about_the_read_before_it():
    h = guarded([*[call("edit_file", path="a")] * 2, "ok"], allow="read_file", ask="edit_file")
    state = await h.send("go")
    assert "was read" in state.messages[2].text
    assert [(c.name, c.state) for c in state.calls] == [("edit_file", "held")]
    assert (await h.approve()).messages[-2].text == "was edited"


async def test_a_forbidden_edit_is_denied_and_not_turned_into_a_read():
    state = await guarded([call("edit_file", path="a"), "ok"], deny="edit_file").send("go")
    assert "deny rule edit_file" in state.messages[2].text


async def test_an_edit_is_no_way_to_read_a_forbidden_file():
    state = await guarded([call("edit_file", path="a"), "ok"], deny="read_file(a)").send("go")
    assert "deny rule read_file(a)" in state.messages[2].text


async def test_the_caps_go_to_the_budget_and_reading_first_can_be_left_out():
    h = guarded(lambda _: call("edit_file", path="a"), turns=2, read_before_edit=False)
    state = await h.send("go")
    assert (state.outcome, state.result.turns) == ("stopped", 2)
    assert state.messages[2].text == "was edited"


def test_a_misspelt_option_is_refused():
    with pytest.raises(SetupError, match="'read', 'edit' and 'write'"):
        guardrails(read_before_edit={"reed": "cat"})
