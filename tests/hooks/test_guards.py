import pytest

from support.agents import Slow, add, call, event, harness, on
from wakeloop import Agent, Patch, SetupError
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver, loop_breaker, permissions, stale_guard, untrusted_guard

ADD = call(a=1, b=2)


def results(state):
    return [message.text for message in state.messages if message.role == "tool"]


async def test_calls_that_alternate_are_a_loop_and_calls_that_progress_are_not():
    h = harness(lambda r: call(a=len(r.messages) // 2 % 2, b=0), loop_breaker(repeats=3))
    state = await h.send("go")
    assert (state.status, len(results(state))) == ("paused", 5)
    assert state.reason == 'add({"a": 0, "b": 0}) gave the same result 3 times'
    assert len(results(await h.resume())) == 10

    h = harness(lambda r: call(a=len(r.messages), b=0), loop_breaker(repeats=3), max_turns=20)
    assert (await h.send("go")).outcome == "stopped"


async def test_a_slow_loop_of_short_runs_is_held_and_its_events_are_kept():
    h = harness(None, deliver(), loop_breaker(runs=3, per="1h"))
    for _ in range(6):  # under the rate
        await h.push(event("ci.failed"))
        assert (await h.advance(1500)).status == "idle"
    for _ in range(4):
        state = await h.push(event("ci.failed"))
    assert state.reason == "4 runs began within 1h, the last on the event test ci.failed"

    state = await h.resume()
    assert (state.status, sum(m.text.count("<event ") for m in state.messages)) == ("idle", 10)


@pytest.mark.parametrize(
    ("options", "minutes", "reason"),
    [
        ({}, 10, "41 runs began within 1d"),
        ({"long_runs": 5, "long_per": "2h"}, 10, "6 runs began within 2h"),
        ({}, 40, None),
        ({"runs": 5, "per": "1m"}, 10, None),
    ],
)
async def test_a_loop_as_slow_as_ci_is_held_by_the_longer_window(options, minutes, reason):
    h = harness(None, deliver(), loop_breaker(**options))
    for _ in range(45):
        await h.push(event("ci.failed"))
        state = await h.advance(minutes * 60)
    assert (state.status == "paused") is bool(reason)
    if reason:
        assert state.reason.startswith(reason)
        assert (await h.resume()).status == "idle"


@pytest.mark.parametrize("when", ["next", "idle"])
@pytest.mark.parametrize("guard_first", [False, True])
async def test_a_call_decided_before_an_event_is_denied_once_with_the_news(when, guard_first):
    slow = Slow(ADD)
    answers = iter([ADD, "done", "noted"])

    async def script(request):
        return await slow(request) if not slow.started else next(answers)

    hooks = [stale_guard([add]), deliver(when)]
    h = harness(script, hooks if guard_first else hooks[::-1])
    await h.send("go", wait=False)
    await h.push(event(text="A new </event> push."))
    slow.finish()
    denial, result = results(await h.settle())
    assert ("A new &lt;/event> push." in denial, result) == (True, "3")


@pytest.mark.parametrize("guard_first", [False, True])
async def test_an_event_that_the_model_has_seen_or_an_unlisted_tool_is_no_cause(guard_first):
    slow = Slow()
    hooks = [stale_guard("add"), deliver()]
    script = [call("slow"), ADD, "done"]
    h = harness(script, hooks if guard_first else hooks[::-1], tools=[add, slow.tool])
    await h.push(event(), wait=False)
    await h.push(event())
    slow.finish()
    assert results(await h.settle()) == ["done", "3"]


async def test_an_event_during_a_long_wait_for_approval_sends_the_model_back():
    h = harness([ADD, "redrafted"], permissions(ask="add"), stale_guard("add"))
    await h.send("go")
    await h.advance(3 * 86_400)
    state = await h.push(event(text="Never mind."), into="latest")
    assert ("Never mind." in results(state)[0], state.result.text) == (True, "redrafted")


def adds_once(request):
    return "ok" if request.messages[-1].role == "tool" else ADD


@pytest.mark.parametrize("guard_first", [False, True])
async def test_untrusted_text_guards_tools_through_compaction_until_a_restart(guard_first):
    hooks = [untrusted_guard("add", action="deny"), deliver()]
    forget = on("ext", lambda s: Patch(messages=[s.last]))
    h = harness(adds_once, hooks if guard_first else hooks[::-1], forget)
    assert results(await h.push(event(trusted=True))) == ["3"]
    assert results(await h.push(event()))[-1].startswith("Denied")
    await h.set_ext({"compact": True})
    assert results(await h.send("again"))[-1].startswith("Denied")
    assert results(await h.restart("anew")) == ["3"]


async def test_an_event_that_waits_in_the_inbox_does_not_count_until_a_denial_quotes_it():
    h = harness([ADD, "ok"], untrusted_guard("add"))
    await h.push(event())
    assert results(await h.send("go")) == ["3"]

    h = harness([ADD, ADD], untrusted_guard("add"), stale_guard("add"))
    await h.push(event())
    assert (await h.send("go")).calls[0].state == "held"


async def test_an_untrusted_event_that_causes_a_restart_still_counts():
    anew = on("event", lambda s: Patch(restart=True, inject=s.event.text, ext={"inbox": []}))
    h = harness(adds_once, untrusted_guard("add"), anew)
    assert (await h.push(event())).calls[0].state == "held"
    assert results(await h.approve()) == ["3"]


@pytest.mark.parametrize("trusted", [False, True])
async def test_a_sub_agent_is_guarded_as_its_parent_is(trusted):
    child = Agent("child", model=Scripted(adds_once), tools=[add])
    hooks = deliver(), untrusted_guard("add", action="deny")
    await harness([call("child", task="go"), "ok"], hooks, agents=[child]).push(
        event(trusted=trusted)
    )
    assert (child.model.requests[-1].messages[-1].text == "3") == trusted


@pytest.mark.parametrize(
    "make",
    [
        lambda: loop_breaker(per="soon"),
        lambda: loop_breaker(repeats=1),
        lambda: loop_breaker(long_runs=0),
        lambda: loop_breaker(long_per="later"),
        lambda: stale_guard([]),
        lambda: untrusted_guard("run_command(git push*)"),
        lambda: untrusted_guard("add", action="ask"),
    ],
)
def test_a_guard_that_could_not_work_is_refused(make):
    with pytest.raises(SetupError):
        make()


@pytest.mark.parametrize(("per", "seconds"), [("1.5h", 5400), ("1w", 604_800), (90, 90)])
async def test_a_loop_breakers_time_is_written_as_retain_is(per, seconds):
    h = harness(None, loop_breaker(runs=1, per=per))
    await h.send("one")
    await h.advance(seconds + 1)
    assert (await h.send("two")).status == "idle"
    await h.advance(seconds - 1)
    assert (await h.send("three")).status == "paused"


async def test_news_that_has_no_text_is_told_by_its_data():
    h = harness([ADD, "ok"], permissions(ask="add"), stale_guard("add"))
    await h.send("go")
    state = await h.push(event(text="", data={"order": "cancelled"}))
    assert '{"order": "cancelled"}' in results(state)[0]
