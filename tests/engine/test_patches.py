"""What each field of a patch does."""

import copy
import json
from datetime import UTC, datetime, timedelta

import pytest

from support import assert_valid, texts
from support.agents import Slow, add, call, event, harness, on, records
from wakeloop import Hook, Message, Patch, Send, ToolCall, ToolSpec, before, tool
from wakeloop.testing import Scripted


async def test_every_change_fires_the_hooks_in_order_and_each_sees_the_patches_before_it():
    seen = []

    def count(s):
        return {"ext": {"changes": s.ext.get("changes", 0) + 1}}

    async def look(s):
        seen.append((s.change.kind, s.ext["changes"]))

    h = harness([call(a=1, b=2), "3"], [[count], [look]], on("ext", Patch(timers={"t": 5})))
    await h.send("add")
    await h.push(event())
    await h.set_ext({"x": 1})
    await h.advance(5)
    await h.interrupt()

    kinds = ["message", "response", "tool_result", "response", "event", "ext", "timer", "control"]
    assert seen == list(zip(kinds, range(1, 9), strict=True))


async def test_inject_takes_strings_dicts_and_messages():
    added = ["a", {"role": "assistant", "content": "b"}, Message("user", content="c")]
    state = await harness(None, on("event", Patch(inject=added))).push(event())
    assert texts(state) == [("user", "a"), ("assistant", "b"), ("user", "c"), ("assistant", "ok")]


async def test_a_message_injected_during_a_tool_waits_for_the_result():
    slow = Slow()
    h = harness([call("slow"), "ok"], on("event", Patch(inject="news")), tools=[slow.tool])
    await h.send("go", wait=False)

    state = await h.push(event())
    assert (state.status, [m.text for m in state.queued]) == ("running", ["news"])

    slow.finish()
    state = await h.settle()
    assert [m.role for m in state.messages] == ["user", "assistant", "tool", "user", "assistant"]


async def test_a_message_sent_during_a_model_call_follows_the_answer_and_gets_its_own():
    slow = Slow("answer")
    h = harness(slow)
    await h.send("first", wait=False)
    await h.send("second")
    slow.finish()
    state = await h.settle()
    assert [m.text for m in state.messages] == ["first", "answer", "second", "answer"]
    assert (state.run_number, state.result.turns) == (1, 2)


async def test_a_rewrite_is_stored_as_a_difference_and_an_append_as_an_inject():
    def edit(s):
        if s.event.type == "append":
            return Patch(messages=[*s.messages, Message("assistant", content="more")])
        return Patch(messages=["summary", *s.messages[1:]])

    h = harness(["x" * 5000], on("event", edit))
    await h.send("hello")
    await h.push(event("append"))
    state = await h.push(event("rewrite"))

    appended, rewritten = await records(h, "patch")
    assert appended["inject"] == [{"role": "assistant", "content": "more"}]
    assert len(json.dumps(rewritten)) < 200
    assert [m.text for m in state.messages] == ["summary", "x" * 5000, "more"]
    assert state.status == "idle"


async def test_a_broken_rewrite_is_repaired():
    broken = [
        {"role": "tool", "tool_call_id": "nobody", "content": "orphan"},
        "question",
        " ",
        Message("assistant", tool_calls=[ToolCall("add", id="a.b"), ToolCall("add", id="two")]),
        "in between",
        {"role": "tool", "tool_call_id": "a.b", "content": "late"},
    ]
    state = await harness(None, on("event", Patch(messages=broken))).push(event())

    assert not assert_valid(state.messages)
    assert [(m.role, m.is_error) for m in state.messages[:5]] == [
        ("user", False), ("assistant", False), ("tool", False), ("tool", True), ("user", False),
    ]  # fmt: skip
    assert state.messages[2].text == "late"


async def test_a_rewrite_cancels_the_model_call_and_asks_again():
    slow = Slow("answer")
    h = harness(slow, on("event", Patch(messages=["better question"])))
    await h.send("question", wait=False)
    await h.push(event(), wait=False)
    slow.finish()
    state = await h.settle()
    assert texts(state) == [("user", "better question"), ("assistant", "answer")]
    assert slow.cancelled == 1


async def test_calls_follow_the_last_message_of_a_rewrite():
    def swap(s):
        if s.turn == 1:
            return Patch(
                messages=[s.messages[0], Message("assistant", tool_calls=[call(a=5, b=5)])]
            )

    state = await harness([call(a=1, b=1), "ok"], on("response", swap)).send("go")
    assert [m.text for m in state.messages if m.role == "tool"] == ["10"]


