"""A dry copy runs no tool and sends nothing, whatever happens to it."""

from contextlib import suppress

import pytest

from support import until
from support.agents import call, event
from support.archives import until_archived
from support.daemons import write_app
from support.release import release
from wakeloop import Agent, ApiError, App, Patch, Route, Send, Tool, ToolContext, shared
from wakeloop.testing import Scripted
from wakeloop_hooks import observe, permissions

__all__ = ["release"]

RELEASED_APP = """
from wakeloop import Agent, App
from wakeloop.testing import Scripted

app = App([Agent("shop", model=Scripted(["ok"]))])
"""


def shop(*hooks, **options):
    """Its model calls `refund` once for each amount in a message. `ledger` has what really ran."""
    ledger = []

    async def refund(amount: int, context: ToolContext):
        ledger.append(amount)
        context.patch(Patch(append={"refunded": [amount]}))
        return f"refund {len(ledger)}"

    def model(request):
        if request.messages[-1].role == "tool":
            return "done"
        return [call("refund", amount=each) for each in request.messages[-1].text.split()]

    options = {"name": "shop", "tools": [Tool(refund)], **options}
    return Agent(model=Scripted(model), hooks=hooks, **options), ledger


def results(state):
    return [message.text for message in state.messages if message.role == "tool"]


async def resumed_copy(client, agent="shop", key="k", to="copy", **options):
    await client.fork(agent, key, to, **{"dry": True, **options})
    await client.resume(agent, to)


async def waiting_call(daemon, agent, key):
    async def waits():
        state = (await daemon.api("GET", f"/v1/agents/{agent}/{key.replace('/', '%2F')}")).json
        return [each for each in state.get("waiting", ()) if "dry copy" in each["text"]]

    return (await until(waits))[0]["call"]


async def test_calls_are_answered_from_the_record_in_order_or_else_by_a_person(serve, wakeloop):
    agent, ledger = shop()
    daemon = await serve(App([agent]))
    client = daemon.client
    for text in ("5", "5", "7"):
        await client.send("shop", "k", text, wait=30)

    # After commit 2, the first refund is running.
    options = ["--at", 2, "--to", "copy", "--dry", "--url", daemon.url]
    done = await wakeloop("fork", "shop", "k", *options)
    assert "shop copy (dry) is paused" in done.stdout
    assert "Model calls are real" in done.stdout
    await client.resume("shop", "copy")
    await daemon.rested("shop", "copy")
    state = await client.send("shop", "copy", "7 5 5", wait=30)
    assert sorted(results(state)) == ["refund 1", "refund 2", "refund 2", "refund 3"]
    assert sorted(state.ext["refunded"]) == [5, 5, 7]
    assert (await daemon.records("shop", "copy", "replayed"))[0] == {
        "type": "replayed", "key": "k", "seq": 3,
    }  # fmt: skip

    assert "Invalid arguments" in results(await client.send("shop", "copy", "many", wait=30))[-1]
    await client.send("shop", "copy", "9")
    await client.answer("shop", "copy", await waiting_call(daemon, "shop", "copy"), "by hand")
    await daemon.rested("shop", "copy", run=4)

    await resumed_copy(client, key="copy", to="second", dry=False)
    state = await client.send("shop", "second", "9", wait=30)
    assert (state.dry, results(state)[-1]) == (True, "by hand")
    assert (await client.restart("shop", "second")).dry
    heads = {each["key"]: each["dry"] async for each in client.instances("shop")}
    assert heads == {"k": False, "copy": True, "second": True}
    assert ledger == [5, 5, 7]


async def test_an_approved_call_and_a_sub_agents_calls_do_not_run(serve):
    child, ledger = shop(permissions(ask="refund"))
    model = Scripted(
        lambda r: "ok" if r.messages[-1].role == "tool" else call("shop", task=r.messages[-1].text)
    )
    daemon = await serve(App([Agent("lead", model=model, agents=[child])]))
    client = daemon.client

    async def approved_child(key):
        (kid,) = (await daemon.state_when("lead", key, lambda s: s.children)).children.values()
        (held,) = (await daemon.state_when("shop", kid.key, lambda s: s.calls)).calls
        await client.approve("shop", kid.key, held)
        return kid.key

    await client.send("lead", "k", "5")
    original = await approved_child("k")
    await daemon.rested("lead", "k")

    # A copy of the sub-agent, made while its approved call ran, asks for approval again.
    await resumed_copy(client, "shop", original, "inner", at=3)
    (held,) = (await daemon.state_when("shop", "inner", lambda s: s.status == "waiting")).calls
    await client.approve("shop", "inner", held)
    assert results(await daemon.rested("shop", "inner")) == ["refund 1"]

    await resumed_copy(client, "lead", at=2)
    kid = await daemon.rested("shop", await approved_child("copy"))
    assert (kid.dry, results(kid)) == (True, ["refund 1"])
    await daemon.rested("lead", "copy")
    await client.send("lead", "copy", "6")
    await waiting_call(daemon, "shop", await approved_child("copy"))
    assert ledger == [5]


