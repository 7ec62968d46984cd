"""`context=`, `task=` and `output=`."""

import dataclasses
from typing import TypedDict

import msgspec
import pydantic
import pytest

from support.agents import Slow, add, call, harness, on
from wakeloop import (
    HookError,
    MaxTurnsError,
    ModelError,
    OutputError,
    Patch,
    SetupError,
    before,
    run,
)
from wakeloop.testing import Scripted


class AsStruct(msgspec.Struct):
    n: int


@dataclasses.dataclass
class AsDataclass:
    n: int


class AsTypedDict(TypedDict):
    n: int


class AsPydantic(pydantic.BaseModel):
    n: int


async def test_the_context_comes_first_and_hidden_once_for_each_transcript():
    h = harness(None, context={"plan": "pro"})
    await h.send("one")
    state = await h.send("two")
    assert [(m.text, m.hidden) for m in state.messages[:2]] == [
        ('{"plan":"pro"}', True),
        ("one", False),
    ]
    assert sum(message.hidden for message in state.messages) == 1
    assert [m.text for m in (await h.restart("anew")).messages] == ['{"plan":"pro"}', "anew", "ok"]


async def test_a_task_rests_as_answered_for_a_question_and_as_finished_with_its_result():
    h = harness(["Which one?", [call("agent_finish", result={"id": 7}), call(a=1, b=1)]], task=True)
    assert (await h.send("go")).outcome == "answered"
    state = await h.send("the first")
    assert (state.outcome, state.result.data, state.result.text) == (
        "finished",
        {"id": 7},
        '{"id":7}',
    )
    assert state.running == []


async def test_a_message_or_a_rest_gate_keeps_a_finished_run_going():
    insist = before(
        "rest", lambda s: Patch(inject="Check it.") if s.result.data == "draft" else None
    )
    answers = [call("agent_finish", result=each) for each in ("draft", "final")]
    state = await harness(answers, insist, task=True).send("go")
    assert (state.outcome, state.result.data, state.run_number) == ("finished", "final", 1)

    late = on("response", lambda s: Patch(inject="One more thing.") if s.turn == 1 else None)
    assert (await harness(answers, late, task=True).send("go")).result.data == "final"


@pytest.mark.parametrize(
    ("output", "answer", "data"),
    [
        (AsStruct, '{"n": 1}', AsStruct(1)),
        (AsDataclass, '```json\n{"n": 1}\n```', AsDataclass(1)),
        (AsTypedDict, 'Here:\n```\n{"n": 1}\n```\nDone.', {"n": 1}),
        (AsPydantic, ' {"n": 1} ', AsPydantic(n=1)),
        (list[AsStruct], '[{"n": 1}]', [AsStruct(1)]),
        ({"type": "string"}, '```json\n"a ``` fence"\n```', "a ``` fence"),
        ({"type": "object", "required": ["n"]}, '{"n": 1}', {"n": 1}),
    ],
)
async def test_the_result_has_the_outputs_type(output, answer, data):
    model = Scripted([answer])
    result = await run("go", model=model, output=output, hooks=[lambda s: Patch(system="patched")])
    assert (result.data, type(result.data)) == (data, type(data))
    assert model.requests[0].system.startswith("patched\n\nGive your final answer as JSON")


async def test_an_invalid_answer_goes_back_with_the_complaint_and_no_tool_runs_again():
    slow = Slow()
    slow.finish()
    model = Scripted([call("slow"), "prose", '{"n": "x"}', '{"n": -1}', '{"n": 1}'])

    async def positive(data):
        return None if data.n > 0 else "n must be positive"

    result = await run(
        "go", model=model, tools=[slow.tool], output=AsStruct, guards=[positive], retries=3
    )
    complaints = [request.messages[-1].text for request in model.requests[2:]]
    assert (result.data, slow.started) == (AsStruct(1), 1)
    for complaint, cause in zip(complaints, ["not JSON", "$.n", "must be positive"], strict=True):
        assert cause in complaint


async def test_an_answer_that_stays_invalid_raises():
    with pytest.raises(OutputError, match="after 1 retries") as raised:
        await run("go", model=Scripted(["a", "b"]), output=AsStruct, retries=1)
    assert (raised.value.state.status, raised.value.state.last.text) == ("failed", "b")


@pytest.mark.parametrize(
    ("script", "text", "error"),
    [
        (["a", "b"], "b", OutputError),
        ([["thinking", call(a=1, b=1)]] * 3, "thinking", MaxTurnsError),
        ([ModelError("down")], "", ModelError),
    ],
)
async def test_the_fallback_gives_the_data_when_retries_turns_or_the_model_give_out(
    script, text, error
):
    given = []

    def fallback(raw, cause):
        given.append((raw, type(cause)))
        return AsStruct(0)

    options = {"tools": [add], "output": AsStruct, "retries": 1, "max_turns": 3}
    result = await run("go", model=Scripted(script), fallback=fallback, **options)
    assert (result.data, result.outcome, given) == (AsStruct(0), "answered", [(text, error)])


async def test_a_stop_by_a_hook_is_no_case_for_the_fallback():
    hooks = [on("response", Patch(stop=True))]
    result = await run("go", model=Scripted(["x"]), hooks=hooks, output=int, fallback=lambda *_: 1)
    assert (result.outcome, result.data) == ("stopped", None)


async def test_a_guard_that_raises_fails_closed():
    with pytest.raises(HookError, match="ZeroDivisionError"):
        await run("go", model=Scripted(["1"]), output=int, guards=[lambda _: 1 / 0])


async def test_a_tasks_result_must_fit_its_output():
    model = Scripted([call("agent_finish", result={"n": n}) for n in ("x", 1)])
    result = await run("go", model=model, task=True, output=AsStruct)
    assert (result.outcome, result.data, result.state.messages[2].is_error) == (
        "finished",
        AsStruct(1),
        True,
    )
    assert model.requests[0].tools[0].schema["properties"]["result"]["required"] == ["n"]


def test_guards_need_an_output():
    with pytest.raises(SetupError, match="need output="):
        harness(None, guards=[bool])
