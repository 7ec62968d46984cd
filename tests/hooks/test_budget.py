import pytest

from support.agents import Slow, add, call, harness
from wakeloop import Agent, SetupError, run
from wakeloop.models import OpenAICompatible, Price
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import budget


def endless(*hooks):
    model = Scripted(lambda _: call(a=1, b=1), price=Price(input=1000, output=1000))
    return Harness(Agent("agent", model=model, tools=[add], hooks=hooks))


@pytest.mark.parametrize(("name", "cap"), [("turns", 3), ("tokens", 400), ("usd", 0.4)])
async def test_a_run_stops_at_the_first_call_that_reaches_the_cap(name, cap):
    h = endless(budget(**{name: cap}))
    state = await h.send("go")
    last_call = [r["usage"] for r in await h.log() if r["type"] == "response"][-1]
    last = last_call.get(name) or last_call["input_tokens"] + last_call["output_tokens"]
    assert getattr(state.usage, name) - last < cap <= getattr(state.usage, name)
    assert (state.outcome, state.reason) == ("stopped", f"the budget of {cap} {name} is spent")
    assert (await h.send("again")).result.turns > 0


async def test_seconds_count_from_the_start_of_the_run():
    slow = Slow()
    h = harness([call("slow")], budget(seconds=60), tools=[slow.tool])
    await h.send("go", wait=False)
    await h.advance(60)
    slow.finish()
    assert (await h.settle()).reason == "the budget of 60 seconds is spent"


async def test_a_cap_in_dollars_needs_a_price():
    model = OpenAICompatible("home-made", base_url="http://127.0.0.1:1/v1")
    with pytest.raises(SetupError, match="price of home-made is not known"):
        await run("go", model=model, hooks=[budget(usd=1)])


@pytest.mark.parametrize("caps", [{}, {"turns": -1}, {"usd": "1"}])
def test_a_budget_that_caps_nothing_is_refused(caps):
    with pytest.raises(SetupError):
        budget(**caps)
