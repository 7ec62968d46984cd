import json
import random
from contextlib import suppress

import pytest

from support.agents import Slow, add, call, event, harness
from support.daemons import write_app
from wakeloop import Agent, ModelError, Patch, ToolContext, WakeloopError, complete, tool
from wakeloop._agent.compiled import AppSettings, compile_agents
from wakeloop._history.backtest import backtest
from wakeloop.testing import Scripted
from wakeloop_hooks import (
    budget,
    compact,
    deliver,
    loop_breaker,
    nudge,
    permissions,
    stale_guard,
    untrusted_guard,
)


async def differences(h, *hooks):
    agent = (
        Agent("agent", model=Scripted([]), hooks=hooks)
        if hooks
        else h._engine.agents["agent"].agent
    )
    compiled = compile_agents([agent], AppSettings(h._engine.limits))[0]
    tested = await backtest(compiled, h._engine.journal, h._address)
    assert tested.commits == h.state.seq
    return [(each.kind, each.after_divergence) for each in tested.differences]


@tool
async def note(context: ToolContext):
    context.patch(Patch(ext={"noted": context.state.seq}, inject="Noted."))


@pytest.mark.parametrize("seed", range(25))
async def test_unchanged_library_hooks_show_no_difference_on_a_random_history(seed):
    rng, slow = random.Random(seed), Slow()
    answers = ["ok " * 200, "", call(a=1, b=1), [call(a=2, b=1), call("slow")], call("note")]
    answers += [call("child", task="go"), ModelError("busy", retryable=True), ModelError("no")]
    hooks = [
        deliver(rng.choice(["next", "idle", "now"]), debounce=rng.choice([None, 5])),
        budget(turns=6, tokens=9000),
        budget(turns=15, per="hour", scope=rng.choice(["instance", "agent"])),
        compact(900, model=Scripted(lambda _: f"summary {rng.random()}")),
        permissions(deny="note") if rng.random() < 0.3 else permissions(ask="add"),
        nudge("Sure?"),
        loop_breaker(runs=4, repeats=2),
        stale_guard("add"),
        untrusted_guard("slow"),
    ]
    rng.shuffle(hooks)
    child = Agent("child", model=Scripted(lambda _: "done"))
    h = harness(lambda _: rng.choice(answers), hooks, tools=[add, slow.tool, note], agents=[child])
    slow.finish()
    moves = [
        lambda: h.send("hello"),
        lambda: h.push(event(trusted=rng.random() < 0.5)),
        lambda: h.advance(rng.choice([3, 4000])),
        *(h.approve, h.approve, h.deny, h.resume, h.resume, h.interrupt, h.cancel_tools),
        lambda: h.restart("anew"),
    ]
    await h.send("go")
    for _ in range(40):
        with suppress(WakeloopError):  # there may be no call to answer
            await rng.choice(moves)()

    asked = len(h.model.requests)
    assert (await differences(h), len(h.model.requests)) == ([], asked)
    assert await differences(h, lambda s: 1 / 0) != []


async def test_a_new_hook_builds_up_its_own_state_and_what_follows_is_counted_apart():
    h = harness([call(a=1, b=1)] * 4 + ["ok"])
    await h.send("go")
    assert await differences(h, loop_breaker(repeats=3)) == [
        *[("ext", False)] * 2,  # one for each of its keys
        ("pause", False),
        ("pause", True),
    ]


async def test_a_hook_that_is_gone_or_that_asks_something_new_is_a_difference():
    async def curious(s):
        await complete("Is this urgent?")

    h = harness([call(a=1, b=1), "ok"], permissions(deny="add"))
    await h.send("go")
    assert await differences(h, lambda s: None) == [("run", False)]
    assert (await differences(h, curious))[0] == ("ask", False)


APP = """
from wakeloop import *
from wakeloop.models import Price
from wakeloop.testing import Scripted
from wakeloop_hooks import *

def wipe():
    open("delivery_log", "a").write("x")

def script(request):
    return ToolCall("wipe") if len(request.messages) < 5 else "ok"

model = Scripted(script, price=Price(input=10_000, output=0))
app = App([Agent("agent", model=model, tools=[wipe], hooks=[HOOKS])])
"""


async def test_the_command_reports_and_writes_nothing(
    spawn, wakeloop, tmp_path, redis_url, raw_redis, namespace
):
    async def command(hooks, *options):
        write_app(tmp_path, APP.replace("HOOKS", hooks))
        return await wakeloop("backtest", "--redis", redis_url, "--namespace", namespace, *options)

    async def dump():
        return {
            key: await raw_redis.type(key) async for key in raw_redis.scan_iter(f"{namespace}:*")
        }, await raw_redis.xlen(f"{namespace}:{{0}}:feed")

    write_app(tmp_path, APP.replace("HOOKS", ""))
    daemon = await spawn()
    states = [await daemon.client.send("agent", key, "go", wait=30) for key in "ab"]
    await daemon.stop()
    before = await dump()

    same = await command("", "--since", "7d")
    assert (same.returncode, same.stdout) == (
        0,
        "No difference in 12 commit(s) of 2 instance(s).\n",
    )
    denied = await command('permissions(deny="wipe")')
    assert (
        denied.returncode,
        "would have denied 2 call(s) in 2 instance(s)." in denied.stdout,
    ) == (1, True)
    assert "2 more difference(s) come after a divergence" in denied.stdout
    stopped = json.loads((await command("budget(turns=0)", "--json")).stdout)["differences"]
    assert sum(each["usd_saved"] for each in stopped) == pytest.approx(
        sum(s.usage.usd for s in states)
    )
    assert (await dump(), (tmp_path / "delivery_log").read_text()) == (before, "xxxx")


async def test_it_names_what_has_changed_and_is_not_tested():
    h = harness(system="Old.")
    await h.send("go")

    async def untested(**changes):
        options = {"model": Scripted([]), "system": "Old.", "tools": [add]} | changes
        compiled = compile_agents([Agent("agent", **options)], AppSettings(h._engine.limits))[0]
        return (await backtest(compiled, h._engine.journal, h._address)).untested

    assert await untested() == set()
    assert await untested(system="New.", tools=[]) == {"prompt", "tools"}
    assert await untested(model=Scripted([], name="other")) == {"model"}
