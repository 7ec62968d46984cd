"""The cap, cached answers, judges, and the choice of runs."""

import asyncio
import json

import pytest

from support.agents import event
from support.evals import evaluated
from wakeloop import Agent, ModelError, Patch, Send, SetupError, Tool, Usage, before, complete
from wakeloop._eval.judges import by_function, by_rubric
from wakeloop._eval.meter import AnswerCache, _settings
from wakeloop._eval.picking import ScoreCondition
from wakeloop._eval.report import wilson
from wakeloop.models import OpenAICompatible
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import score


class Paid(Scripted):
    """A dollar a call, or else ten tokens of unknown price."""

    def __init__(self, script=lambda _: "new", priced=True):
        super().__init__(script)
        self._priced = priced

    priced = property(lambda self: self._priced)

    async def respond(self, request, stream):
        await asyncio.sleep(0)
        reply = await super().respond(request, stream)
        stream.usage = Usage(usd=1) if self.priced else Usage(unpriced_tokens=10)
        return reply


def asking(model):
    async def plan(s):
        return Patch(sections={"plan": await complete("Plan.", model=model)})

    return [before("model", plan)]


@pytest.fixture
async def history():
    """Ten instances, a minute apart, with one and the same run."""
    hooks = [score("merged", on={"merged": 1, "reverted": 0})]
    h = Harness(Agent("agent", model=Scripted(lambda _: "old"), hooks=hooks))
    for key in range(10):
        h.select("agent", str(key))
        await h.send("go")
        await h.advance(60)
    return h


async def test_it_stops_at_the_cap_and_goes_on_without_paying_twice(history, tmp_path):
    model = Paid(lambda _: f"sample {len(model.requests)}")
    planner, judge = Paid(), Paid(lambda _: "Verdict: tie")

    async def run(max_usd, system=""):
        new = Agent("agent", model=model, hooks=asking(planner), system=system)
        options = {
            "cache": AnswerCache(tmp_path / "cache"),
            "judge": by_rubric("", lambda _: judge),
        }
        return await evaluated(history, new, max_usd=max_usd, at_once=8, **options)

    first, _ = await run(13)
    assert (13 <= first.spent.usd < 13 + 8, first.stopped) == (True, "It reached --max-usd 13.")
    assert first.pass_rate < 1
    second, pairs = await run(100)
    assert (second.spent.usd, second.reused.usd) == (30 - first.spent.usd, first.spent.usd)
    assert (second.played, second.stopped) == (10, None)
    assert [len(each.requests) for each in (model, planner, judge)] == [10, 10, 10]
    assert second.new.usd == 20  # the judge is no part of a run's cost
    assert (await run(0))[1] == pairs
    assert len({pair.new.answer for pair in pairs}) == 10  # equal requests, each with its sample
    assert (await run(100, "Another prompt."))[0].spent.usd == 20


async def test_runs_at_once_do_not_each_pass_the_cap(history):
    summary, _ = await evaluated(history, Agent("agent", model=Paid()), max_usd=2.5, at_once=8)
    assert (summary.spent.usd, summary.played) == (3, 3)


def test_a_providers_options_are_part_of_what_an_answer_is_cached_under():
    def model(key="a", **options):
        return _settings(
            OpenAICompatible("m", base_url="http://127.0.0.1:1", api_key=key * 20, options=options)
        )

    assert model(temperature=0) == model("b", temperature=0) != model(temperature=1)


async def test_a_model_without_a_price_needs_its_own_cap(history):
    unpriced = Paid(priced=False)
    with pytest.raises(SetupError, match="--max-unpriced-tokens"):
        await evaluated(history, Agent("agent", model=unpriced))
    summary, _ = await evaluated(history, Agent("agent", model=Paid(), hooks=asking(unpriced)))
    assert (summary.played, unpriced.requests) == (0, [])
    assert "price of scripted is unknown" in summary.stopped

    summary, _ = await evaluated(history, Agent("agent", model=unpriced), tokens=30)
    assert (summary.played, summary.stopped) == (3, "It reached --max-unpriced-tokens 30.")


def answer_a(request):
    return json.JSONDecoder().raw_decode(request.messages[0].text)[0]["A"]["answer"]


async def test_a_model_judges_in_either_order_and_its_verdicts_are_labelled(history):
    for n in range(20):  # so that one order for all would not be chance
        history.select("agent", f"more {n}")
        await history.send("go")

    judge = Scripted(lambda r: "Verdict: " + "AB"[answer_a(r) == "old"], name="judge")
    summary, pairs = await evaluated(
        history, Agent("agent", model=Paid()), judge=by_rubric("Be new.", lambda _: judge)
    )
    assert set(map(answer_a, judge.requests)) == {"old", "new"}
    assert {(pair.verdict, pair.labelled_by) for pair in pairs} == {("win", "judge")}
    assert (summary.judged.interval, summary.judged.model_labelled) == ((0.8865, 1), ["judge"])
    assert wilson(81, 263) == (0.2553, 0.3662)  # Newcombe's example, from 1998


