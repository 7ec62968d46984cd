"""`formerly=`, on agents and on tools."""

import io

import pytest

from support import until
from support.agents import Slow, event, on
from support.changing import archiving, calling, parent_of
from support.daemons import SECRET
from support.topologies import Cluster
from wakeloop import (
    Agent,
    App,
    Deferred,
    Event,
    Patch,
    Route,
    Send,
    SetupError,
    Tool,
    ToolCall,
    before,
    run,
    tool,
)
from wakeloop._app.app import compile_app
from wakeloop._config import Limits
from wakeloop._history.backtest import backtest
from wakeloop._store.export.reading import Export
from wakeloop._store.redis import exporting, importing
from wakeloop._store.redis.link import Link
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import budget, permissions, read_before_edit, reply_once, untrusted_guard
from wakeloop_sources import Webhook

pytestmark = pytest.mark.anyio


def refunder(name, ran, **options):
    return Tool(lambda: ran.append(name) or "refunded", name=name, **options)


@pytest.fixture(params=["one server", "archive", "cluster"])
def settings(request, tmp_path_factory):
    if request.param == "one server":
        yield {}
    elif request.param == "archive":
        yield archiving(tmp_path_factory.mktemp("archive"))
    else:
        with Cluster(tmp_path_factory.mktemp("cluster"), replicas=0) as cluster:
            yield {"redis": cluster.url}


async def test_all_that_instances_have_follows_a_renamed_agent(start, settings):
    ran, woken = [], []

    def app(boss, worker, tool_name, formerly=lambda _: ()):
        refund = refunder(tool_name, ran, formerly=formerly("refund"))
        child = Agent(worker, model=calling(tool_name), tools=[refund], formerly=formerly("worker"))

        def note(s):
            if s.change.kind == "timer":
                woken.append(s.agent)
            elif s.event and s.event.type == "arm":
                return Patch(timers={"due": 0}, pause=True)  # so that it fires after the deploy
            return Patch(aliases=f"thread-{s.key}")

        hooks = [note, permissions(ask="refund")]
        agent = parent_of(child, boss, hooks=hooks, formerly=formerly("boss"))
        return agent, [Route(Webhook(SECRET), to=agent)]

    old, routes = app("boss", "worker", "refund")
    ops = await start(old, routes=routes, settings=settings)
    keys = [f"k{n}" for n in range(6)]
    children = [await ops.child_of("boss", key) for key in keys]
    assert await ops.client.send_event("boss", "k0", once := Event("ping", id="1"))

    new, routes = app("lead", "helper", "issue_refund", formerly=lambda name: name)
    await ops.client.send_event("boss", "k5", Event("arm"))
    await ops.when("boss", "k5", "paused")
    if "archive" in settings:
        await ops.archived("boss", "k1")
        await ops.archived("worker", children[2].key)
    await ops.deploy(new, routes=routes)
    await ops.client.resume("lead", "k5")

    assert await ops.counts() == {"lead": 6, "helper": 6}
    assert {head["key"] async for head in ops.client.instances("lead")} == set(keys)
    assert not await ops.client.send_event("lead", "k0", once)
    await ops.daemon.webhook("key=thread-k1", json={})
    await ops.daemon.state_when("lead", "k1", lambda s: s.inbox)
    asleep = await ops.client.state("helper", children[2].key)
    assert (asleep.agent, asleep.parent.agent) == ("helper", "lead")
    assert asleep.calls[0].name == "issue_refund"

    for child in children:
        await ops.approve(child)  # under the old names, as it was shown
    for key in keys:
        assert (await ops.when("lead", key, "idle")).result.text.endswith("refunded")
    assert ran == ["issue_refund"] * 6
    assert await until(lambda: woken) == ["lead"]
    held = await ops.child_of("lead", "new")  # the rule still names `refund`
    assert (held.agent, held.calls[0].state) == ("helper", "held")


async def test_old_and_new_daemons_share_one_instance_for_each_key(start):
    old = await start(Agent("boss", model=calling()))
    new = await start(Agent("lead", model=calling(), formerly="boss"))
    await new.ask("lead", "k")
    await old.ask("boss", "k")
    assert (await new.client.state("lead", "k")).run_number == 2


