import json

import anyio
import pytest
from aiohttp import web

from support import texts, until
from support.agents import Slow, call, event, on
from support.daemons import TOKEN
from wakeloop import Agent, ApiError, App, Client, Patch, Send, SetupError, env
from wakeloop._server.routes import ENDPOINTS
from wakeloop.testing import Scripted


def app(script=None, *hooks, **options):
    model = Scripted(script or (lambda request: f"re: {request.messages[-1].text}"))
    return App([Agent("agent", hooks=hooks, **options)], model=model)


async def test_every_v1_route_needs_the_token(serve):
    daemon = await serve(app())
    for each in ENDPOINTS:
        path = each.path.format(agent="agent", key="k", source="s", id="i", seq=1, table="t")
        for headers in ({}, {"Authorization": "Bearer é"}):
            answer = await daemon.http(each.method, path, headers)
            assert (answer.status == 401) == path.startswith(("/v1", "/mcp")), path


@pytest.mark.parametrize("key", ["octo/app#12", "..", "a b?c%2F", "{x}\n", "é😀", "k/log"])
async def test_any_text_is_a_key(serve, key):
    client = (await serve(app())).client
    assert (await client.send("agent", key, "hi", wait=30)).key == key
    assert [head["key"] async for head in client.instances("agent")] == [key]


async def test_the_state_now_and_earlier_and_its_log(serve):
    daemon = await serve(app())
    await daemon.client.send("agent", "k", "hi", wait=30)
    state = (await daemon.api("GET", "/v1/agents/agent/k")).json
    assert (state["status"], state["last"]["text"], state["inbox"]) == ("idle", "re: hi", [])
    assert state["messages"][0]["is_error"] is False
    assert (await daemon.client.state("agent", "k", at=1)).status == "running"

    page = (await daemon.api("GET", "/v1/agents/agent/k/log?limit=1")).json
    assert (page["commits"][0]["records"][0]["message"]["content"], page["next"]) == ("hi", 1)
    assert [commit["seq"] async for commit in daemon.client.log("agent", "k", after=1)] == [2]


async def test_instances_are_paged_and_filtered(serve):
    daemon = await serve(app())
    for key in "abcde":
        await daemon.client.send("agent", key, "hi", wait=30)
    await daemon.client.pause("agent", "b", reason="why not")

    first = (await daemon.api("GET", "/v1/agents/agent?limit=3")).json
    second = (await daemon.api("GET", f"/v1/agents/agent?limit=3&cursor={first['next']}")).json
    assert sorted(h["key"] for h in first["instances"] + second["instances"]) == list("abcde")
    assert second["next"] is None
    assert [h["reason"] async for h in daemon.client.instances("agent", status="paused")] == [
        "why not"
    ]
    assert (await daemon.client.agents())[0]["instances"]["idle"] == 4


async def test_wait_returns_the_run_that_took_the_message_and_a_repeat_is_not_applied(serve):
    client = (await serve(app())).client
    await client.send("agent", "k", "one", wait=30, idempotency_key="1")
    await client.send("agent", "k", "two", wait=30)
    assert (
        await client.send("agent", "k", "one", wait=30, idempotency_key="1")
    ).result.text == "re: one"
    assert len((await client.state("agent", "k")).messages) == 4


async def test_wait_gives_202_when_time_is_up(serve):
    daemon = await serve(app(Slow()))
    answer = await daemon.api(
        "POST", "/v1/agents/agent/k/messages?wait=0.05", json={"content": "x"}
    )
    assert (answer.status, answer.json["outcome"]) == (202, None)


async def test_the_controls(serve):
    slow = Slow()
    fail = on("event", lambda s: 1 / 0)
    client = (await serve(app([call("slow"), "fresh"], fail, tools=[slow.tool]))).client
    await client.send("agent", "k", "go")
    await until(lambda: slow.started)

    assert (await client.interrupt("agent", "k", reason="enough")).reason == "enough"
    assert (await client.pause("agent", "k")).status == "paused"
    assert await client.send_event("agent", "k", event(id="1"))
    assert not await client.send_event("agent", "k", event(id="1"))
    await client.resume("agent", "k")
    assert (await client.send("agent", "k", "waits", wait=30)).status == "failed"
    await client.restart("agent", "k", "anew")
    await client.resume("agent", "k", skip=True)

    async def restarted():
        return texts(await client.state("agent", "k"))[-1] == ("assistant", "fresh")

    await until(restarted)
    await client.delete("agent", "k")
    with pytest.raises(ApiError, match="no instance") as raised:
        await client.state("agent", "k")
    assert raised.value.status == 404


