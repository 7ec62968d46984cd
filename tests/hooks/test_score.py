"""`score()`: which work a grade is for, and what it adds to the totals."""

from collections import defaultdict
from datetime import timedelta
from itertools import chain

import pytest

from support.agents import Slow, add, call, event, harness, on, records
from support.asking import InSlack
from support.vendor_api import VendorApi
from wakeloop import Agent, App, Deny, Patch, Route, SetupError, ToolCall, before, run
from wakeloop._core.records import decode
from wakeloop._core.values import encode
from wakeloop._engine.metering import cost_totals
from wakeloop._history.backtest import backtest
from wakeloop._history.scores import Grade, grades_in
from wakeloop.models import Price
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import approvals, deliver, permissions, score

MERGES = {"merged": 1, "reverted": 0}
VERDICTS = {"call.approved": 1, "call.edited": 0.5, "call.denied": 0}
PRICE = Price(input=1000, output=1000)


async def totals(h, *fields):
    """By model, the sums of these fields."""
    sums = defaultdict(lambda: defaultdict(float))
    async for step in h._engine.journal.history(h._address):
        patched = (getattr(record, "totals", {}).items() for record in step.commit.records)
        for group, amounts in chain(*patched, cost_totals([step], "")):
            for name, amount in amounts.items():
                sums[group.split(" ", 3)[3]][name] += amount
    return {model: tuple(round(each[f], 8) for f in fields) for model, each in sums.items()}


async def graded(h, name="merged"):
    found = await totals(h, f"count:{name}", f"sum:{name}")
    return {model: figures for model, figures in found.items() if figures != (0, 0)}


def two_models(old, new, *hooks):
    """`set_ext({"new": True})` moves the instance to the second model."""
    old, new = Scripted(old, name="old", price=PRICE), Scripted(new, name="new", price=PRICE)
    choose = before("model", lambda s: Patch(model=new) if s.ext.get("new") else None)
    return Harness(Agent("agent", model=old, models=[new], tools=[add], hooks=[*hooks, choose]))


async def test_a_regrade_replaces_the_grade_and_a_repeat_changes_nothing():
    h = harness(None, score("merged", on=MERGES))
    await h.push(event("merged"))
    assert await graded(h) == {}, "it has done no work"

    await h.send("Fix it.")
    for _ in range(2):
        state = await h.push(event("merged"))
    assert (state.ext["score:merged"]["value"], await graded(h)) == (1, {"scripted": (1, 1)})

    state = await h.push(event("reverted"))
    assert (state.ext["score:merged"]["value"], await graded(h)) == (0, {"scripted": (1, 0)})
    log = decode(encode(await records(h, "patch")))
    assert list(grades_in(log)) == [Grade("merged", 1, 1, None), Grade("merged", 0, 1, None)]


async def test_a_grade_is_for_the_model_that_answered_not_the_one_that_its_event_wakes():
    h = two_models(["Fixed."], ["Thanks."], deliver(), score("merged", on=MERGES))
    before_deploy = (await h.send("Fix it.")).usage.usd
    await h.set_ext({"new": True})
    usd = (await h.push(event("merged"))).usage.usd

    assert await graded(h) == {"old": (1, 1)}
    assert await totals(h, "usd", "runs", "instances") == {
        "old": (round(before_deploy, 8), 1, 1),
        "new": (round(usd - before_deploy, 8), 1, 0),
    }


async def test_a_model_call_in_flight_has_done_no_work_yet():
    h = two_models(["Fixed."], Slow(), score("merged", on=MERGES))
    await h.send("Fix it.")
    await h.set_ext({"new": True})
    async with h:
        await h.send("More.", wait=False)
        state = await h.push(event("merged"), wait=False)
        assert (state.variant.model, await graded(h)) == ("new", {"old": (1, 1)})


async def test_with_tools_only_a_successful_call_is_work():
    hook = score("merged", on=MERGES, tools=add)
    h = two_models(["No.", call(a=1, b=2), "Done."], [call(a="x"), "Failed."], hook)
    await h.send("Talk.")
    await h.push(event("merged"))
    assert await graded(h) == {}

    await h.send("Work.")
    await h.push(event("merged"))
    await h.set_ext({"new": True})
    await h.send("Work again.")
    await h.push(event("reverted"))
    assert await graded(h) == {"old": (1, 0)}


@pytest.mark.parametrize(
    ("per", "expected"),
    [("instance", {"new": (1, 1)}), ("run", {"old": (1, 0), "new": (1, 1)})],
)
async def test_later_work_takes_over_an_instances_grade_and_gets_its_own_for_a_run(per, expected):
    h = two_models(["Fixed."], ["Fixed again."], score("merged", on=MERGES, per=per))
    await h.send("Fix it.")
    await h.push(event("reverted"))
    await h.set_ext({"new": True})
    await h.send("Again.")
    await h.push(event("merged"))
    assert await graded(h) == expected


