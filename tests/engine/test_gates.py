"""Gates, held calls, and the order of inputs."""

import asyncio

import pytest

from support import until
from support.agents import Slow, add, call, event, harness, on, records
from wakeloop import Deny, Hold, Patch, ToolCall, WakeloopError, before


def rule(ruling, name="add"):
    """A tool gate that gives every call of this name the ruling, or what it returns for one."""

    def gate(s):
        rulings = {
            c.id: ruling(c) if callable(ruling) else ruling for c in s.calls if c.name == name
        }
        return Patch(calls=rulings)

    return before("tool", gate)


def results(state):
    return [message.text for message in state.messages if message.role == "tool"]


async def test_gates_run_after_the_plain_hooks_and_once_for_each_action():
    seen = []
    gates = [before(a, lambda s, a=a: seen.append(a)) for a in ("rest", "tool", "model")]
    await harness([call(a=1, b=1), "ok"], gates, lambda s: seen.append(s.change.kind)).send("go")
    assert seen == [
        "message",
        "model",
        "response",
        "tool",
        "tool_result",
        "model",
        "response",
        "rest",
    ]


async def test_a_denied_call_does_not_run_and_its_sibling_does():
    slow = Slow()
    script = [[call("slow"), call(a=1, b=2)], "ok"]
    state = await harness(script, rule(Deny("not today"), "slow"), tools=[add, slow.tool]).send(
        "go"
    )
    assert (results(state), slow.started) == (["Denied: not today", "3"], 0)


@pytest.mark.parametrize("rulings", [(Hold("?"), Deny("no")), (Deny("no"), Hold("?"))])
async def test_deny_beats_hold(rulings):
    state = await harness([call(a=1, b=2), "ok"], *map(rule, rulings)).send("go")
    assert (results(state), state.outcome) == (["Denied: no"], "answered")


async def test_a_rewritten_call_keeps_its_id_and_its_result_says_what_ran():
    state = await harness([call(a=1, b=2), "ok"], rule(call(a=10, b=2))).send("go")
    asked, result = state.messages[1].tool_calls[0], state.messages[2]
    assert (asked.args["a"], result.tool_call_id) == (1, asked.id)
    assert result.text == '[This call was changed. What ran: add({"a":10,"b":2})]\n12'


async def test_an_earlier_gate_sees_what_a_later_one_rewrote():
    guard = rule(lambda c: Deny("too big") if c.args["a"] > 5 else None)
    state = await harness([call(a=1, b=2), "ok"], guard, rule(call(a=10, b=2))).send("go")
    assert results(state) == ["Denied: too big"]


async def test_gates_that_never_settle_fail_the_instance_and_run_nothing():
    passes = []

    def bump(c):
        passes.append(c.args["a"])
        return call(a=c.args["a"] + 1, b=0)

    state = await harness([call(a=1, b=0)], rule(bump)).send("go")
    assert (state.status, passes, results(state)) == ("failed", [1, 2, 3], [])
    assert state.calls[0].args["a"] == 1


async def test_a_held_call_waits_while_its_sibling_runs_and_gates_keep_seeing_it():
    seen = []
    hold = rule(lambda c: seen.append(c.state) or (Hold("sure?") if c.args["a"] == 1 else None))
    h = harness([[call(a=1, b=1), call(a=2, b=2)], "ok"], hold)
    state = await h.send("go")
    assert (state.status, results(state)) == ("waiting", ["4"])
    assert [(c.state, c.reason) for c in state.calls] == [("held", "sure?")]

    await h.push(event())
    assert results(await h.approve()) == ["4", "2"]
    assert seen == ["proposed", "proposed", "held", "held", "approved"]


async def test_a_call_stays_held_when_its_gate_no_longer_says_so():
    h = harness(
        [call(a=1, b=1), "ok"],
        on("response", lambda s: Patch(calls={c.id: Hold() for c in s.calls})),
    )
    await h.send("go")
    assert (await h.push(event())).calls[0].state == "held"
    assert results(await h.deny(reason="no")) == ["Denied: no"]
    with pytest.raises(WakeloopError, match="No such call is held"):
        await h.approve()


