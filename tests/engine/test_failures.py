"""Hooks that fail, models that fail, and the way back."""

import asyncio
import time

import msgspec
import pytest

from support import texts
from support.agents import Slow, call, event, harness, on, records
from wakeloop import Hook, ModelError, Patch, agent_usage, before, complete, env, optional
from wakeloop.testing import Scripted


class Faulty:
    """A hook that raises at one kind of change until it is mended."""

    def __init__(self, kind):
        self.kind, self.mended, self.seen = kind, False, []

    def __call__(self, s):
        self.seen.append(s.change.kind)
        if s.change.kind == self.kind and not self.mended:
            raise KeyError("missing")


async def test_a_hook_that_raises_keeps_the_change_and_drops_every_patch():
    h = harness(None, on("message", Patch(ext={"patched": True})), Faulty("message"))
    state = await h.send("go")

    assert (state.status, texts(state), state.ext) == ("failed", [("user", "go")], {})
    assert state.reason == "The hook 'Faulty' raised KeyError: 'missing'"
    assert 'raise KeyError("missing")' in state.error.traceback
    assert "wakeloop/_" not in state.error.traceback
    assert h.model.requests == []


async def test_resume_runs_the_hooks_on_the_same_change_and_then_what_was_pending():
    faulty = Faulty("message")
    h = harness(None, faulty)
    await h.send("go")
    await h.push(event())
    assert (await h.resume()).status == "failed"

    faulty.mended = True
    state = await h.resume()
    assert faulty.seen == ["message", "message", "message", "event", "response"]
    assert texts(state) == [("user", "go"), ("assistant", "ok")]


async def test_skip_sets_the_change_aside_in_the_log():
    faulty = Faulty("event")
    h = harness(None, faulty)
    await h.push(event("poison"))
    await h.send("go")
    state = await h.resume(skip=True)

    assert (state.inbox, state.last.text) == ([], "ok")
    assert [record["event"]["type"] for record in await records(h, "event")] == ["poison"]
    assert len(await records(h, "skipped")) == 1


async def test_a_skipped_result_is_withheld_from_the_model_and_the_tool_does_not_run_again():
    slow = Slow("unfiltered")
    slow.finish()
    h = harness([call("slow"), "ok"], Faulty("tool_result"), tools=[slow.tool])
    await h.send("go")
    state = await h.resume(skip=True)
    assert "set its result aside" in state.messages[2].text
    assert (slow.started, state.outcome) == (1, "answered")


async def test_a_failing_tool_gate_runs_no_call():
    slow = Slow()
    state = await harness(
        [call("slow")], before("tool", Faulty("response")), tools=[slow.tool]
    ).send("go")
    assert (state.status, slow.started) == ("failed", 0)


async def test_a_result_that_comes_while_the_instance_is_failed_is_kept():
    slow = Slow()
    h = harness([call("slow"), "ok"], Faulty("event"), tools=[slow.tool])
    await h.send("go", wait=False)
    await h.push(event())
    slow.finish()
    await h.settle()
    assert (await h.resume(skip=True)).messages[2].text == "done"


async def _hangs(s):
    await asyncio.Event().wait()


async def _awaits_a_cancelled_future(s):
    future = asyncio.Future()
    future.cancel()
    await future


def _exits(s):
    raise SystemExit(1)


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        (Hook(_hangs, timeout=0.01), "timed out after 0.01 s"),
        (Hook(lambda s: time.sleep(0.02), timeout=0.01), "timed out after 0.01 s"),
        (_awaits_a_cancelled_future, "CancelledError"),
        (_exits, "SystemExit"),
    ],
)
async def test_every_way_for_a_hook_to_go_wrong_fails_closed(hook, reason):
    state = await harness([], hook).send("go")
    assert state.status == "failed"
    assert reason in state.reason


async def test_an_optional_hook_is_logged_and_passed_over():
    h = harness(None, optional([Faulty("message")]), on("message", Patch(ext={"after": 1})))
    state = await h.send("go")
    assert (state.outcome, state.ext) == ("answered", {"after": 1})
    assert [record["error"]["hook"] for record in await records(h, "hook_error")] == ["Faulty"]


async def test_a_slow_sync_hook_is_named(caplog):
    def sluggish(s):
        time.sleep(0.11)

    await harness(None, sluggish).push(event(), into="x")
    assert "'sluggish' is slow" in caplog.text


async def test_a_secret_in_a_traceback_is_masked(monkeypatch, caplog):
    monkeypatch.setenv("SHOP_API_KEY", "sk-very-private")

    def leak(s):
        raise ValueError(env("SHOP_API_KEY"))

    h = harness(None, leak)
    assert "${SHOP_API_KEY}" in (await h.send("go")).reason
    assert "sk-very-private" not in str(await h.log()) + caplog.text


async def test_a_model_error_fails_the_instance_and_resume_tries_again():
    h = harness([ModelError("refused", kind="request"), "ok"])
    state = await h.send("go")
    assert (state.status, state.reason, state.error.kind) == ("failed", "refused", "request")
    assert (await h.resume()).result.text == "ok"


async def test_a_hook_can_mend_a_model_error():
    def mend(s):
        assert s.change.error.kind == "context_overflow"
        return Patch(messages=["short"], stop=False)

    h = harness([ModelError("too long", kind="context_overflow"), "ok"], on("error", mend))
    assert texts(await h.send("long")) == [("user", "short"), ("assistant", "ok")]


async def test_a_mend_that_does_not_help_is_not_tried_for_ever():
    h = harness(lambda _: ModelError("refused"), on("error", Patch(stop=False)))
    assert ((await h.send("go")).status, len(h.model.requests)) == ("failed", 6)


async def test_a_retry_waits_as_long_as_it_is_told_and_holds_no_worker():
    h = harness([ModelError("slow down", retryable=True, retry_after=600), "ok"])
    assert ((await h.send("go")).status, h._engine.workers) == ("waiting", [])
    await h.send("and this")
    assert (await h.advance(599)).status == "waiting"
    assert (await h.advance(2)).result.text == "ok"


async def test_retries_run_out():
    h = harness(lambda _: ModelError("down", retryable=True))
    await h.send("go")
    assert ((await h.advance(3600)).status, len(h.model.requests)) == ("failed", 9)


async def test_complete_is_recorded_and_counted_even_if_the_hook_then_fails():
    class Verdict(msgspec.Struct):
        urgent: bool

    judge = Scripted(['Sure:\n```json\n{"urgent": true}\n```', "not JSON"], name="judge")

    async def classify(s):
        verdict = await complete(s.event.text, model=judge, system="Judge.", output=Verdict)
        return Patch(ext={"urgent": verdict.urgent, "all": (await agent_usage("day")).tokens})

    h = harness([], classify)
    first = await h.push(event())
    second = await h.push(event())

    assert first.ext["urgent"] is True
    assert judge.requests[0].system.startswith("Judge.\n\nGive your final answer as JSON")
    assert (second.status, [r["model"] for r in await records(h, "completion")]) == (
        "failed",
        ["judge"] * 2,
    )
    assert "OutputError" in second.reason
    assert second.usage.tokens > first.usage.tokens > 0


async def test_agent_usage_sums_instances_within_a_window():
    sums = {}

    async def look(s):
        if s.change.kind == "event":
            sums.update({w: (await agent_usage(w)).turns for w in ("hour", "day", "lifetime")})

    h = harness(None, look)
    await h.send("go")
    await h.advance(2 * 86400)
    await h.send("go")
    await h.push(event())
    assert sums == {"hour": 1, "day": 1, "lifetime": 2}