async def test_the_store_remembers_a_former_name_and_a_rename_can_be_undone(start):
    ops = await start(Agent("a", model=calling()))
    await ops.ask("a", "k")
    steps = [("b", "a"), ("b", ()), ("c", "b"), ("c", ()), ("a", "c"), ("a", ())]
    for number, (name, formerly) in enumerate(steps, 2):
        await ops.deploy(Agent(name, model=calling(), formerly=formerly))
        state = await ops.ask(name, "k")
        assert (state.agent, state.run_number, await ops.counts()) == (name, number, {name: 1})

    with pytest.raises(SetupError, match="stored under its former name 'a'"):
        await ops.deploy(Agent("a", model=calling()), Agent("c", model=calling()))


async def test_an_export_has_the_former_names(start, redis_url, namespace):
    ops = await start(Agent("a", model=calling()))
    await ops.ask("a", "k")
    await ops.deploy(Agent("b", model=calling(), formerly="a"))
    link, file = Link(redis_url), io.BytesIO()
    await exporting.export(link, namespace, file, lambda *_: None)
    await importing.restore(link, f"{namespace}-2", 2, Export(file, "file"), lambda *_: None)
    await link.close()
    restored = await start(Agent("b", model=calling()), settings={"namespace": f"{namespace}-2"})
    assert (await restored.ask("b", "k")).run_number == 2


async def test_formerly_that_comes_a_deploy_late_keeps_the_instances_of_both_names(start):
    ops = await start(Agent("boss", model=calling()))
    await ops.ask("boss", "early")
    await ops.deploy(Agent("lead", model=calling()))
    await ops.ask("lead", "late")
    agent = Agent("lead", model=calling(), formerly="boss")
    await ops.deploy(agent, routes=[Route(Webhook(SECRET), to=agent)])

    for key in ("early", "late"):
        assert (await ops.ask("lead", key)).run_number == 2
        await ops.daemon.webhook(f"key={key}", json={})
        await ops.daemon.state_when("lead", key, lambda s: s.inbox)
    assert [head["key"] async for head in ops.client.instances("lead")] == ["late", "early"]


async def test_a_rename_does_not_renew_an_agents_budget(start):
    caps = budget(turns=1, per="lifetime", scope="agent")
    ops = await start(Agent("boss", model=calling(), hooks=caps))
    assert (await ops.ask("boss", "one")).outcome == "answered"
    await ops.deploy(Agent("lead", model=calling(), hooks=caps, formerly="boss"))
    assert (await ops.ask("lead", "two")).outcome == "stopped"


async def test_a_rename_does_not_forget_an_untrusted_event_in_the_inbox(start):
    ran, hooks = [], [on("message", Patch(ext={"inbox": []})), untrusted_guard("refund")]
    options = {"model": calling("refund"), "tools": [refunder("refund", ran)], "hooks": hooks}
    ops = await start(Agent("boss", **options))
    await ops.client.send_event("boss", "k", event())
    await ops.daemon.state_when("boss", "k", lambda s: s.inbox)
    await ops.deploy(Agent("lead", formerly="boss", **options))
    assert (await ops.ask("lead", "k", "waiting")).calls[0].state == "held"


async def test_the_feed_and_sends_take_either_name(start):
    sender = Agent(
        "sender", model=calling(), hooks=[on("message", Patch(emit=Send(event(), agent="boss")))]
    )
    ops = await start(sender, Agent("lead", model=calling(), formerly="boss"))
    async with ops.client.feed(agent="lead") as feed:
        await ops.ask("sender", "k")
        commit = await anext(feed)
    assert (commit["agent"], commit["records"][0]["type"]) == ("lead", "event")


async def test_a_deferred_call_of_a_renamed_tool_takes_its_result(start):
    seen = []

    def agent(name, **options):
        hook = lambda s: seen.append(s.change.call.name) if s.change.call else None  # noqa: E731
        waits = Tool(lambda: Deferred(), name=name, **options)
        return Agent("a", model=calling(name), tools=[waits], hooks=[hook])

    ops = await start(agent("ask"))
    waiting = await ops.ask("a", "k", "waiting")
    await ops.deploy(agent("ask_person", formerly="ask"))
    await ops.client.answer("a", "k", waiting.running[0], "yes")
    assert ((await ops.when("a", "k", "idle")).result.text, seen) == ("yes", ["ask_person"])