I = "/v1/agents/agent/k"  # noqa: E741


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "detail"),
    [
        ("GET", "/v1/agents/agnet", None, 404, "Did you mean 'agent'?"),
        ("GET", "/v1/agents/agent?status=done", None, 400, "status"),
        ("GET", "/v1/agents/agent?status=null", None, 400, "Leave it out"),
        ("GET", "/v1/agents/agent?cursor=zzz", None, 400, "not a cursor"),
        ("GET", "/v1/feed?after=x", None, 400, "not a position"),
        ("GET", "/v1/agents/agent/a/b/c", None, 404, "percent-encoded"),
        ("GET", f"{I}/log", None, 404, "no instance"),
        ("POST", f"{I}/pause", None, 404, "no instance"),
        ("DELETE", I, None, 404, "no instance"),
        ("GET", f"{I}/messages", None, 405, "POST"),
        ("POST", f"{I}/messages", {"text": "hi"}, 400, "It takes: content"),
        ("POST", f"{I}/messages", {"content": " "}, 400, "cannot be empty"),
        ("POST", f"{I}/messages", {"content": [{"type": "video"}]}, 400, "content part"),
        ("POST", f"{I}/messages?wait=soon", {"content": "hi"}, 400, "wait"),
        ("POST", f"{I}{'k' * 512}/messages", {"content": "hi"}, 400, "MAX_KEY_BYTES"),
        ("POST", f"{I}/events", {"type": 1}, 400, "$.type"),
        ("POST", f"{I}/events", {"data": "x" * 2000, "into": "big"}, 413, "MAX_EXT_BYTES"),
        ("PATCH", f"{I}/ext", [1], 400, "object"),
        ("PATCH", f"{I}/ext", {"inbox": 5}, 400, "reserved"),
        ("PATCH", f"{I}/ext", {"big": "x" * 2000}, 413, "MAX_EXT_BYTES"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_wrong_request_gets_a_problem_and_makes_nothing(
    serve, monkeypatch, method, path, body, status, detail
):
    monkeypatch.setenv("WAKELOOP_MAX_EXT_BYTES", "1000")
    daemon = await serve(app())
    answer = await daemon.api(method, path, json=body)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/problem+json")
    assert detail in answer.json["detail"]
    assert (await daemon.api("GET", I)).status == 404


async def test_the_openapi_document_has_every_route_and_no_dangling_reference(serve):
    answer = await (await serve(app())).http("GET", "/openapi.json")
    document = answer.json
    assert {(m.upper(), p) for p in document["paths"] for m in document["paths"][p]} == {
        e[:2] for e in ENDPOINTS
    }
    named = {
        part.partition('"')[0] for part in answer.body.decode().split("#/components/schemas/")[1:]
    }
    assert named == document["components"]["schemas"].keys()


async def test_the_feed_streams_tokens_filters_and_resumes(serve):
    daemon = await serve(app(), shards=3)
    client = daemon.client
    async with client.feed(agent="agent", key="a", tokens=True) as feed:
        for key in "bacd":
            await client.send("agent", key, "hi", wait=30)
        items = [await anext(feed) for _ in range(3)]
    commits = [item for item in items if item["kind"] == "commit"]
    assert [(c["key"], c["seq"]) for c in commits] == [("a", 1), ("a", 2)]
    assert [item["text"] for item in items if item["kind"] == "token"] == ["re: hi"]

    async with client.feed(after="0") as feed:
        everything = [await anext(feed) for _ in range(8)]
    async with client.feed(after=everything[2]["id"]) as feed:
        assert [await anext(feed) for _ in range(5)] == everything[3:]


async def test_the_feed_says_when_commits_were_trimmed_unread(serve, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_FEED_BYTES", "2000")
    client = (await serve(app())).client
    for _ in range(5):
        await client.send("agent", "k", "x" * 500, wait=30)
    async with client.feed(after="1-0") as feed:
        assert [(await anext(feed))["kind"] for _ in range(2)] == ["gap", "commit"]


async def test_a_reader_that_falls_behind_is_dropped_and_resumes_without_loss(
    serve, monkeypatch, caplog
):
    monkeypatch.setenv("WAKELOOP_MAX_FEED_READER_BYTES", "100000")
    client = (await serve(app())).client
    async with client.feed() as feed:
        sent = 0
        while "WAKELOOP_MAX_FEED_READER_BYTES" not in caplog.text and sent < 100:
            await client.send_event("agent", "k", event(data="x" * 400_000), into="latest")
            sent += 1
        assert sent < 100
        assert [(await anext(feed))["seq"] for _ in range(sent)] == list(range(1, sent + 1))


async def test_a_client_says_what_to_do_when_there_is_no_daemon():
    with pytest.raises(ApiError, match="wakeloop serve"):
        await Client("127.0.0.1:1").agents()


async def test_a_busy_instance_yields_to_those_that_wait(serve, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_ACTIVE_INSTANCES", "1")
    forever = lambda request: "ok" if request.messages[0].text == "quick" else call("unknown")  # noqa: E731
    daemon = await serve(app(forever, max_turns=10**6))
    await daemon.client.send("agent", "hog", "go")
    await daemon.state_when("agent", "hog", lambda s: s.turn > 1)
    assert (await daemon.client.send("agent", "other", "quick", wait=30)).result.text == "ok"
    assert (await daemon.client.state("agent", "hog")).status == "running"


async def test_emit_to_a_url_retries_in_order_keeps_the_secret_and_gives_up(
    serve, monkeypatch, raw_redis, namespace
):
    received, statuses = [], [500, 200, 200, 500, 500]

    async def receive(request):
        received.append((request.match_info["secret"], (await request.json())["type"]))
        return web.Response(status=statuses.pop(0), headers={"Retry-After": "0.01"})

    receiver = web.Application()
    receiver.router.add_post("/{secret}", receive)
    await (runner := web.AppRunner(receiver)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("CHAT_WEBHOOK", f"http://127.0.0.1:{runner.addresses[0][1]}/very-private")
    monkeypatch.setenv("WAKELOOP_MAX_SEND_ATTEMPTS", "2")

    sends = [Send(event(name), url=env("CHAT_WEBHOOK")) for name in "abc"]
    daemon = await serve(app(None, on("message", Patch(emit=sends))))
    await daemon.client.send("agent", "k", "go")
    (dead,) = await until(lambda: daemon.records("agent", "k", "dead_letter"))
    await runner.cleanup()

    assert received == [("very-private", name) for name in "aabcc"]
    assert (dead["send"]["event"]["type"], dead["send"]["url"]) == ("c", "${CHAT_WEBHOOK}")
    assert "very-private" not in str(await raw_redis.xrange(f"{namespace}:{{0}}:feed"))


async def test_an_instance_follows_a_new_definition_and_its_past_does_not(serve):
    old = await serve(app(system="old"))
    await old.client.send("agent", "k", "hi", wait=30)
    await old.daemon.drain()
    new = await serve(app(system="new"))
    assert (await new.client.send("agent", "k", "hi", wait=30)).system == "new"
    assert (await new.client.state("agent", "k", at=2)).system == "old"


@pytest.mark.parametrize("name", ["agent", "key"])
async def test_a_feed_that_no_commit_could_match_is_refused(serve, name):
    client = (await serve(app())).client
    with pytest.raises(ApiError, match=name):
        async with client.feed(**{name: ""}):
            pass


async def test_an_input_for_a_paused_instance_is_answered_without_waiting(serve, monkeypatch):
    daemon = await serve(app())
    await daemon.client.send("agent", "k", "hi", wait=30)
    await daemon.client.pause("agent", "k")
    monkeypatch.setattr("wakeloop._server.state_replies._SETTLE_SECONDS", 3600)
    with anyio.fail_after(10):
        patched = await daemon.api("PATCH", f"{I}/ext", json={"a": 1})
        started = await daemon.api("PUT", I, json={"system": "new"})
    assert (patched.status, started.status, started.json["pending"]) == (202, 202, 2)


async def test_every_control_of_a_client_says_who_and_why(serve):
    daemon = await serve(app())
    client, said = daemon.client, {"reason": "a drill", "by": "ops"}
    await client.send("agent", "k", "hi", wait=30)
    for control in (client.pause, client.resume, client.restart):
        await control("agent", "k", **said)
    logged = await daemon.records("agent", "k", "control")
    assert [{name: each[name] for name in said} for each in logged] == [said] * 3


@pytest.mark.parametrize(
    ("token", "search", "blamed"), [("two\nlines", "", "token"), (TOKEN, "\udc80", "Unicode")]
)
async def test_a_client_does_not_blame_the_daemon_for_what_it_cannot_send(
    serve, token, search, blamed
):
    client = Client((await serve(app())).url, token=token)
    with pytest.raises(SetupError, match=blamed):
        await anext(client.instances("agent", search=search))


async def test_ls_lists_the_newest_of_all_agents_and_refuses_a_negative_limit(serve, wakeloop):
    daemon = await serve(App([Agent("a"), Agent("b")], model=Scripted(lambda _: "ok")))
    for agent, key in ("a1", "a2", "b3"):
        await daemon.client.send(agent, key, "hi", wait=30)
    ls = ("ls", "--url", daemon.url, "--status", "idle", "--json", "--limit")
    assert [head["key"] for head in json.loads((await wakeloop(*ls, 2)).stdout)] == ["3", "2"]
    assert "--limit" in (await wakeloop(*ls, -1)).stderr