async def test_each_held_call_is_graded_by_its_persons_answer_and_can_be_regraded():
    def double(s):  # so that the held call differs from what the model asked for
        first = (c for c in s.calls if c.args["b"] == 0)
        return Patch(calls={c.id: ToolCall("add", args={**c.args, "b": 2}) for c in first})

    hook = score("ok", on={**VERDICTS, "complaint": -1}, tools=add, per="call")
    script = [[call(a=n, b=0) for n in range(3)], "Done."]
    h = harness(script, before("tool", double), permissions(ask=add), hook)
    first, second, third = (await h.send("Add.")).calls
    await h.approve(first, args={"a": 9, "b": 2})
    await h.approve(second)
    await h.deny(third)
    assert await graded(h, "ok") == {"scripted": (3, 1.5)}

    await h.push(event("complaint"))  # about the last call that ran, not the denied one
    assert await graded(h, "ok") == {"scripted": (3, -0.5)}
    tested = await backtest(h._engine.agents["agent"], h._engine.journal, h._address)
    assert tested.differences == []


@pytest.mark.parametrize(("verb", "value"), [("approve", 1), ("deny", 0), (None, None)])
async def test_an_answer_in_chat_counts_but_not_a_strangers_or_an_expiry(verb, value):
    async with VendorApi() as api:
        slack, grade = InSlack(api), score("ok", on=VERDICTS, per="call")
        asking = [deliver(), permissions(ask=add), approvals(via=slack.source, approvers=slack.ann)]
        model = Scripted([call(a=1, b=2), "Done."])
        agent = Agent("agent", model=model, tools=[add], hooks=[asking, grade])
        h = Harness(App([agent], routes=[Route(slack.source, to=agent, key="k")]), key="k")

        async def hear(request):
            for each in await slack.source.receive(request):
                await h.route(each)
            return (await h.advance(0.01)).ext["score:ok"]["value"]

        await hear(slack.opening())
        for strangers in ("approve", "deny"):
            assert await hear(slack.answer(slack.ticket(), slack.eve, strangers)) is None
        if verb:
            await hear(slack.answer(slack.ticket(), slack.ann, verb))
        state = await h.advance(timedelta(days=4))

    assert (state.outcome, state.ext["score:ok"]["value"]) == ("answered", value)
    with pytest.raises(SetupError, match="after approvals"):
        await run("Go.", model=model, tools=[add], hooks=[grade, asking])


async def test_a_toml_app_names_its_function(tmp_path):
    (tmp_path / "grades.py").write_text("def stars(s):\n    return s.event and s.event.data\n")
    hooks = '[{ use = "score", name = "stars", function = "grades:stars", per = "run" }]'
    toml = f"model = 'ollama:small'\n[agents.agent]\nhooks = {hooks}\n"
    (tmp_path / "wakeloop.toml").write_text(toml)
    h = Harness(tmp_path / "wakeloop.toml", model=Scripted(["Hello."]))
    await h.send("Hello.")
    await h.push(event(data=4))
    assert await graded(h, "stars") == {"scripted": (1, 4)}


async def test_a_rules_denial_is_not_a_persons():
    deny = before("tool", lambda s: Patch(calls={c.id: Deny("no") for c in s.calls}))
    state = await harness([call(a=1, b=2), "Oh."], deny, score("ok", on=VERDICTS)).send("Add.")
    assert (state.messages[2].text, state.ext["score:ok"]["value"]) == ("Denied: no", None)


async def test_cost_has_that_of_a_sub_agent_which_reports_after_its_parent_has_stopped():
    slow = Slow()
    helper = Scripted([call("slow")], name="helper", price=PRICE)
    child = Agent("child", description="Helps.", model=helper, tools=[slow.tool])
    model = Scripted([call("child", task="Help.")], price=PRICE)
    hooks = [on("event", Patch(stop=True)), score("merged", on=MERGES)]
    async with Harness(Agent("agent", model=model, agents=[child], hooks=hooks)) as h:
        own = (await h.send("Go.", wait=False)).usage.usd
        usd = (await h.push(event("closed"))).usage.usd
        assert usd > own > 0
        assert await totals(h, "usd", "runs") == {"scripted": (round(usd, 8), 1)}


async def test_a_regrade_on_a_later_day_is_still_one_grade():
    h = harness(None, score("merged", on=MERGES, per="run"))
    await h.send("Fix it.")
    await h.push(event("merged"))
    await h.advance(timedelta(days=40))
    await h.push(event("reverted"))
    assert await graded(h) == {"scripted": (1, 0)}


@pytest.mark.parametrize("value", ["good", float("nan"), float("inf"), 10**400, [1], KeyError()])
async def test_a_bad_value_is_logged_and_costs_neither_the_run_nor_the_counting(value):
    async def grade(_):
        if isinstance(value, Exception):
            raise value
        return value

    h = harness(None, score("merged", grade))
    assert (await h.send("Go.")).outcome == "answered"
    [error] = await records(h, "hook_error")
    assert "score:merged" in error["error"]["message"]
    assert await totals(h, "runs", "count:merged") == {"scripted": (1, 0)}


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: score("two words", on=MERGES), "letters, digits"),
        (lambda: score("a"), "either a function"),
        (lambda: score("a", bool, on=MERGES), "either a function"),
        (lambda: score("a", "merged"), "function of the state"),
        (lambda: score("a", on={"ci": {"passed": 1}}), "in quotes"),
        (lambda: score("a", bool, per="day"), '"run" or "call"'),
        (lambda: [score("a", bool), score("a", bool)], "two scores named 'a'"),
        (lambda: before("rest", score("a", bool)), "cannot be a gate"),
    ],
)
async def test_a_mistake_is_refused_at_the_start(make, complaint):
    with pytest.raises(SetupError, match=complaint):
        await run("Go.", model=Scripted(["ok"]), hooks=[make()])