@pytest.mark.parametrize("called", ["refund", "issue_refund"])
@pytest.mark.parametrize(
    "rule", ["refund", "issue_refund", "ref*", "refund(*)", lambda call: call.name == "refund"]
)
async def test_a_rule_holds_a_renamed_tool_under_whichever_name_it_is_called(called, rule):
    ran = []
    tools, hooks = [refunder("issue_refund", ran, formerly="refund")], [permissions(ask=rule)]
    h = Harness(Agent("a", model=calling(called), tools=tools, hooks=hooks, formerly="b"))
    state = await h.send("go")
    assert (state.agent, state.calls[0].name, state.calls[0].state) == ("a", "issue_refund", "held")
    await h.approve(state.calls[0])
    assert ran == ["issue_refund"]


async def test_a_backtest_applies_a_rule_for_the_new_name_to_calls_under_the_old():
    hooks = [permissions(deny="issue_refund")]
    h = Harness(Agent("a", model=calling("refund"), tools=[refunder("refund", [])]))
    await h.send("go")
    tools = [refunder("issue_refund", [], formerly="refund")]
    (today,) = compile_app(App(Agent("a", model=calling(), tools=tools, hooks=hooks)), Limits())
    tested = await backtest(today, h._engine.journal, h._address)
    assert tested.differences[0].kind == "deny"


async def test_a_reply_from_before_the_rename_does_not_come_back_to_its_agent():
    agent = Agent("lead", model=calling(), formerly="boss")
    h = Harness(App(agent, routes=Route(Webhook(SECRET), to=agent)))
    assert await h.route(Event("reply", source="webhook", echo_of="boss")) is None
    assert (await h.route(Event("reply", source="webhook", echo_of="other"))).agent == "lead"


async def test_a_former_name_does_not_reach_a_tool_that_is_not_offered():
    ran = []
    hook = before("model", lambda s: Patch(tools=[]))
    tools = [refunder("issue_refund", ran, formerly="refund")]
    result = await run("go", model=calling("refund"), tools=tools, hooks=[hook])
    assert (ran, "Unknown tool" in result.text) == ([], True)


async def test_hooks_that_call_tools_follow_their_former_names():
    did = []

    @tool(formerly="read_file")
    def read(path: str):
        did.append("read")

    @tool(formerly="edit_file")
    def edit(path: str):
        did.append("edit")

    @tool(formerly="reply")
    def comment(text: str):
        did.append(text)

    model = Scripted([ToolCall("edit", args={"path": "a"})] * 2 + ["Done."])
    hooks = [read_before_edit(), reply_once("reply")]
    await run("go", model=model, tools=[read, edit, comment], hooks=hooks)
    assert did == ["read", "edit", "Done."]


async def test_run_goes_on_with_an_instance_of_a_former_name(redis_url, namespace):
    where = {"store": redis_url, "namespace": namespace, "key": "k"}
    await run("one", agent=Agent("boss", model=calling()), **where)
    result = await run("two", agent=Agent("lead", model=calling(), formerly="boss"), **where)
    assert (result.state.agent, result.state.run_number, result.text) == ("lead", 2, "two")


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Agent("a", formerly="a"), "earlier names"),
        (lambda: Agent("a", formerly=5), "earlier names"),
        (lambda: Agent("a", formerly="A b"), "cannot be named"),
        (lambda: refunder("a", [], formerly=["a b"]), "refuse the tool name"),
        (lambda: [Agent("a", formerly="b"), Agent("b")], "now or formerly"),
        (lambda: [Agent("a", formerly="c"), Agent("b", formerly="c")], "now or formerly"),
        (
            lambda: Agent("a", tools=[refunder("x", [], formerly="y"), refunder("y", [])]),
            "now or formerly",
        ),
    ],
)
def test_a_former_name_that_is_wrong_or_taken_is_refused(make, complaint):
    with pytest.raises(SetupError, match=complaint):
        App(make(), model=calling())


async def test_an_idempotent_call_that_a_stop_cut_short_runs_again_under_its_new_name(serve):
    def app_with(tool):
        model = Scripted(lambda q: ToolCall(tool.name) if len(q.messages) == 1 else "ok")
        return App([Agent("agent", model=model, tools=[tool])])

    slow = Slow(idempotent=True)
    old = await serve(app_with(slow.tool))
    await old.client.send("agent", "k", "go")
    await until(lambda: slow.started)
    await old.engine.close()
    new = await serve(app_with(Tool(lambda: "done", name="look", formerly="slow", idempotent=True)))
    result = (await new.rested("agent", "k")).messages[2]
    assert (result.is_error, result.text.endswith("done")) == (False, True)