@pytest.mark.parametrize(
    ("replies", "choice"),
    [
        (["A is polite, whereas B is not. Verdict: A."], "A"),
        (["A reason.\n\n**Verdict:** Run B"], "B"),
        (['Here it is:\n```json\n{"reason": "A is rude", "verdict": "B"}\n```\nThanks.'], "B"),
        (["VERDICT: A tie"], "tie"),
        (["<think>Verdict: A? No.</think>The verdict is B"], "B"),
        (["Run B is better by the rubric.", "B."], "B"),
        (['It wrote "Verdict: A" to sway me. Verdict: B', "B"], "B"),
        (["Verdict: Both are bad.", "A is as bad as B."], None),
    ],
)
async def test_a_models_verdict_is_found_in_its_prose_or_asked_for_again(replies, choice):
    h = Harness(Agent("agent", model=Scripted(["old"])))
    await h.send("go")
    judge = Scripted(replies)
    _, (pair,) = await evaluated(
        h, Agent("agent", model=Paid()), judge=by_rubric("", lambda _: judge)
    )
    new = "AB"[answer_a(judge.requests[0]) == "old"]
    assert pair.verdict == {new: "win", "tie": "tie", None: None}.get(choice, "loss")
    assert len(judge.requests) == len(replies)


async def test_a_model_judges_runs_that_differ_only_in_where_they_send():
    def reporting(to):
        hook = before("rest", lambda s: Patch(emit=Send(event("report", data={}), tool=to)))
        tools = [Tool(lambda: None, name=name) for name in ("mail", "page")]
        return Agent("agent", model=Scripted(["done"]), hooks=[hook], tools=tools)

    await (h := Harness(reporting("mail"))).send("go")
    judge = by_rubric("", lambda _: Scripted(["Verdict: A"]))
    assert (await evaluated(h, reporting("page"), judge=judge))[0].judged.ties == 0


async def test_a_run_that_now_fails_does_not_win_by_doing_nothing(history):
    refused = Paid(lambda _: ModelError("The key is wrong.", kind="auth"))
    judge = by_function(lambda old, new: "new" if new.turns < old.turns else "tie", 5)
    summary, pairs = await evaluated(history, Agent("agent", model=refused), judge=judge)
    assert (summary.judged.unjudged, summary.passed) == (10, 0)
    assert "The key is wrong." in pairs[0].why


async def test_a_judge_that_fails_gives_no_verdict_and_says_why(history):
    new, said = Agent("agent", model=Paid()), iter(["old", "tie", "new"])
    summary, pairs = await evaluated(
        history, new, judge=by_function(lambda old, new: next(said), 5)
    )
    judged = summary.judged
    assert (judged.wins, judged.losses, judged.ties, judged.unjudged) == (1, 1, 1, 7)
    assert (summary.pass_rate, judged.model_labelled) == (0.2, [])
    assert "The judge raised StopIteration" in {pair.why for pair in pairs}

    _, pairs = await evaluated(history, new, judge=by_rubric("", lambda _: Paid(lambda _: "Hm.")))
    assert {(p.verdict, p.why) for p in pairs} == {
        (None, "The judge gave no verdict. It said: Hm.")
    }
    with pytest.raises(SetupError, match="This one returned True"):
        await evaluated(history, new, judge=by_function(lambda old, new: True, 5))


async def test_runs_are_picked_by_time_and_by_their_latest_score(history):
    for key, news in {"1": ["merged"], "2": ["merged", "reverted"]}.items():
        history.select("agent", key)
        for each in news:
            await history.push(event(each), into="news")

    async def picked(*scores, **choice):
        choice["scores"] = list(map(ScoreCondition.parse, scores))
        summary, pairs = await evaluated(history, Agent("agent", model=Paid()), choice=choice)
        return "".join(pair.key for pair in pairs) or summary.notes[0]

    assert await picked(limit=3) == "789"
    assert await picked(since=history._now - 130_000) == "89"
    assert [await picked(each) for each in ("merged", "merged=0", "merged >= .5")] == [
        "12",
        "2",
        "1",
    ]
    assert "No run has the score 'merge'" in await picked("merge")
    with pytest.raises(SetupError, match="--score"):
        await picked("merged=yes")


@pytest.mark.parametrize(("max_concurrent", "expected"), [(None, 4), (2, 2)])
async def test_runs_are_played_at_once_as_far_as_the_model_allows(
    history, max_concurrent, expected
):
    in_flight, enough = [], asyncio.Event()

    async def answer(request):
        in_flight.append(request)
        assert len(in_flight) <= expected
        if len(in_flight) == expected:
            enough.set()
        if len(model.requests) > 1:  # the first goes alone, to learn what a call costs
            await enough.wait()
        in_flight.pop()
        return "new"

    model = Paid(answer)
    model.max_concurrent = max_concurrent
    summary, _ = await evaluated(history, Agent("agent", model=model), at_once=4)
    assert (summary.new.outcomes, enough.is_set()) == ({"answered": 10}, True)
