"""Real daemons, killed and stopped."""

import json
import re
import signal
import subprocess
import sys

import pytest

from support import ROOT, samples, until
from support.daemons import SECRET, write_app
from support.providers import KEY, Say

WORKER = """
import asyncio, pathlib
from wakeloop import *
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver
from wakeloop_sources import Webhook

async def wait_for(name):
    while not pathlib.Path(name).exists():
        await asyncio.sleep(0.01)

async def work(name, context):
    with open("ledger", "a") as ledger:
        print(name, context.call_id, file=ledger)
    await wait_for("go")
    return f"{name} done"

@tool
async def pay(context: ToolContext):
    return await work("pay", context)

@tool(idempotent=True)
async def look(context: ToolContext):
    return await work("look", context)

def script(request):
    return [ToolCall("pay"), ToolCall("look")] if len(request.messages) == 1 else "finished"

async def linger(s):
    if s.change.kind == "tool_result" and s.key == "lingering":
        pathlib.Path("in-hook").touch()
        await wait_for("hook-may-return")

def remind(s):
    if s.key == "timed":
        return Patch(timers={"t": 1}) if s.change.kind == "ext" else Patch(ext={"fired": s.seq})

agent = Agent("agent", model=Scripted(script), tools=[pay, look], hooks=[deliver(), linger, remind])
app = App([agent], routes=[Route(Webhook(insecure=True), to=agent)])
"""


@pytest.fixture
def ledger(tmp_path):
    write_app(tmp_path, WORKER)
    (tmp_path / "ledger").touch()
    return lambda: sorted(line.split() for line in (tmp_path / "ledger").read_text().splitlines())


def results(state):
    return {m.tool_name: m.text for m in state.messages if m.role == "tool"}


async def test_after_kill_9_during_a_tool_the_run_finishes_and_nothing_is_lost_or_doubled(
    spawn, ledger, tmp_path
):
    async def post(daemon, n):
        return (await daemon.webhook("key=k", {"Idempotency-Key": str(n)}, data=f"<{n}>")).json[
            "status"
        ]

    daemon = await spawn(redis=None)
    await post(daemon, 0)
    await until(lambda: len(ledger()) == 2)
    assert [await post(daemon, n) for n in range(1, 20)] == ["stored"] * 19
    await daemon.kill()

    (tmp_path / "go").touch()
    daemon = await spawn(redis=None)
    assert await post(daemon, 19) == "duplicate"
    state = await daemon.rested("agent", "k")

    told = "".join(message.text for message in state.messages)
    assert re.findall(r"<(\d+)>", told) == [str(n) for n in range(20)]
    (_, first), (_, rerun), (name, _) = ledger()
    assert (first, name) == (rerun, "pay")
    assert (results(state)["look"], state.result.text) == ("look done", "finished")
    assert "outcome is unknown" in results(state)["pay"]


async def test_a_result_behind_a_slow_hook_survives_kill_9(spawn, ledger, tmp_path):
    (tmp_path / "go").touch()
    daemon = await spawn()
    await daemon.webhook("key=lingering", data="x")

    async def both_are_stored():
        return (await daemon.api("GET", "/v1/agents/agent/lingering")).json["pending"] == 2

    await until((tmp_path / "in-hook").exists)
    await until(both_are_stored)
    await daemon.kill()
    (tmp_path / "hook-may-return").touch()
    state = await (await spawn()).rested("agent", "lingering")
    assert (results(state), len(ledger())) == ({"pay": "pay done", "look": "look done"}, 2)


async def test_a_frozen_daemon_is_replaced_and_fenced_off(spawn, ledger, tmp_path):
    frozen = await spawn()
    await frozen.webhook("key=k", data="x")
    await until(lambda: len(ledger()) == 2)
    frozen.process.send_signal(signal.SIGSTOP)
    (tmp_path / "go").touch()
    other = await spawn()
    before = await other.rested("agent", "k")

    frozen.process.send_signal(signal.SIGCONT)
    assert await frozen.stop() == 0
    assert (await other.client.state("agent", "k")).messages == before.messages
    assert [name for name, _ in ledger()] == ["look", "look", "pay"]


async def test_sigterm_lets_tools_finish_still_stores_webhooks_and_starts_nothing(
    spawn, ledger, tmp_path
):
    daemon = await spawn()
    await daemon.webhook("key=k", data="x")
    await until(lambda: len(ledger()) == 2)
    daemon.process.terminate()

    async def draining():
        return (await daemon.http("GET", "/readyz")).status == 503

    await until(draining)
    assert (await daemon.webhook("key=late", data="x")).status == 200
    (tmp_path / "go").touch()
    await until(lambda: daemon.process.poll() is not None)
    assert (daemon.process.returncode, len(ledger()), "Traceback" in daemon.output) == (0, 2, False)

    successor = await spawn(lease=600)  # it need not wait for any lease
    assert results(await successor.rested("agent", "k")) == {"pay": "pay done", "look": "look done"}
    await successor.rested("agent", "late")


