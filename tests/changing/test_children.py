"""A sub-agent has its parent's guards and version, and a parent that waits for it, or it stops."""

import pytest

from support.changing import calling, parent_of
from wakeloop import Agent, ApiError, Deferred, ModelError, Tool
from wakeloop.testing import Scripted
from wakeloop_hooks import permissions

pytestmark = pytest.mark.anyio

BRIEF = {"lease": 1}  # which is also how often a daemon looks for agents that are gone
ASK = Tool(lambda: Deferred(), name="ask")


def worker(ran, name="worker", steps=("ask", "deploy"), **options):
    deploy = Tool(lambda: ran.append(name) or "deployed", name="deploy")
    return Agent(name, model=calling(*steps), tools=[ASK, deploy], **options)


@pytest.mark.parametrize(
    ("formerly", "ending"), [((), "formerly='boss'"), ("boss", "the deny rule deploy")]
)
async def test_renaming_a_parent_never_frees_its_child(start, formerly, ending):
    ran, rules = [], [permissions(deny="deploy")]
    ops = await start(parent_of(worker(ran), hooks=rules))
    child = await ops.child_of("boss", "k")
    await ops.deploy(parent_of(worker(ran), "lead", hooks=rules, formerly=formerly))
    await ops.client.answer("worker", child.key, child.running[0], "yes")
    child = await ops.when("worker", child.key, "idle")
    assert (ran, ending in (child.reason or child.result.text)) == ([], True)


async def test_a_fork_of_a_child_keeps_the_rules_that_it_inherited(start):
    ran = []
    ops = await start(parent_of(worker(ran), hooks=[permissions(deny="deploy")]))
    child = await ops.child_of("boss", "k")
    await ops.client.fork("worker", child.key, "copy")
    await ops.client.resume("worker", "copy")
    assert ("Denied" in (await ops.when("worker", "copy", "idle")).result.text, ran) == (True, [])


async def test_an_older_daemon_does_not_run_a_newer_parents_children(start):
    ran, keys = [], [f"k{n}" for n in range(10)]
    child, rules = worker(ran, steps=["deploy"]), [permissions(deny="deploy")]
    new = await start(parent_of(child, hooks=rules), version=2)
    for key in keys:
        await new.client.set_ext("boss", key, {"n": 1})
    await start(parent_of(child), version=1)
    for key in keys:
        assert "Denied" in (await new.ask("boss", key)).result.text
    assert ran == []


@pytest.mark.parametrize("cause", ["the model", "a hook"])
async def test_a_failed_child_whose_parent_was_told_stays_stopped(start, cause):
    ran, broken = [], [True]

    def hook(s):
        assert not (broken and cause == "a hook")

    def answer(request):
        return ModelError("outage") if broken else calling("deploy")._script(request)

    child = Agent("worker", model=Scripted(answer), tools=worker(ran).tools, hooks=[hook])
    ops = await start(parent_of(child))
    assert "The sub-agent failed" in (await ops.ask("boss", "k")).result.text
    (key,) = [head["key"] async for head in ops.client.instances("worker", status="failed")]
    broken.clear()
    await ops.client.resume("worker", key)
    state = await ops.when("worker", key, "idle")
    assert (state.outcome, "no longer waits" in state.reason, ran) == ("stopped", True, [])
    assert (await ops.ask("worker", key)).result.text == "deployed"  # a person may still ask it


async def test_instances_of_a_removed_agent_are_shown_read_and_removed(start, caplog):
    held = {"steps": ["deploy"], "hooks": [permissions(ask="deploy")]}
    ops = await start(parent_of(worker([], **held)), settings=BRIEF)
    child = await ops.child_of("boss", "k")
    await ops.deploy(parent_of(worker([], "workers", **held)))
    assert "give 'workers' formerly='worker'" in caplog.text

    later = await start(parent_of(worker([], "workers", **held)))  # it finds them in the store
    for each in (ops, later):
        assert [a["name"] for a in await each.client.agents() if a["removed"]] == ["worker"]
        assert (await each.client.overview())["held"]["total"] == 1
        metrics = (await each.daemon.api("GET", "/metrics")).body.decode()
        assert 'wakeloop_stranded_instances{agent="worker"} 1.0' in metrics
    assert [head["key"] async for head in later.client.instances("worker")] == [child.key]
    assert await later.daemon.records("worker", child.key, "message")
    with pytest.raises(ApiError, match="can only be read and removed"):
        await later.approve(child)

    assert "worker was removed from the app" in (await ops.when("boss", "k", "idle")).result.text
    await later.client.delete("worker", child.key)
    assert "worker" not in await later.counts()


async def test_a_parent_is_not_told_while_another_daemon_has_the_childs_agent(start):
    kept, dropped = (worker([], name, steps=["ask"]) for name in ("kept", "dropped"))
    ops = await start(parent_of(kept, "a"), parent_of(dropped, "b"), settings=BRIEF)
    child = await ops.child_of("a", "k")
    await ops.child_of("b", "k")
    await start(kept)
    await ops.deploy(Agent("a", model=calling()), Agent("b", model=calling()))
    await ops.when("b", "k", "idle")
    assert [each.key for each in (await ops.client.state("a", "k")).children.values()] == [
        child.key
    ]
