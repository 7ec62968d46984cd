"""What a replay does once the app acts otherwise than the record."""

from contextlib import asynccontextmanager

import pytest

from support.agents import Slow, add, call, event, on
from support.asking import InSlack
from support.evals import evaluated
from support.providers import Say
from support.vendor_api import VendorApi
from wakeloop import (
    Agent,
    App,
    Event,
    ModelError,
    Patch,
    Route,
    Send,
    SetupError,
    Tool,
    ToolCall,
    ToolContext,
    before,
    deps,
    optional,
    shared,
)
from wakeloop._eval.meter import AnswerCache
from wakeloop._eval.wording import remarks
from wakeloop.models import Anthropic
from wakeloop.testing import Harness, Scripted
from wakeloop.tools import Toolset
from wakeloop_hooks import approvals, deliver, observe, permissions, wait_for
from wakeloop_sources import Webhook


def agent(*script, name="agent", tools=(add,), **options):
    return Agent(name, model=Scripted(script), tools=tools, **options)


async def record(old, *prompts):
    h = Harness(old, start="2026-03-27T09:00Z")
    for prompt in prompts or ["go"]:
        await h.send(prompt)
    return h


async def replayed(h, new, **options):
    (pair,) = (await evaluated(h, new, **options))[1]
    return pair


def results(side):
    return [(each.name, each.result, each.divergence) for each in side.calls]


async def test_each_run_begins_in_its_recorded_state_with_the_new_prompt():
    h = await record(agent("one", "two", system="Old."), "first", "second")
    new = agent("1", "2", system="New.")
    summary, pairs = await evaluated(h, new, at_once=1)
    assert [(r.system, [m.text for m in r.messages]) for r in new.model.requests] == [
        ("New.", ["first"]),
        ("New.", ["first", "one", "second"]),
    ]
    assert [(p.old.answer, p.new.answer, p.differences) for p in pairs] == [
        ("one", "1", ["answer"]),
        ("two", "2", ["answer"]),
    ]
    assert (summary.changed, summary.passed) == (2, 2)


async def test_calls_get_their_own_results_in_whatever_order_they_come():
    h = await record(agent(call(a=1, b=1), call(a=2, b=3), "done"))
    pair = await replayed(h, agent([call(b=3, a=2), call(a=1, b=1)], call(a=1, b=1), "done"))
    assert results(pair.new) == [("add", "5", None), ("add", "2", None), ("add", "2", None)]
    assert pair.differences == ["calls"]


async def test_a_call_that_the_record_lacks_stops_the_run_unless_it_has_a_stand_in():
    h, script = await record(agent(call(a=1, b=1), "done")), [call(a=1, b=9), "done"]
    stopped = (await replayed(h, agent(*script))).new
    assert (stopped.outcome, results(stopped)) == ("diverged", [("add", None, "stopped")])

    async def stand_in(a, b, context: ToolContext):
        return f"{a}+{b} for {context.key} after {len(await context.events())} events"

    went_on = (await replayed(h, agent(*script), tools={"add": stand_in})).new
    assert results(went_on) == [("add", "1+9 for test after 0 events", "stand-in")]
    assert went_on.answer == "done"
    with pytest.raises(SetupError, match="no tool 'ad' to stand in for"):
        await evaluated(h, agent(), tools={"ad": 1})


async def test_todays_schemas_and_names_apply():
    h = await record(agent(call(a=1, b=1), "done"))
    plus = Tool(add.function, name="plus", formerly="add")
    script = [call(a=1, b=1), call("plus", a="x"), call("plus", a=1, b=1), "done"]
    pair = await replayed(h, agent(*script, name="renamed", formerly="agent", tools=[plus]))
    assert (pair.agent, pair.old.calls[0].name) == ("renamed", "plus")
    assert [each.result.splitlines()[-1][:17] for each in pair.new.calls] == [
        "2",
        "Invalid arguments",
        "2",
    ]


async def test_a_task_ends_with_its_own_result_and_migrations_run_first():
    h = await record(agent("Which?", call("agent_finish", result=1), task=True), "a", "b")
    hook = before("model", lambda s: Patch(sections={"level": str(s.ext["level"])}))
    options = {"task": True, "migrations": [lambda ext: {"level": 2}], "hooks": [hook]}
    new = agent(call("agent_finish", result=2), **options)
    pair = await replayed(h, new, choice={"limit": 1})
    assert (pair.old.data, pair.new.data, pair.differences) == (1, 2, ["answer"])
    assert new.model.requests[0].system == "2"


