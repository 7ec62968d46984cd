"""What the library's hooks and the engine tell the model, a `chat` token sees on no route."""

import json
from urllib.parse import quote

from support import until
from support.agents import add, call, event, on
from wakeloop import Agent, App, Client, Hold, Patch, before, tool
from wakeloop.testing import Scripted
from wakeloop_hooks import compact, deliver, reminders


@tool
def crash():
    raise OSError("cannot connect to PRIVATE")


@tool
def confirm():
    return "confirmed"


def hold(s):
    reasons = {"add": "a PRIVATE score is high", "confirm": "Are you sure?"}
    return Patch(calls={c.id: Hold(reasons[c.name]) for c in s.calls if c.name in reasons})


def fail(s):
    raise ValueError("PRIVATE failure")


def answer(request):
    calls = {
        "crash": call("crash"),
        "delegate": call("helper", task="go"),
        "hold": [call(a=1, b=2), call("confirm")],
    }
    return calls.get(request.messages[-1].text, "ok")


def make_app():
    due = {"reminder.r1": {"note": "PRIVATE note", "due_ms": 1}}
    remind = on("message", lambda s: Patch(ext=due) if s.last.text == "remind" else None, "remind")
    hooks = [
        *(before("tool", hold), remind, reminders(), deliver(requests=True)),
        compact(max_tokens=3000, summarize=lambda old: "PRIVATE summary"),
    ]
    helper = Agent("helper", system="PRIVATE", hooks=[on("message", fail)])
    tools = [add, crash, confirm]
    desk = Agent("desk", tools=tools, hooks=hooks, agents=[helper], chat_approves=[confirm])
    return App([desk], model=Scripted(answer))


async def all_that_is_shown(daemon, token, agent, key):
    headers, path = {"Authorization": f"Bearer {token}"}, f"/v1/agents/{agent}/{quote(key, '')}"
    run = {"threadId": key, "runId": "1", "messages": []}
    read = {"name": "read_instance", "arguments": {"agent": agent, "key": key, "messages": 50}}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": read}
    replies = [
        await daemon.http("GET", f"/v1/agents/{agent}", headers),
        await daemon.http("GET", path, headers),
        await daemon.http("POST", f"/v1/ag-ui/{agent}", headers, json=run),
        await daemon.http("POST", "/mcp", headers, json=rpc),
    ]
    assert [reply.status for reply in replies] == [200] * 4
    return [reply.body.decode() for reply in replies]


async def test_events_reminders_summaries_errors_and_reasons_are_not_shown(serve):
    daemon = await serve(make_app())
    async with daemon.client as operator:
        token = await operator.mint_token("desk", role="chat", prefix="acme:")
        for text in ("crash", "delegate", "remind"):
            await operator.send("desk", f"acme:{text}", text, wait=30)
        for key, is_request in ("acme:event", False), ("acme:request", True):
            await operator.send_event("desk", key, event(text="PRIVATE event", trusted=is_request))
        for _ in range(8):
            await operator.send("desk", "acme:long", "word " * 400, wait=30)
        for key in ("acme:denied", "acme:cancelled", "acme:hold"):
            await operator.send("desk", key, "hold")
            await daemon.state_when("desk", key, lambda s: s.status == "waiting")
        for held in (await operator.state("desk", "acme:denied")).calls:
            await operator.deny("desk", "acme:denied", held, reason="PRIVATE doubt")
        await operator.cancel_tools("desk", "acme:cancelled", reason="PRIVATE doubt")

        async def all_at_rest():
            heads = [h for a in ("desk", "helper") async for h in operator.instances(a)]
            return all(h["seq"] and h["status"] != "running" for h in heads) and heads

        for head in await until(all_at_rest):
            address = head["agent"], head["key"]
            await daemon.state_when(*address, lambda s: "PRIVATE" in repr(s))
            for body in await all_that_is_shown(daemon, token, *address):
                assert "PRIVATE" not in body, address

    async with Client(daemon.url, token=token) as chat, chat.feed(after="0") as feed:
        await chat.send("desk", "acme:last", "hi")
        while (commit := await anext(feed))["key"] != "acme:last":
            assert "PRIVATE" not in json.dumps(commit)

        held = (await chat.state("desk", "acme:hold")).calls
        assert [each.reason for each in held] == [None, "Are you sure?"]
        endings = {
            "crash": "The call failed.",
            "denied": "Denied.",
            "cancelled": "Cancelled before it ran.",
        }
        for key, text in endings.items():
            result = (await chat.state("desk", f"acme:{key}")).messages[2]
            assert (result.text, result.is_error) == (text, True)