async def test_dropping_a_result_does_not_run_the_tool_again():
    slow = Slow()
    slow.finish()
    drop = on("tool_result", lambda s: Patch(messages=s.messages[:-1]))
    state = await harness([call("slow"), "ok"], drop, tools=[slow.tool]).send("go")
    assert (slow.started, state.messages[2].is_error) == (1, True)


async def test_a_running_call_survives_a_rewrite_that_keeps_it_and_not_one_that_drops_it():
    slow = Slow()

    def edit(s):
        return Patch(messages=["edited", *s.messages[1:]] if s.event.type == "keep" else ["anew"])

    h = harness([call("slow"), "ok"], on("event", edit), tools=[slow.tool])
    await h.send("go", wait=False)
    assert len((await h.push(event("keep"))).running) == 1
    assert texts(await h.push(event("drop"))) == [("user", "anew"), ("assistant", "ok")]
    assert (slow.started, slow.cancelled) == (1, 1)


async def test_system_tools_and_model_last_for_one_run_and_sections_stay():
    other = Scripted(lambda _: "other", name="other")
    patch = Patch(system="special", tools=[], model="other", sections={"note": "remember"})
    h = harness(None, on("event", patch), system="usual", models=[other])

    await h.push(event())  # set at rest, so for the next run
    await h.send("one")
    state = await h.send("two")

    (first,), (second,) = other.requests, h.model.requests
    assert (first.system, list(first.tools)) == ("special\n\nremember", [])
    assert (second.system, [t.name for t in second.tools]) == ("usual\n\nremember", ["add"])
    assert (state.system, state.model) == ("usual", "scripted")


async def test_tools_takes_tools_specs_and_names_and_the_last_of_a_name_wins():
    @tool
    async def extra() -> str:
        return "extra"

    tools = [add, "extra", ToolSpec("add", description="Sum.")]
    h = harness([call("extra"), "ok"], Hook(on("message", Patch(tools=tools)), tools=[extra]))
    state = await h.send("go")
    assert [(t.name, t.description) for t in h.model.requests[0].tools] == [
        ("add", "Sum."),
        ("extra", ""),
    ]
    assert state.messages[2].text == "extra"


async def test_the_model_cannot_call_a_tool_that_a_hook_took_away():
    state = await harness([call(a=1, b=1), "ok"], on("message", Patch(tools=[]))).send("go")
    assert state.messages[2].is_error
    assert "Unknown tool 'add'" in state.messages[2].text


async def test_ext_merges_by_key_and_holds_what_json_would():
    when = datetime(2030, 1, 2, tzinfo=UTC)
    patch = Patch(ext={"gone": None, "odd": {1: (when, 2**70, "\ud800")}, "flag": True})
    h = harness(None, on("event", patch))
    await h.set_ext({"kept": 1, "gone": 2, "flag": 1})
    ext = (await h.push(event(), into="latest")).ext

    assert ext["odd"] == {"1": ["2030-01-02T00:00:00Z", 2**70, "\ufffd"]}
    assert ext["flag"] is True
    assert ext.keys() == {"kept", "odd", "flag", "latest"}


async def test_a_patch_that_changes_nothing_records_nothing():
    def idle(s):
        return Patch(
            messages=list(s.messages),
            inject=[],
            system=s.system,
            tools=s.tools,
            model=s.model,
            ext={**copy.deepcopy(s.ext), "absent": None},
            sections={"absent": None},
            timers={"absent": None},
            calls={c.id: c for c in s.calls},
            restart=False,
            reason="nothing",
        )

    h = harness([call(a=1, b=2), "3"], idle, on("event", Patch(stop=True, interrupt=True)))
    await h.push(event(data={"deep": [1]}))
    await h.send("go")
    assert await records(h, "patch") == []


async def test_taking_one_event_from_the_inbox_does_not_store_the_others_again():
    h = harness(None, on("ext", lambda s: Patch(ext={"inbox": s.ext["inbox"][1:]})))
    for n in range(3):
        await h.push(event(id=str(n), data="x" * 1000))
    state = await h.set_ext({"go": 1})
    assert [each.id for each in state.inbox] == ["1", "2"]
    assert len(json.dumps(await records(h, "patch"))) < 100