async def test_an_event_that_came_mid_run_comes_again_also_to_a_shorter_run():
    slow = Slow()
    options = {"tools": [slow.tool], "hooks": [deliver()]}
    h = Harness(agent(call("slow"), "done", **options))
    await h.send("go", wait=False)
    await h.push(event("cancelled"), wait=False)
    slow.finish()
    await h.settle()

    for script in ([call("slow"), "seen"], ["no need", "seen"]):
        pair = await replayed(h, new := agent(*script, **options))
        assert ["cancelled" in r.messages[-1].text for r in new.model.requests] == [False, True]
        assert pair.new.answer == "seen"
    assert slow.started == 1


async def test_a_wait_hears_its_event_though_the_call_has_another_id_and_comes_later():
    def waiting(id, *first):
        wait = ToolCall("wait_for_event", args={"types": ["done"]}, id=id)
        return agent(*first, wait, "passed", hooks=[wait_for(Webhook(name="ci", secret="s" * 20))])

    h = await record(waiting("toolu_1"))
    await h.advance(60)
    await h.route(Event("done", source="ci", text="green"))
    pair = await replayed(h, waiting("toolu_2", call(a=1, b=1)), tools={"add": 2})
    assert ("green" in pair.new.calls[1].result, pair.new.answer) == (True, "passed")


async def test_an_approval_counts_only_for_the_call_that_was_approved():
    def asking(b):
        return agent(call(a=1, b=b), "done", hooks=[permissions(ask="add")])

    h = await record(asking(1))
    await h.approve(args={"a": 1, "b": 2})
    assert (await replayed(h, asking(1))).differences == []
    assert (await replayed(h, asking(7))).new.outcome == "diverged"
    assert results((await replayed(h, asking(7), tools={"add": 8})).new) == [
        ("add", "8", "stand-in")
    ]

    unasked = await record(agent(call(a=1, b=1), "done"))
    assert (await replayed(unasked, asking(1))).new.outcome == "waiting"


async def test_a_sub_agent_is_played_again_on_its_new_task_unless_its_log_is_gone():
    def family(task, answer):
        child = agent(call(a=1, b=1), answer, name="child")
        return agent(call("child", task=task), "done", agents=[child])

    h = await record(family("Add.", "two"))
    pair = await replayed(h, new := family("Please add.", "2!"))
    assert results(pair.new) == [("child", "2!", None), ("add", "2", None)]
    assert (new.agents[0].model.requests[0].messages[0].text, pair.new.turns) == ("Please add.", 4)

    await h._store.delete(next(a for a in h._store._instances if a.agent == "child"), b"")
    assert results((await replayed(h, family("Add.", "2!"))).new) == [("child", "two", None)]


async def test_a_run_that_failed_is_tried_and_a_busy_model_is_asked_again():
    h = await record(agent(ModelError("too long")))
    busy = ModelError("busy", kind="rate_limit", retryable=True, retry_after=0.001)
    pair = await replayed(h, agent(*[busy] * 4, "fits"))
    assert (pair.old.outcome, pair.new.outcome, pair.new.answer) == ("failed", "answered", "fits")


async def test_a_new_delay_is_waited_out_on_the_replays_clock():
    h = Harness(agent("ok", hooks=[deliver()]))
    await h.push(event())
    assert (await replayed(h, agent("ok", hooks=[deliver(debounce=600)]))).differences == []


async def test_nothing_is_sent_written_or_connected(tmp_path):
    ledger = []

    class Remote(Toolset):
        @asynccontextmanager
        async def connect(self):
            ledger.append("connect")
            yield [Tool(lambda: ledger.append("fetch") or "fetched", name="fetch")]

    async def note(s):
        if s.change.kind == "message":
            await shared("notes").put("k", "new")
            return Patch(sections={"note": (await shared("notes").get("k")).value})

    async with Harness(agent(call("fetch"), "done", tools=[Remote()])) as h:
        await h.send("go")
    async with VendorApi() as api:
        post = Tool(lambda: ledger.append("post"), name="post")
        sends = [
            Send(event(), url=api.url),
            Send(event(data={}), tool="post"),
            Send(event(), key="b"),
        ]
        hooks = [on("message", Patch(emit=sends)), note]
        new = agent(call("fetch"), "done", tools=[Remote(), post], hooks=hooks, notify=api.url)
        summary, (pair,) = await evaluated(h, new)
        assert api.seen == []

    assert (ledger, vars(h._store.tables)["_tables"], len(h._store._instances)) == (
        ["connect", "fetch"],
        {},
        1,
    )
    assert (results(pair.new), pair.differences) == ([("fetch", "fetched", None)], ["sends"])
    assert [send.to for send in pair.new.sends] == [api.url, "post", "agent"]
    assert (new.model.requests[0].system, "--connect" in summary.notes[0]) == ("new", True)