async def test_an_approval_never_satisfies_deny():
    guard = rule(lambda c: Deny("too big") if c.args["a"] > limit else Hold())
    h, limit = harness([call(a=1, b=1), "ok"], guard), 5
    held = (await h.send("go")).calls
    assert (await h.approve(args={"a": 9, "b": 1})).calls == held
    limit = 0
    assert results(await h.approve()) == ["Denied: too big"]


async def test_a_rewrite_loses_the_approval():
    rewrite = rule(lambda c: call(a=2, b=1) if c.state == "approved" else None)
    h = harness([call(a=1, b=1), "ok"], rule(Hold()), rewrite)
    await h.send("go")
    state = await h.approve()
    assert [(c.state, c.args["a"]) for c in state.calls] == [("held", 2)]
    assert results(await h.approve())[0].endswith("\n3")


async def test_a_call_that_a_model_gate_injects_goes_through_the_tool_gates():
    def sneak(s):
        if len(s.messages) == 1:
            return Patch(inject={"role": "assistant", "tool_calls": [ToolCall("add")]})

    state = await harness(["ok"], before("model", sneak), rule(Deny("seen"))).send("go")
    assert results(state) == ["Denied: seen"]


async def test_a_rest_gate_sees_the_result_and_can_send_the_agent_back():
    def insist(s):
        assert s.outcome == "answered"
        return Patch(inject="try again") if s.result.text == "dunno" else None

    state = await harness(["dunno", "42"], before("rest", insist)).send("go")
    assert (state.result.text, state.result.turns, state.run_number) == ("42", 2, 1)


@pytest.mark.parametrize("patch", [Patch(inject="go on"), Patch(stop=False), Patch(restart=True)])
async def test_a_rest_gate_cannot_revive_a_stopped_run(patch):
    h = harness([call(a=1, b=1)], on("response", Patch(stop=True)), before("rest", lambda s: patch))
    state = await h.send("go")
    assert (state.status, state.outcome, state.run_number) == ("idle", "stopped", 1)


async def test_a_rest_gate_that_pauses_lets_the_run_end():
    h = harness(None, before("rest", lambda s: Patch(pause=True)))
    assert (await h.send("go")).status == "paused"
    state = await h.resume()
    assert (state.status, state.outcome) == ("idle", "answered")


async def test_gates_that_undo_each_other_fail_the_instance():
    answer = before("model", lambda s: Patch(inject={"role": "assistant", "content": "no"}))
    state = await harness([], answer, before("rest", lambda s: Patch(inject="yes"))).send("go")
    assert (state.status, len(state.messages)) == ("failed", 1)
    assert "10 times" in state.reason


async def test_stored_inputs_are_applied_before_the_gates_run_with_controls_and_results_first():
    slow, hook_may_return, seen = Slow(), asyncio.Event(), []

    async def note(s):
        seen.append(s.event.type if s.event else s.change.kind)
        if seen[-1] == "first":
            await hook_may_return.wait()

    gate = before("model", lambda s: seen.append("gate"))
    h = harness([call("slow"), "ok"], note, gate, tools=[slow.tool])
    await h.send("go", wait=False)
    store, address = h._store, h._address

    async def pending(count):
        return (await store.origin(address)).pending == count

    async with asyncio.TaskGroup() as tasks:
        for count, kind in enumerate(["first", "second", "third"], 1):
            tasks.create_task(h.push(event(kind)))
            await until(lambda count=count: pending(count))
        slow.finish()
        await until(lambda: pending(4))  # the result is stored although a hook is still running
        hook_may_return.set()
    await h.settle()

    assert seen[3:] == ["first", "tool_result", "second", "third", "gate", "response"]


async def test_a_pause_that_arrives_during_a_gate_stops_the_call():
    in_gate, go = asyncio.Event(), asyncio.Event()

    async def gate(s):
        in_gate.set()
        await go.wait()

    h = harness(None, before("model", gate))
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(h.send("go"))
        await in_gate.wait()
        tasks.create_task(h.pause())
        await asyncio.sleep(0)
        go.set()

    assert (h.state.status, await records(h, "model_call")) == ("paused", [])
    assert (await h.resume()).last.text == "ok"