@pytest.mark.parametrize("by", ["hook", "retain"])
async def test_nothing_removes_it_unasked_and_so_frees_its_key_for_a_real_instance(
    serve, monkeypatch, by
):
    monkeypatch.setattr("wakeloop._engine.worker._REMOVAL_DELAY_MS", 0)

    def until_done(s):
        is_done = "done" in s.ext
        return Patch(remove=is_done and by == "hook", timers={"open": None if is_done else 999})

    agent, _ = shop(until_done, retain=0.2 if by == "retain" else None)
    client = (await serve(App([agent]))).client
    await client.send("shop", "k", "5", wait=30)
    await resumed_copy(client)
    await client.set_ext("shop", "copy", {"done": True})

    async def only_the_copy_is_left():
        return [each["key"] async for each in client.instances("shop")] == ["copy"]

    for _ in range(2):  # so that a whole sweep has passed the copy
        with suppress(ApiError):  # it may be gone before the reply
            await client.set_ext("shop", "k", {"done": True})
        await until(only_the_copy_is_left)
    assert (await client.set_ext("shop", "copy", {"again": True})).dry


class News:
    name = "news"

    async def receive(self, request):
        return [event("news")]


async def test_it_sends_writes_and_takes_nothing(serve):
    async def act(s):
        if s.change.kind != "message":
            return None
        await shared("notes").put(s.key, "written")
        await shared("notes").delete("kept" if s.key == "copy" else "none")
        sends = [
            Send(event(), agent="audit"),
            Send(event(data={"amount": 1}), tool="refund"),
            Send(event(), url="http://127.0.0.1:1/"),
        ]
        return Patch(aliases="order-1", emit=sends if s.key == "copy" else None)

    async def keep(s):
        if s.key == "k":
            await shared("notes").put("kept", 1)
        return Patch(ext={"notes": [each.key for each in await shared("notes").entries()]})

    observed = []
    agent, ledger = shop(act, keep, observe(on_tool_call=observed.append))
    audit = Agent("audit", model=Scripted([]))
    daemon = await serve(App([agent, audit], routes=[Route(News(), to=agent, broadcast=True)]))
    client = daemon.client
    await client.send("shop", "k", "5", wait=30)

    await resumed_copy(client)
    await client.send("shop", "copy", "5", wait=30)
    await client.send_event("shop", "copy", event(aliases=["order-1"]))
    await daemon.http("POST", "/webhooks/news")
    await daemon.state_when("shop", "k", lambda s: s.inbox)
    state = await client.set_ext("shop", "copy", {"last": True})

    assert [each.type for each in state.inbox] == ["ping"]
    assert sorted(state.ext["notes"]) == ["k", "kept"]
    assert len(await daemon.records("shop", "copy", "withheld")) == 3
    assert [each async for each in client.instances("audit")] == []
    assert await daemon.engine.store.owner("shop", ["order-1"]) == "k"
    assert (ledger, len(observed)) == ([5], 1)


async def test_it_stays_dry_through_a_capped_log_the_archive_an_export_and_a_rename(
    serve, wakeloop, redis_url, raw_redis, namespace, tmp_path
):
    agent, ledger = shop(max_log=5)
    daemon = await serve(App([agent]), archive=str(tmp_path / "archive"), archive_after=0.1)
    await daemon.client.send("shop", "k", "5", wait=30)
    await resumed_copy(daemon.client)
    for _ in range(5):
        await daemon.client.send("shop", "copy", "5", wait=30)
    assert await daemon.records("shop", "copy", "dry") == []  # it has been trimmed
    await until_archived(raw_redis, namespace, "copy", "shop")

    moved = f"{namespace}-moved"
    await wakeloop("export", "all.jsonl", "--redis", redis_url, "--namespace", namespace)
    await wakeloop("import", "all.jsonl", "--redis", redis_url, "--namespace", moved)
    renamed, later_ledger = shop(name="store", formerly="shop")
    daemon = await serve(App([renamed]), namespace=moved)
    client = daemon.client
    assert results(await client.send("store", "copy", "5", wait=30))[-1] == "refund 1"
    await client.send_event("store", "copy", event(aliases=["order-1"]))
    assert await daemon.engine.store.owner("shop", ["order-1"]) is None

    await client.delete("store", "k")
    await client.send("store", "k", "5", wait=30)  # a stranger, whose log is not the record
    await client.send("store", "copy", "5")
    await waiting_call(daemon, "store", "copy")
    assert (ledger, later_ledger) == ([5], [5])


async def test_there_is_no_dry_copy_while_the_release_could_run_it(spawn, serve, release, tmp_path):
    write_app(tmp_path, RELEASED_APP)
    old = await spawn(env=release.env)
    await old.client.send("shop", "k", "hi", wait=30)
    new = await serve(App([shop()[0]]))
    for daemon, why in ((old, "unknown field `dry`"), (new, "earlier release")):
        with pytest.raises(ApiError, match=why):
            await daemon.client.fork("shop", "k", "copy", dry=True)
    assert [each["key"] async for each in new.client.instances("shop")] == ["k"]