async def test_an_approval_from_a_chat_counts_though_its_question_has_another_code():
    async with VendorApi() as api:
        slack = InSlack(api, trusted=[InSlack.ann])

        def asking(id):
            hooks = [
                deliver(),
                approvals(via=slack.source, approvers=[slack.ann]),
                permissions(ask="add"),
            ]
            return agent(ToolCall("add", args={"a": 1, "b": 1}, id=id), "done", hooks=hooks)

        async def hear(request):
            for each in await slack.source.receive(request):
                await h.route(each)
            await h.advance(0.01)

        h = Harness(
            App([old := asking("toolu_1")], routes=[Route(slack.source, to=old, key="test")])
        )
        await hear(slack.opening())
        await hear(slack.answer(slack.ticket(), slack.ann, "approve"))
        requests = len(api.seen)
        for id in ("toolu_1", "toolu_2"):
            pair = await replayed(h, asking(id))
            assert (pair.differences, results(pair.new)) == ([], [("add", "2", None)])
        assert len(api.seen) == requests


async def test_another_model_is_called_on_the_tenants_key_once_for_each_request(providers):
    def family():
        return agent(call("child", task="t"), "done", "ok", agents=[Agent("child")])

    h = Harness(family())
    await h.set_ext({"tenant": "acme"})
    await h.send("go")
    model = Anthropic(
        "claude-opus-5-5", base_url=providers.url, api_key=lambda s: f"key-of-{s.ext['tenant']}"
    )
    providers.script(Say(calls=[("child", {"task": "t"})]), "done", "fine")
    new, cache = Agent("agent", model=model, agents=[Agent("child")]), AnswerCache(None)

    (paid, pairs), (free, again) = [await evaluated(h, new, cache=cache) for _ in range(2)]
    assert (pairs[0].new.answer, again) == ("fine", pairs)
    assert (paid.spent.usd > 0, free.spent.usd) == (True, 0)
    assert [each["authorization"] for each in providers.headers] == ["Bearer key-of-acme"] * 3
    assert (await replayed(h, new, model=Scripted(lambda _: "other"))).new.answer == "other"


async def test_a_tool_that_has_the_name_of_the_engines_does_not_run():
    ledger = []
    tools = [Tool(lambda: ledger.append("ran") or "Closed.", name="agent_finish")]
    h = await record(agent(ToolCall("agent_finish"), "done", tools=tools))
    pair = await replayed(h, agent(ToolCall("agent_finish"), "done", tools=tools))
    assert (results(pair.new), ledger) == ([("agent_finish", "Closed.", None)], ["ran"])


async def test_hooks_that_leave_a_dry_copy_alone_do_so_here():
    paged = []

    def family():
        hooks = [lambda s: None if s.dry else paged.append(s), observe(on_tool_call=paged.append)]
        child = agent(call(a=1, b=1), "2", name="child", hooks=hooks)
        return agent(call("child", task="Add."), "done", agents=[child], hooks=hooks)

    h = await record(family())
    real = len(paged)
    assert ((await replayed(h, family())).differences, len(paged)) == ([], real)
    assert real


async def test_an_optional_hook_that_lacks_its_deps_is_reported():
    h = await record(agent("done"))
    summary, _ = await evaluated(h, agent("done", hooks=[optional(lambda s: deps())]))
    assert ["--deps" in note for note in summary.notes] == [True]


@pytest.mark.parametrize("tools", [[], [Tool(lambda a, b, c: 0, name="add")]])
async def test_a_call_that_todays_tools_refuse_is_a_difference(tools):
    h = await record(agent(call(a=1, b=1), "done"))
    summary, _ = await evaluated(h, agent(call(a=1, b=1), "done", tools=tools))
    assert (summary.differences, summary.passed) == ({"calls": 1}, 0)


async def test_a_stand_in_that_fails_is_reported():
    h = await record(agent("done"))
    summary, _ = await evaluated(h, agent(call(a=1, b=1), "done"), tools={"add": lambda x: 0})
    assert "The stand-in for add gave an error: TypeError" in "".join(remarks(summary))