async def test_a_drain_is_bounded_even_by_a_tool_that_blocks_its_thread(spawn, tmp_path):
    write_app(
        tmp_path,
        """
        import pathlib, threading
        from wakeloop import *
        from wakeloop.testing import Scripted

        def stuck():
            pathlib.Path("started").touch()
            threading.Event().wait()

        app = App([Agent("agent", model=Scripted([ToolCall("stuck")]), tools=[stuck])])
        """,
    )
    daemon = await spawn(env={"WAKELOOP_MAX_DRAIN_SECONDS": "0.1"})
    await daemon.client.send("agent", "k", "go")
    await until((tmp_path / "started").exists)
    assert await daemon.stop() == 0
    assert "WAKELOOP_MAX_DRAIN_SECONDS" in daemon.output


async def test_a_timer_survives_kill_9(spawn, ledger):
    daemon = await spawn()
    await daemon.client.set_ext("agent", "timed", {"arm": True})
    await daemon.kill()
    state = await (await spawn()).state_when("agent", "timed", lambda s: "fired" in s.ext)
    assert (state.ext["fired"], state.timers) == (1, {})


def code_from(page, marker):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (block,) = [block for block in blocks if marker in block]
    return block


@pytest.fixture
async def triage(spawn, providers, tmp_path):
    """The README's app, with its model behind the real SDK."""
    write_app(tmp_path, code_from("README.md", "App("))
    env = {
        "GITHUB_WEBHOOK_SECRET": SECRET,
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": providers.url,
    }
    return await spawn(env=env)


@pytest.mark.parametrize("sample", samples("github/workflow_run.failure.json"))
async def test_a_real_failed_run_drives_the_readmes_app(
    triage, providers, sample, raw_redis, namespace
):
    payload = json.loads(sample.read_bytes())
    providers.script(
        Say(calls=[("owner_of", {"path": "ci/build.yml"})], thinking="hm"), "Ask them."
    )
    answer = await triage.github("workflow_run", sample.read_bytes())

    key = f"{payload['repository']['full_name']}@{payload['workflow_run']['head_branch']}"
    assert answer.json["events"][0]["instances"] == [{"agent": "triage", "key": key}]
    state = await triage.rested("triage", key)
    assert (state.result.text, state.messages[2].is_error, state.usage.usd > 0) == (
        "Ask them.",
        False,
        True,
    )
    assert payload["workflow_run"]["name"] in state.messages[0].text
    assert len(state.messages[0].text) < 700
    stored = str(await raw_redis.xrange(f"{namespace}:{{0}}:feed")) + triage.output
    assert (KEY in stored, SECRET in stored) == (False, False)


async def test_the_readmes_app_sleeps_while_the_pull_request_is_closed(triage, providers):
    repository = {"repository": {"full_name": "o/r"}}
    pull = {**repository, "pull_request": {"number": 1}}
    failure = {**repository, "action": "completed"}
    failure["workflow_run"] = {"conclusion": "failure", "pull_requests": [{"number": 1}]}

    await triage.github("pull_request", {**pull, "action": "closed"})
    await triage.github("workflow_run", failure)
    await triage.github("pull_request", {**pull, "action": "reopened"})
    assert (await triage.state_when("triage", "o/r#1", lambda s: s.seq == 3)).run_number == 0

    providers.script("Looking.")
    await triage.github("workflow_run", failure)
    assert (await triage.rested("triage", "o/r#1")).result.text == "Looking."


async def test_the_docs_consumer_prints_every_message(
    spawn, ledger, tmp_path, redis_url, namespace
):
    script = code_from("docs/redis.md", "import redis")
    assert len(script.splitlines()) <= 20
    (tmp_path / "go").touch()
    daemon = await spawn()
    with (tmp_path / "printed").open("w") as printed:
        consumer = subprocess.Popen(
            [sys.executable, "-c", script, redis_url, namespace], stdout=printed
        )
    try:
        await daemon.webhook("key=k", data="news")
        await daemon.rested("agent", "k")
        state = await daemon.client.send("agent", "k", "thanks", wait=30)
        await until(lambda: (tmp_path / "printed").read_text().count("\n") == len(state.messages))
    finally:
        consumer.kill()
        consumer.wait()
    for line, message in zip(
        (tmp_path / "printed").read_text().splitlines(), state.messages, strict=True
    ):
        assert line.startswith(f"agent 'k' {message.role}: {message.text!r}")
