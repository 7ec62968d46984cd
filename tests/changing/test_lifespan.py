"""`App(lifespan=)`: in a daemon across reloads, in a harness, and under the commands."""

import asyncio
import textwrap
from contextlib import asynccontextmanager, nullcontext

import anyio
import pytest

from support import until
from support.changing import calling
from wakeloop import Agent, App, Patch, SetupError, ToolContext, deps, run, tool
from wakeloop._agent import lifespan as lifespans
from wakeloop._app.app import compile_app
from wakeloop._history.backtest import backtest
from wakeloop._server import deployment
from wakeloop.testing import Harness


class Pool:
    def __init__(self, name):
        self.name, self.is_open, self.may_answer = name, False, anyio.Event()

    @asynccontextmanager
    async def lifespan(self):
        async with anyio.create_task_group():  # which must be left by the task that entered it
            self.is_open = True
            yield self
            self.is_open = False


@tool
async def query(ctx: ToolContext):
    await ctx.deps.may_answer.wait()
    return f"{ctx.deps.name} {ctx.deps.is_open}"


@tool
def whose(ctx: ToolContext):
    return f"{ctx.deps} {deps()}"


async def note(s):
    return Patch(ext={"deps": deps()})


def asker(tool=whose, **options):
    return Agent("agent", model=calling(tool.name), tools=[tool], **options)


async def test_a_reload_closes_the_old_value_only_when_its_calls_have_ended(start, monkeypatch):
    monkeypatch.setattr(deployment, "_RETIRE_POLL_SECONDS", 0)
    old, new = Pool("old"), Pool("new")
    new.may_answer.set()
    ops = await start(asker(query), lifespan=old.lifespan)
    await ops.client.send("agent", "slow", "go")
    await ops.daemon.state_when("agent", "slow", lambda s: s.running)

    async def broken():
        raise OSError("no route to the database")
        yield

    with pytest.raises(SetupError, match="no route to the database"):
        await ops.deploy(asker(query), lifespan=broken)
    assert ops.daemon.engine.agents["agent"].lifespan.value() is old

    await ops.deploy(asker(query), lifespan=new.lifespan)
    assert (await ops.ask("agent", "quick")).result.text == "new True"
    old.may_answer.set()
    assert (await ops.daemon.rested("agent", "slow")).result.text == "old True"
    await until(lambda: not old.is_open)
    await ops.daemon.daemon.deployment.disconnect()
    assert not new.is_open


async def generator():
    yield "real"


@pytest.mark.parametrize(
    "lifespan",
    [generator, nullcontext("real"), lambda: nullcontext("real"), lambda app: nullcontext("real")],
)
async def test_hooks_tools_and_sub_agents_get_the_value_or_a_stand_in(lifespan):
    boss = Agent("boss", model=calling("agent"), agents=[asker()], hooks=[note])
    app = App([boss], lifespan=lifespan)
    async with Harness(app) as h:
        state = await h.send("go")
    assert (state.result.text, state.ext["deps"]) == ("real real", "real")
    assert (await Harness(app, deps="fake").send("go")).result.text == "fake fake"
    assert "use `async with`" in (await Harness(app).send("go")).error.message


async def test_run_takes_deps_and_says_so_when_there_are_none():
    assert (await run("go", agent=asker(), deps=0)).text == "0 0"
    assert "Give the App a lifespan=" in (await run("go", agent=asker())).text
    with pytest.raises(SetupError, match="@asynccontextmanager"):
        App([asker()], lifespan=note)


async def test_one_that_hangs_is_given_up_and_one_that_breaks_is_entered_again(monkeypatch, caplog):
    monkeypatch.setattr(lifespans, "OPEN_SECONDS", 0.05)
    monkeypatch.setattr(lifespans, "backoff", lambda _: 0)
    cleaned, entered = [], []

    async def hanging():
        try:
            await anyio.sleep_forever()
            yield
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    with pytest.raises(SetupError, match="did not yield"):
        await Harness(App([asker()], lifespan=hanging)).__aenter__()
    assert cleaned

    async def consume():
        if len(entered) == 1:
            raise OSError("the broker went away")

    async def breaking():
        async with asyncio.TaskGroup() as tasks:
            entered.append(tasks.create_task(consume()))
            yield len(entered)

    async with Harness(App([asker()], lifespan=breaking)) as h:
        await until(lambda: len(entered) == 2)
        assert (await h.send("go")).result.text == "2 2"
    assert "the broker went away" in caplog.text


async def test_a_backtest_uses_deps_only_if_it_has_been_allowed_to():
    app = App([asker(hooks=[note])], lifespan=generator)
    async with Harness(app) as h:
        await h.send("go")
    (compiled,) = compile_app(app, h._engine.limits)
    tested = await backtest(compiled, h._engine.journal, h._address)
    assert "--deps" in tested.differences[0].text
    async with compiled.lifespan:
        assert not (await backtest(compiled, h._engine.journal, h._address)).differences


async def test_run_and_check_enter_the_lifespan_of_a_toml_app(wakeloop, tmp_path):
    code = """
        import os
        from wakeloop import ToolCall, ToolContext
        from wakeloop.testing import Scripted

        async def database():
            yield os.environ["DATABASE"]

        def whose(ctx: ToolContext):
            return ctx.deps

        model = Scripted(lambda r: r.messages[-1].text if r.messages[1:] else ToolCall("whose"))
    """
    declared = """
        lifespan = "shop:database"
        [agents.desk]
        model = { use = "shop:model" }
        tools = ["shop:whose"]
        index = ["customer"]
        hooks = [{ use = "budget", turns = 9, per = "day", scope = "shop:tenant" }]
    """
    (tmp_path / "shop.py").write_text(textwrap.dedent(code) + "\ntenant = lambda s: s.key\n")
    (tmp_path / "wakeloop.toml").write_text(textwrap.dedent(declared))
    ran, checked = await asyncio.gather(
        wakeloop("run", "go", env={"DATABASE": "orders"}), wakeloop("check", "--port", 0)
    )
    assert (ran.stdout, ran.stderr) == ("orders\n", "")
    assert (checked.returncode, "KeyError: 'DATABASE'" in checked.stdout) == (1, True)
