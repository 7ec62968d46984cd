"""An operator's controls do what they say, on a paused, failed or waiting instance too."""

from typing import Annotated

import pytest
from msgspec import Meta

from support import until
from support.agents import Slow, call, event, harness, on, records
from wakeloop import Agent, ApiError, App, Deferred, ModelError, Patch, Tool, before, run
from wakeloop._agent.compiled import AppSettings, compile_agents
from wakeloop.testing import Scripted
from wakeloop_hooks import budget, permissions

K = ("agent", "k")


def agent(script=None, *hooks, **options):
    return Agent("agent", model=Scripted(script or (lambda _: "ok")), hooks=hooks, **options)


def needs_owner(s):
    if s.change.kind == "message":
        s.ext["owner"]


async def failed(serve, *hooks):
    daemon = await serve(App([agent(None, needs_owner, *hooks)]))
    await daemon.client.send(*K, "first")
    await daemon.state_when(*K, lambda s: s.status == "failed")
    return daemon


async def shown(daemon, field):
    return (await daemon.api("GET", "/v1/agents/agent/k")).json[field]


@pytest.mark.parametrize("control", ["interrupt", "cancel_tools"])
async def test_a_paused_instance_stops_its_work_now_and_keeps_what_had_finished(serve, control):
    slow, quick = Slow(), Slow("real result")
    tools = [slow.tool, Tool(quick._as_tool, name="quick")]
    daemon = await serve(App([agent([[call("slow"), call("quick")], "ok"], tools=tools)]))
    await daemon.client.send(*K, "go")
    await until(lambda: slow.started and quick.started)
    await daemon.client.pause(*K)
    quick.finish()
    await until(lambda: shown(daemon, "pending"))

    await getattr(daemon.client, control)(*K)
    await until(lambda: slow.cancelled)
    state = await daemon.client.state(*K)
    assert (state.status, state.running) == ("paused", [])
    assert [(m.tool_name, m.is_error) for m in state.messages[2:]] == [
        ("quick", False),
        ("slow", True),
    ]


async def test_a_failed_instance_can_be_restarted(serve):
    daemon = await failed(serve)
    await daemon.client.restart(*K, "afresh")
    assert [m.text for m in (await daemon.rested(*K)).messages] == ["afresh", "ok"]


async def test_a_failed_instance_takes_ext_first_and_its_hooks_still_see_the_change(serve):
    daemon = await failed(serve, on("ext", Patch(ext={"seen": True})))
    await daemon.client.set_ext(*K, {"owner": "ana"})
    await daemon.client.resume(*K)
    state = await daemon.state_when(*K, lambda s: s.outcome and "seen" in s.ext)
    assert (state.ext["owner"], state.result.text) == ("ana", "ok")


async def test_ext_passes_other_inputs_only_when_told_to_and_outlives_a_skip(serve, wakeloop):
    daemon = await failed(serve)
    await daemon.client.send(*K, "second")
    assert (await daemon.client.set_ext(*K, {"tier": 1})).ext == {}
    await daemon.client.set_ext(*K, {"owner": "ana"}, now=True)
    done = await wakeloop("resume", *K, "--skip", "--url", daemon.url)
    assert "Set aside the message: first" in done.stdout
    state = await daemon.state_when(*K, lambda s: s.outcome and "tier" in s.ext)
    assert ([m.text for m in state.messages], state.ext["owner"]) == (["second", "ok"], "ana")


async def test_resume_tells_that_the_model_failed_again(serve, wakeloop):
    daemon = await serve(App([agent([ModelError("no credit", kind="billing")] * 2)]))
    await daemon.client.send(*K, "go", wait=30)
    done = await wakeloop("resume", *K, "--url", daemon.url)
    assert "It failed again.\nagent k is failed: no credit" in done.stdout


async def test_skipping_answers_pays_for_one_more_model_call_at_most():
    h = harness(None, on("response", lambda s: 1 / 0))
    await h.send("go")
    assert (await h.resume(skip=True)).status == "failed"
    state = await h.resume(skip=True)
    assert (state.status, state.outcome, len(h.model.requests)) == ("idle", "stopped", 2)


async def test_pending_inputs_are_listed_in_order_and_can_be_withdrawn(serve, wakeloop):
    daemon = await serve(App([agent()]))
    client = daemon.client
    await client.send(*K, "go", wait=30)
    await client.pause(*K)
    for n in range(120):
        await client.send_event(*K, event(text=str(n)))
    await client.send(*K, "oops")
    await client.send(*K, "kept")
    listed = [each async for each in client.pending(*K)]
    assert [each["text"].split()[-1] for each in listed] == [*map(str, range(120)), "oops", "kept"]

    done = await wakeloop("pending", *K, "--withdraw", listed[-2]["id"], "--url", daemon.url)
    assert ("kept" in done.stdout, "oops" in done.stdout) == (True, False)
    await client.resume(*K)
    state = await daemon.rested(*K, run=2)
    assert [m.text for m in state.messages] == ["go", "ok", "kept", "ok"]
    with pytest.raises(ApiError, match="may have been applied"):
        await client.withdraw(*K, listed[-1]["id"])