@pytest.mark.parametrize(
    "mutate",
    [
        lambda s: s.ext.update(x=1),
        lambda s: s.ext["deep"]["list"].append(1),
        lambda s: s.ext["deep"].__setitem__("x", 1),
        lambda s: s.messages.append("x"),
        lambda s: s.messages[1].tool_calls[0].args.pop("a"),
        lambda s: setattr(s, "system", "x"),
        lambda s: setattr(s.last, "content", "x"),
        lambda s: s.inbox.clear(),
        lambda s: s.event.data["list"].sort(),
        lambda s: s.tools[0].schema["properties"].clear(),
        lambda s: s.timers.clear(),
        lambda s: s.calls.append(1),
    ],
)
async def test_changing_the_state_in_place_says_to_return_a_patch(mutate):
    h = harness([call(a=1, b=2), "3"], on("event", mutate))
    await h.set_ext({"deep": {"list": []}})
    await h.send("go")
    state = await h.push(event(data={"list": [2, 1]}))
    assert state.status == "failed"
    assert "return a Patch" in state.reason


async def test_a_timer_fires_once_at_its_time_and_wakes_only_the_hooks():
    fired = []
    arm = on("event", lambda s: Patch(timers=s.event.data))
    h = harness([], arm, on("timer", lambda s: fired.append((s.change.name, s.now))))
    start = (await h.push(event(data={"a": 60, "moved": 10, "cleared": 10}))).now
    await h.push(event(data={"moved": 3600, "cleared": None}))

    state = await h.advance(timedelta(days=1))

    assert fired == [("a", start + timedelta(seconds=60)), ("moved", start + timedelta(hours=1))]
    assert (state.timers, state.run_number) == ({}, 0)


async def test_a_timer_fires_while_a_tool_runs():
    slow = Slow()
    hooks = on("message", Patch(timers={"t": 5})), on("timer", Patch(stop=True, reason="late"))
    h = harness([call("slow")], hooks, tools=[slow.tool])
    await h.send("go", wait=False)
    assert (await h.advance(5)).reason == "late"


async def test_a_model_gate_can_put_the_call_off():
    def not_at_first(s):
        return Patch(wait=30) if s.now == s.run_started else None

    h = harness(None, before("model", not_at_first))
    assert (await h.send("go")).status == "waiting"
    assert (await h.advance(29)).status == "waiting"
    assert (await h.advance(1)).outcome == "answered"


async def test_emit_reaches_another_instance_in_order():
    got = []
    sends = [Send(event(f"n{n}"), key="other") for n in range(5)]
    note = on("event", lambda s: got.append((s.key, s.event.type, s.event.source)))
    await harness(None, on("message", Patch(emit=sends)), note).send("go")
    assert got == [("other", f"n{n}", "agent") for n in range(5)]


async def test_an_event_that_goes_round_is_stopped_after_sixteen_hops():
    h = harness(None, on("event", lambda s: Patch(emit=Send(event()))))
    state = await h.push(event())
    assert (state.status, len(state.inbox)) == ("failed", 17)
    assert "WAKELOOP_MAX_EMIT_HOPS=16" in state.reason


@pytest.mark.parametrize(
    ("patch", "complaint"),
    [
        ("text", "Return a Patch, a dict or None"),
        ({"injekt": "x"}, "Did you mean 'inject'?"),
        (Patch(inject={"role": "system", "content": "x"}), "sections"),
        (Patch(inject=5), "inject: A message is"),
        (Patch(messages="x"), "use inject"),
        (Patch(tools=["ad"]), "Did you mean 'add'?"),
        (Patch(tools=[ToolSpec("add", schema={"type": "array"})]), '"object"'),
        (Patch(model="gpt"), "'PROVIDER:NAME'"),
        (Patch(ext={"x": object()}), "not JSON"),
        (Patch(ext={"x": "y" * 9_000_000}), "WAKELOOP_MAX_EXT_BYTES"),
        (Patch(ext={"inbox": ["x"]}), "An event is"),
        (Patch(sections={"x": 1}), "expected a string"),
        (Patch(timers={"t": "soon"}), "number of seconds"),
        (Patch(timers={"t": float("nan")}), "number of seconds"),
        (Patch(stop="yes"), "True or False"),
        (Patch(wait=1), "only a model gate"),
        (Patch(calls={"add": None}), "no call has the id"),
        (Patch(emit=Send(event(), url="file:///etc")), "http(s)"),
        (Patch(aliases=["k" * 513]), "WAKELOOP_MAX_KEY_BYTES"),
    ],
)
async def test_an_invalid_patch_fails_the_instance_and_says_why(patch, complaint):
    h = harness(None, on("message", patch, name="culprit"))
    state = await h.send("go")
    assert (state.status, state.error.hook, h.model.requests) == ("failed", "culprit", [])
    assert complaint in state.reason
