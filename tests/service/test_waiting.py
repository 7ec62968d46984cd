"""What waits for days, and across restarts: approvals, deferred tools and sub-agents."""

import asyncio
import json

import pytest
from aiohttp import web

from support import until
from support.daemons import write_app
from wakeloop import ApiError, Client, Request
from wakeloop_sources import Webhook

APP = """
from wakeloop import *
from wakeloop.testing import Scripted

@tool
async def refund(amount: int):
    with open("ledger", "a") as ledger:
        print(amount, file=ledger)
    return f"refunded {amount}"

@tool
async def later(timeout: float | None = None):
    return Deferred(timeout=timeout)

def script(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"got: {last.text}"
    told = f"{request.system} {[t.name for t in request.tools]} {request.messages[0].text}"
    return {
        "refund": ToolCall("refund", args={"amount": 100}),
        "later": ToolCall("later"),
        "soon": ToolCall("later", args={"timeout": 1}),
        "delegate": ToolCall("worker", args={"task": "ask"}),
        "finish": ToolCall("agent_finish", args={"result": "the result"}),
        "fail": ValueError("on purpose"),
    }.get(last.text, told)

def hold(s):
    return Patch(calls={c.id: Hold("money") for c in s.calls if c.name == "refund"})

worker = Agent("worker", task=True)
agent = Agent("agent", tools=[refund, later], agents=[worker], hooks=[before("tool", hold)])
app = App([agent], model=Scripted(script))
"""


@pytest.fixture(autouse=True)
def _app(tmp_path):
    write_app(tmp_path, APP)


async def waiting(daemon, key, text):
    await daemon.client.send("agent", key, text)
    return await daemon.state_when("agent", key, lambda s: s.status == "waiting")


async def status_of(awaitable):
    try:
        await awaitable
    except ApiError as error:
        return error.status
    return 200


async def test_an_approval_outlasts_a_kill_blocks_nobody_and_the_first_answer_wins(spawn, tmp_path):
    daemon = await spawn()
    (held,) = (await waiting(daemon, "k", "refund")).calls
    assert (await daemon.client.send("agent", "other", "hi", wait=30)).outcome == "answered"
    await daemon.kill()

    daemon = await spawn()
    client = daemon.client
    answers = [
        client.approve("agent", "k", held, args={"amount": 20}, by="finance") for _ in range(5)
    ]
    assert sorted(await asyncio.gather(*map(status_of, answers))) == [200, 409, 409, 409, 409]
    assert (await daemon.rested("agent", "k")).result.text.endswith("refunded 20")
    assert (tmp_path / "ledger").read_text() == "20\n"
    assert [record["by"] for record in await daemon.records("agent", "k", "control")] == ["finance"]
    assert [await status_of(client.deny("agent", "k", id)) for id in (held.id, "unknown")] == [
        409,
        404,
    ]


async def test_the_review_token_can_only_read_and_approve(spawn):
    daemon = await spawn(env={"WAKELOOP_REVIEW_TOKEN": "review"})
    (held,) = (await waiting(daemon, "k", "refund")).calls
    (deferred,) = (await waiting(daemon, "d", "later")).running
    reviewer = Client(daemon.url, token="review")
    attempts = [
        reviewer.state("agent", "k"),
        reviewer.send("agent", "k", "hi"),
        reviewer.delete("agent", "k"),
        reviewer.start("agent", "k", system="mine"),
        reviewer.answer("agent", "d", deferred, "forged"),
        reviewer.deny("agent", "k", held, reason="too much"),
    ]
    assert [await status_of(each) for each in attempts] == [200, 403, 403, 403, 403, 200]
    assert (await daemon.rested("agent", "k")).result.text == "got: Denied: too much"