def paying():
    paid = []

    def pay(to: str, amount: Annotated[int, Meta(le=100)]):
        paid.append((to, amount))

    options = {"tools": [pay], "hooks": [permissions(ask="pay", deny="pay(eve)")]}
    return paid, Scripted([call("pay", to="ana", amount=5), "ok"]), options


async def test_an_edit_that_the_schema_or_a_rule_refuses_leaves_the_call_held(serve):
    paid, model, options = paying()
    daemon = await serve(App([Agent("agent", model=model, **options)]))
    await daemon.client.send(*K, "go")
    (held,) = (await daemon.state_when(*K, lambda s: s.calls)).calls
    for args, why in [
        ({"to": "ana", "amount": 5000}, "do not fit pay"),
        *[({"to": "eve", "amount": 5}, "deny rule")] * 2,
    ]:
        with pytest.raises(ApiError, match=f"still held.*{why}") as refused:
            await daemon.client.approve(*K, held, args=args)
        assert refused.value.status == 422
    assert (await daemon.client.state(*K)).calls == [held]
    await daemon.client.approve(*K, held, args={"to": "bob", "amount": "50"})
    await daemon.rested(*K)
    assert paid == [("bob", 50)]


async def test_run_denies_a_call_whose_edit_was_refused():
    paid, model, options = paying()
    result = await run("go", model=model, approve=lambda _: {"to": "eve", "amount": 1}, **options)
    assert (paid, "deny rule" in result.state.messages[2].text) == ([], True)


async def test_a_waiting_instance_says_for_what(serve, wakeloop):
    def later():
        return Deferred(timeout=600)

    asks = agent([[call("later"), call("add")]], permissions(ask="add"), tools=[later, add])
    daemon = await serve(App([asks]))
    await daemon.client.send(*K, "go")
    await daemon.state_when(*K, lambda s: s.status == "waiting")
    waits = await shown(daemon, "waiting")
    assert [(each["kind"], bool(each["until"])) for each in waits] == [
        ("approval", False),
        ("result", True),
    ]
    done = await wakeloop("show", *K, "--url", daemon.url)
    assert "waits for the result of later, until 20" in done.stdout


def add():
    return 3


async def test_an_instance_says_when_it_waits_for_a_retry_or_a_newer_daemon(serve, namespace):
    def app(version):
        return App([agent([ModelError("Busy.", retryable=True, retry_after=600)])], version=version)

    daemon = await serve(app("1.10"))
    await daemon.client.send(*K, "go")
    await daemon.state_when(*K, lambda s: s.status == "waiting")
    older = await serve(app("1.9"))
    assert [each["text"] for each in await shown(older, "waiting")] == [
        "another try of the model call. Busy.",
        "a daemon whose app has version 1.10 or later",
    ]


@pytest.mark.parametrize("how", ["reload", "restart", "resume"])
async def test_a_gate_that_made_an_instance_wait_is_asked_again(serve, how):
    def gate(s):
        return Patch(wait=3600, reason="closed") if is_closed else None

    is_closed, app = True, App([agent(None, before("model", gate))])
    daemon = await serve(app)
    await daemon.client.send(*K, "go")
    await daemon.state_when(*K, lambda s: s.status == "waiting")
    assert [each["text"] for each in await shown(daemon, "waiting")] == ["the gate 'gate': closed"]
    is_closed = False
    if how == "reload":
        daemon.engine.replace_agents(compile_agents(app.agents, AppSettings(daemon.engine.limits)))
    elif how == "restart":
        await serve(app)
    else:
        await daemon.client.resume(*K)
    assert (await daemon.rested(*K)).result.text == "ok"


async def test_a_budget_that_is_still_spent_still_holds_after_a_resume():
    h = harness(None, budget(turns=1, per="day"))
    await h.send("one")
    await h.send("two")
    state = await h.resume()
    assert (state.status, state.usage.turns, len(await records(h, "wait"))) == ("waiting", 1, 2)


async def test_interrupting_a_paused_parent_stops_its_sub_agent(serve):
    slow = Slow()
    child = Agent("child", model=Scripted([call("slow")]), tools=[slow.tool])
    daemon = await serve(App([agent([call("child", task="work")], agents=[child])]))
    await daemon.client.send(*K, "go")
    await until(lambda: slow.started)
    await daemon.client.pause(*K)
    await daemon.client.interrupt(*K)
    await until(lambda: slow.cancelled)


async def test_an_archived_instance_is_asked_again_and_gives_up_a_pending_input(serve, tmp_path):
    def gate(s):
        return Patch(wait=3600) if is_closed else None

    async def is_archived():
        return [h["seq"] - h["archived"] async for h in client.instances("agent")] == [0]

    is_closed, app = True, App([agent(None, before("model", gate))])
    archive = {"archive": str(tmp_path / "archive"), "archive_after": 0.1}
    client = (daemon := await serve(app, **archive)).client
    await client.send(*K, "go")
    await daemon.state_when(*K, lambda s: s.status == "waiting")
    await client.pause(*K)
    await until(is_archived)
    await client.send(*K, "oops")
    await client.withdraw(*K, (await anext(client.pending(*K)))["id"])
    await client.resume(*K)
    await until(is_archived)
    is_closed = False
    await serve(app, **archive)
    assert [m.text for m in (await daemon.rested(*K)).messages] == ["go", "ok"]
