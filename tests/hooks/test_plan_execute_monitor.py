import json

import pytest

from support import until
from support.agents import add, call, harness
from support.daemons import write_app
from wakeloop import ModelError, SetupError, run
from wakeloop.testing import Scripted
from wakeloop_hooks import budget, compress, evaluate, execute_step, plan, plan_execute_monitor

PASS = '{"success": true, "feedback": ""}'
FAIL = '{"success": false, "feedback": "Show your work."}'


def plans(*each):
    return Scripted([json.dumps({"plan": steps}) for steps in each])


def doer(request):
    return f"did {request.messages[-1].text.split()[-1]}"


def answers(state):
    return [m.text for m in state.messages if m.role == "assistant"]


async def test_each_step_runs_with_the_tools_and_the_earlier_results():
    model, monitor = Scripted([call(a=1, b=2), "It is 3.", "Three."]), Scripted([PASS, PASS])
    hook = plan_execute_monitor(planner=plans(["Add.", "Spell."]), monitor=monitor)
    result = await run("Spell 1 + 2.", model=model, tools=[add], hooks=[hook])
    assert (result.text, result.outcome) == ("Three.", "answered")
    assert "Result: It is 3." in model.requests[2].messages[-1].text
    assert "Add.\n\n<result>\nIt is 3." in monitor.requests[0].messages[0].text
    assert result.state.ext["plan_execute_monitor"]["status"] == "done"


async def test_by_default_the_agents_model_plans_and_judges():
    state = await harness(['{"plan": ["a"]}', "did a", PASS], plan_execute_monitor()).send("go")
    assert (state.outcome, state.result.text) == ("answered", "did a")


async def test_a_failed_step_is_tried_again_with_the_feedback():
    h = harness(doer, plan_execute_monitor(planner=plans(["a"]), monitor=Scripted([FAIL, PASS])))
    assert answers(await h.send("go")) == ["did a", "did a"]
    assert "Show your work." in h.model.requests[1].messages[-1].text


async def test_a_step_that_keeps_failing_is_planned_around_and_done_steps_stay_done():
    planner, monitor = plans(["a", "b", "c"], ["d"]), Scripted([PASS, FAIL, FAIL, PASS])
    h = harness(doer, plan_execute_monitor(planner=planner, monitor=monitor, max_retries=1))
    assert answers(await h.send("go")) == ["did a", "did b", "did b", "did d"]
    told = planner.requests[1].messages[0].text
    assert all(part in told for part in ("Result: did a", "failing: b", "Show your work."))


async def test_it_stops_when_the_second_plan_fails_too():
    hook = plan_execute_monitor(planner=plans(["a"], ["b"]), monitor=Scripted(lambda _: "Hmm."))
    state = await harness(doer, hook).send("go")
    assert (state.outcome, state.result.turns) == ("stopped", 6)
    assert "keeps failing" in state.reason


@pytest.mark.parametrize(("turns", "first"), [(9, ["did a", "did b"]), (1, ["did a"])])
async def test_a_second_task_gets_its_own_plan_however_the_first_ended(turns, first):
    planner = plans(["a", "b"], ["c"])
    hook = plan_execute_monitor(planner=planner, monitor=Scripted(lambda _: PASS))
    h = harness(doer, hook, budget(turns=turns))
    await h.send("one")
    state = await h.send("two")
    assert (answers(state), state.outcome) == ([*first, "did c"], "answered")
    assert planner.requests[1].messages[-1].text == "two"


async def test_later_steps_get_the_compressed_result():
    models = {"monitor": Scripted([PASS, PASS]), "compressor": Scripted(["gist"])}
    h = harness(doer, plan_execute_monitor(planner=plans(["a", "b"]), **models))
    await h.send("go")
    assert "Result: gist" in h.model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("answer", "steps"),
    [
        ('Here:\n```json\n{"plan": ["a", " ", "b"]}\n```', ["a", "b"]),
        ("First a, then b.", ["task"]),
        ('{"plan": []}', ["task"]),
        ('{"plan": "a"}', ["task"]),
    ],
)
async def test_a_plan_that_cannot_be_parsed_is_one_step(answer, steps):
    assert await plan("task", model=Scripted([answer])) == steps


@pytest.mark.parametrize(
    ("answer", "success"),
    [('```\n{"success": true}\n```', True), ('{"success": "false"}', False), ("Fine!", False)],
)
async def test_a_verdict_that_cannot_be_parsed_is_a_failure(answer, success):
    assert (await evaluate("a", "b", model=Scripted([answer])))["success"] is success


async def test_a_step_runs_alone_with_its_context_and_tools():
    model = Scripted(lambda r: r.messages[-1].text if len(r.messages) > 1 else call(a=1, b=2))
    assert await execute_step("Add them.", {"numbers": [1, 2]}, tools=[add], model=model) == "3"
    assert '{"numbers": [1, 2]}' in model.requests[0].messages[0].text


async def test_compress_uses_its_model_and_cuts_if_that_fails():
    model = Scripted(["gist", ModelError("Down.")])
    assert await compress("x" * 9000, model=model) == "gist"
    assert 1000 < len(await compress("x" * 9000, model=model)) <= 2000


@pytest.mark.parametrize("options", [{"max_retries": -1}, {"planner": "qwen"}])
def test_bad_options_are_refused(options):
    with pytest.raises(SetupError, match=next(iter(options))):
        plan_execute_monitor(**options)


APP = """
import asyncio, pathlib
from wakeloop import Agent, App
from wakeloop.testing import Scripted
from wakeloop_hooks import plan_execute_monitor

def note(what):
    with open("ledger", "a") as ledger:
        print(what, file=ledger)

def planner(request):
    note("plan")
    return '{"plan": ["a", "b", "c"]}'

async def doer(request):
    note(step := request.messages[-1].text.split()[-1])
    while step == "b" and not pathlib.Path("go").exists():
        await asyncio.sleep(0.01)
    return f"did {step}"

monitor = Scripted(lambda _: '{"success": true}')
hook = plan_execute_monitor(planner=Scripted(planner), monitor=monitor)
app = App([Agent("agent", model=Scripted(doer), hooks=[hook])])
"""


async def test_after_kill_9_it_goes_on_at_the_same_step_without_planning_again(spawn, tmp_path):
    write_app(tmp_path, APP)
    (ledger := tmp_path / "ledger").touch()
    daemon = await spawn()
    await daemon.api("POST", "/v1/agents/agent/k/messages", json={"content": "go"})
    await until(lambda: "b" in ledger.read_text().split())
    await daemon.kill()

    (tmp_path / "go").touch()
    state = await (await spawn()).rested("agent", "k")
    assert ledger.read_text().split() == ["plan", "a", "b", "b", "c"]
    assert (answers(state), state.outcome) == (["did a", "did b", "did c"], "answered")
