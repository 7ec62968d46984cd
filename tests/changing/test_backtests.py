"""A backtest of an app that has migrations or renamed tools."""

import pytest

from support.changing import calling
from wakeloop import Agent, Patch, Tool, ToolContext, before, tool
from wakeloop._agent.compiled import AppSettings, compile_agents
from wakeloop._history.backtest import backtest
from wakeloop.testing import Harness
from wakeloop_hooks import reminders

pytestmark = pytest.mark.anyio


@tool
async def tip(context: ToolContext):
    context.patch(Patch(ext={"dollars": context.state.ext["dollars"] + 1}))
    return "Tipped."


def to_cents(ext):
    return {"cents": ext.pop("dollars") * 100, **ext}


def shop(unit, price, most, *migrations, hooks=()):
    def charge(s):
        if s.change.kind == "message":
            return Patch(ext={unit: s.ext.get(unit, 0) + price})

    def cap(s):
        return Patch(stop=True) if s.ext[unit] > most else None

    hooks = [charge, before("model", cap), *hooks]
    return Agent("shop", model=calling("tip"), tools=[tip], hooks=hooks, migrations=migrations)


async def differences(h, agent):
    [compiled] = compile_agents([agent], AppSettings(h._engine.limits))
    return (await backtest(compiled, h._engine.journal, h._address)).differences


async def test_a_renamed_tool_is_no_difference_for_a_hook_that_adds_tools():
    def offering(tool, *hooks):
        return Agent("shop", model=calling(), tools=[tool], hooks=[reminders(), *hooks])

    async with Harness(offering(tip)) as h:
        await h.send("Hello.")
        renamed = Tool(tip.function, name="thank", formerly="tip")
        assert await differences(h, offering(renamed)) == []
        hiding = before("model", lambda s: Patch(tools=s.tools[1:]))
        [found] = await differences(h, offering(renamed, hiding))
        assert found.text.startswith("would patch tools")


async def test_todays_hooks_see_each_recorded_ext_in_todays_shape():
    def second_visit(s):
        if s.change.kind == "message":
            visits = s.ext.get("visits", 0) + 1
            return Patch(ext={"visits": visits}, pause=visits == 2)

    async with Harness(shop("dollars", 2, 9)) as h:
        for _ in range(3):
            await h.send("Buy.")
        assert h.state.ext == {"dollars": 9}

        assert await differences(h, shop("cents", 200, 900, to_cents)) == []
        [stricter] = await differences(h, shop("cents", 200, 899, to_cents))
        assert (stricter.kind, stricter.seq) == ("stop", h.state.seq - 1)
        counted = await differences(h, shop("cents", 200, 900, to_cents, hooks=[second_visit]))
        assert [each.kind for each in counted] == ["ext", "pause"]
        broken = await differences(h, shop("cents", 200, 900, lambda ext: ext["euros"]))
        assert any("Migration 1 (<lambda>) raised KeyError" in each.text for each in broken)