async def test_a_deferred_call_and_its_timeout_outlast_a_kill(spawn, wakeloop):
    daemon = await spawn()
    (deferred,) = (await waiting(daemon, "k", "later")).running
    await daemon.client.send("agent", "t", "soon")
    await until(lambda: daemon.records("agent", "t", "deferred"))
    await daemon.kill()

    daemon = await spawn()
    assert await status_of(daemon.client.approve("agent", "k", deferred)) == 409
    await wakeloop("answer", "agent", "k", deferred.id, "at last", "--url", daemon.url)
    assert (await daemon.rested("agent", "k")).result.text == "got: at last"
    assert "No result came in time" in (await daemon.rested("agent", "t")).result.text


async def child_of(daemon, key):
    (child,) = (await waiting(daemon, key, "delegate")).children.values()
    assert (await daemon.rested(child.agent, child.key)).parent.key == key
    return child.agent, child.key


async def test_a_parent_waits_through_its_childs_question_and_a_kill(spawn):
    daemon = await spawn("--shards", 4)
    child = await child_of(daemon, "é" * 256)
    await daemon.kill()

    daemon = await spawn()
    assert (await daemon.client.state("agent", "é" * 256)).status == "waiting"
    await daemon.client.send(*child, "finish")
    assert (await daemon.rested("agent", "é" * 256)).result.text == "got: the result"
    assert len([each async for each in daemon.client.instances("worker")]) == 1


async def test_deleting_a_child_answers_its_parent_and_cancel_tools_returns_to_the_model(
    spawn, wakeloop
):
    daemon = await spawn()
    await daemon.client.delete(*await child_of(daemon, "a"))
    assert (await daemon.rested("agent", "a")).result.text == "got: The sub-agent was deleted."

    await child_of(daemon, "b")
    await wakeloop("cancel-tools", "agent", "b", "--url", daemon.url)
    assert "got: Cancelled" in (await daemon.rested("agent", "b")).result.text


async def test_an_instance_can_have_options_of_its_own(spawn, wakeloop):
    daemon = await spawn()
    options = ["--system", "Mine.", "--tools", "later", "--context", "plan: pro", "--task"]
    assert (await wakeloop("start", "agent", "k", *options, "--url", daemon.url)).returncode == 0
    await daemon.kill()
    daemon = await spawn()
    state = await daemon.client.send("agent", "k", "hi", wait=30)
    assert state.result.text == "Mine. ['later', 'agent_finish'] plan: pro"
    wrong = [{"tools": ["latr"]}, {"model": "nonsense"}, {"notify": "ftp://x"}]
    assert [await status_of(daemon.client.start("agent", "k", **each)) for each in wrong] == [
        400
    ] * 3


async def test_notify_gets_signed_calls_with_retries(spawn, wakeloop, tmp_path):
    received, refuse = [], [True]

    async def receive(request):
        if refuse and refuse.pop():
            return web.Response(status=503, headers={"Retry-After": "0.01"})
        verifier = Webhook((tmp_path / ".wakeloop" / "notify-secret").read_text().strip())
        body = await request.read()
        await verifier.receive(Request(body, headers=request.headers))
        received.append(json.loads(body))
        return web.Response()

    receiver = web.Application()
    receiver.router.add_post("/", receive)
    await (runner := web.AppRunner(receiver)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    daemon = await spawn()
    await daemon.client.start("agent", "k", notify=f"http://127.0.0.1:{runner.addresses[0][1]}/")
    await waiting(daemon, "k", "refund")
    assert (await wakeloop("approve", "agent", "k", "--url", daemon.url)).returncode == 0
    await daemon.rested("agent", "k")
    await daemon.client.send("agent", "k", "fail")
    await until(lambda: len(received) == 3)
    await runner.cleanup()

    held, ended, failed = received
    assert [each["type"] for each in received] == ["call.held", "run.ended", "instance.failed"]
    assert held["data"]["call"]["args"] == {"amount": 100}
    assert (ended["data"]["result"]["text"], ended["key"]) == ("got: refunded 100", "k")
    assert "on purpose" in failed["data"]["reason"]
