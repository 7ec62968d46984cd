import asyncio

import pytest

from support import until
from support.agents import Slow, add, call, harness, on, records
from wakeloop import (
    Agent,
    Deny,
    Hold,
    Hook,
    ModelError,
    Patch,
    RunTimeoutError,
    SetupError,
    before,
    run,
)
from wakeloop.testing import Scripted

ASK = call("child", task="do it")


def child(script, *hooks, **options):
    return Agent("child", model=Scripted(script), hooks=hooks, **options)


async def test_children_run_at_once_with_their_own_setup_and_count_in_the_parents_usage():
    both = asyncio.Barrier(2)

    async def script(request):
        await both.wait()
        return f'{{"did": "{request.messages[0].text}", "as": "{request.system[:5]}"}}'

    helper = child(script, system="Child", description="Helps.", output={"type": "object"})
    model = Scripted([[call("child", task="a"), call("child", task="b")], "ok"])
    result = await run("go", model=model, agents=[helper])

    (spec,) = model.requests[0].tools
    assert (spec.agent, spec.description, spec.schema["required"]) == ("child", "Helps.", ["task"])
    assert sorted(m.text for m in result.state.messages[2:4]) == [
        f'{{"did":"{t}","as":"Child"}}' for t in "ab"
    ]
    alone = await run(
        "go", model=Scripted([[call("child", task="a"), call("child", task="b")], "ok"])
    )
    assert (result.usage.turns, result.usage.output_tokens > alone.usage.output_tokens) == (2, True)


@pytest.mark.parametrize(
    ("helper", "complaint"),
    [
        (lambda: child([ModelError("down")]), "failed: down"),
        (lambda: child([], lambda s: 1 / 0), "ZeroDivisionError"),
        (lambda: child([], lambda s: Patch(stop=True, reason="not me")), "stopped: not me"),
        (lambda: child(lambda _: call(a=1, b=1), tools=[add], max_turns=2), "max_turns"),
        (lambda: child(["prose"], output=int, retries=0), "invalid"),
    ],
)
async def test_a_child_that_stops_or_fails_answers_with_an_error(helper, complaint):
    state = await harness([ASK, "ok"], agents=[helper()]).send("go")
    assert (state.messages[2].is_error, state.outcome) == (True, "answered")
    assert complaint in state.messages[2].text


@pytest.mark.parametrize("args", [{}, {"task": [1]}, {"task": " "}, {"task": "x", "more": 1}])
async def test_a_wrong_call_starts_no_child(args):
    helper = child([])
    state = await harness([call("child", **args), "ok"], agents=[helper]).send("go")
    assert (state.messages[2].is_error, helper.model.requests) == (True, [])


async def test_the_parent_holds_no_worker_and_cancelling_cascades():
    slow = Slow()
    leaf = Agent("leaf", model=Scripted([call("slow")]), tools=[slow.tool])
    h = harness([ASK, "gave up"], agents=[child([call("leaf", task="deeper")], agents=[leaf])])
    await h.send("go", wait=False)
    await until(lambda: slow.started)
    assert [worker.lease.address.agent for worker in h._engine.workers] == ["leaf"]
    before_cancelling = h.state
    assert (before_cancelling.status, len(before_cancelling.children)) == ("waiting", 1)

    await h.cancel_tools()
    state = await h.settle()
    assert (state.result.text, state.children, slow.cancelled) == ("gave up", {}, 1)
    assert "Cancelled" in state.messages[2].text
    spent = [await h._store.usage(name, "lifetime") for name in ("leaf", "child", "agent")]
    own = sum(record["usage"]["output_tokens"] for record in await records(h, "response"))
    assert 0 < spent[0].output_tokens < spent[1].output_tokens == state.usage.output_tokens - own


async def test_inherited_hooks_and_their_ext_reach_every_descendant():
    seen = []

    def guard(s):
        seen.append((s.agent, s.parent and s.parent.agent, s.ext["guard"], "private" in s.ext))
        return Patch(calls={c.id: Deny("no") for c in s.calls if c.name == "add"})

    leaf = Agent("leaf", model=Scripted([call(a=1, b=1), "denied"]), tools=[add])
    hooks = [
        Hook(guard, before="tool", inherit=True),
        on("response", lambda s: seen.append(s.agent)),
    ]
    helper = child([call("leaf", task="x"), "done"], agents=[leaf])
    await run(
        "go",
        model=Scripted([ASK, "ok"]),
        agents=[helper],
        hooks=hooks,
        ext={"guard": 1, "private": 1},
    )

    assert seen == [
        "agent",
        ("agent", None, 1, True),
        ("child", "agent", 1, False),
        ("leaf", "child", 1, False),
        "agent",
    ]
    assert leaf.model.requests[1].messages[-1].text == "Denied: no"


async def test_depth_is_limited(monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_SUBAGENT_DEPTH", "1")
    helper = child(
        lambda r: call("leaf", task="x") if len(r.messages) == 1 else r.messages[-1].text,
        agents=[Agent("leaf")],
    )
    state = await harness([ASK, "ok"], agents=[helper]).send("go")
    assert "WAKELOOP_MAX_SUBAGENT_DEPTH=1" in state.messages[2].text


@pytest.mark.parametrize("durable", [False, True])
async def test_run_approves_a_childs_held_call(durable, redis_url, namespace):
    hold = before("tool", lambda s: Patch(calls={c.id: Hold() for c in s.calls}))
    helper = child(
        lambda r: call(a=1, b=2) if len(r.messages) == 1 else r.messages[-1].text, hold, tools=[add]
    )
    where = {"store": redis_url, "namespace": namespace} if durable else {}
    result = await run(
        "go", model=Scripted([ASK, "ok"]), agents=[helper], approve=lambda _: True, **where
    )
    assert result.state.messages[2].text == "3"


async def test_a_durable_run_that_times_out_stops_its_children(redis_url, raw_redis, namespace):
    slow = Slow()
    with pytest.raises(RunTimeoutError):
        await run(
            "go",
            model=Scripted([ASK]),
            agents=[child(slow)],
            timeout=1,
            store=redis_url,
            namespace=namespace,
        )
    statuses = [
        await raw_redis.hget(key, "status")
        async for key in raw_redis.scan_iter(f"{namespace}:*:head:*")
    ]
    assert set(statuses) == {"idle"}


def test_two_different_sub_agents_cannot_share_a_name():
    with pytest.raises(SetupError, match="Two agents are named 'child'"):
        harness(None, agents=[child([]), Agent("other", agents=[child([])])])
