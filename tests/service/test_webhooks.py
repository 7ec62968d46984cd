"""From the socket to the instance: what a sender is told, and where its event goes."""

import asyncio
import gzip
import json

import aiohttp
import pytest

from support import until
from support.agents import event, on
from support.daemons import SECRET
from wakeloop import Agent, App, Event, Patch, Rejected, Reply, Route, SetupError
from wakeloop.testing import Scripted
from wakeloop_hooks import budget, deliver
from wakeloop_sources import GitHub, Webhook

JSON = {"Content-Type": "application/json"}


def agent(name="agent", *hooks):
    return Agent(name, model=Scripted(lambda _: "ok"), hooks=hooks)


def app(*routes, hooks=(), source=None):
    source, to = source or Webhook(SECRET), agent("agent", *hooks)
    return App([to], routes=[Route(source, to=to, **options) for options in routes or [{}]])


class Custom:
    """A source whose body is the fields of an event."""

    name = "custom"

    async def receive(self, request):
        match request.json():
            case {"challenge": challenge}:
                return Reply(challenge)
            case {"refuse": cause}:
                raise Rejected(403, cause)
            case fields:
                return [Event(**each) for each in fields]


async def post(daemon, *events):
    answer = await daemon.http("POST", "/webhooks/custom", json=list(events))
    assert answer.status == 200, answer.body
    return [[target["key"] for target in each["instances"]] for each in answer.json["events"]]


async def test_the_reply_says_whether_an_event_was_stored_a_duplicate_or_ignored(serve):
    daemon = await serve(app({"types": ["deploy.*"]}, hooks=[deliver()]))
    answers = [
        await daemon.webhook(f"key=k&type={type}", {"Idempotency-Key": "1"}, data="hello")
        for type in ("deploy.failed", "deploy.failed", "other")
    ]
    assert [(a.status, a.json["status"]) for a in answers] == [
        (200, "stored"),
        (200, "duplicate"),
        (200, "ignored"),
    ]
    state = await daemon.rested("agent", "k")
    assert (state.run_number, "hello" in state.messages[0].text) == (1, True)


async def test_events_sent_at_once_to_two_daemons_are_each_applied_once(serve):
    the_app = app(hooks=[deliver()])
    daemons = [await serve(the_app, shards=4), await serve(the_app)]
    await asyncio.gather(
        *(
            daemon.webhook(f"key=k{n % 5}", {"Idempotency-Key": str(n)}, data=f"<{n}>")
            for n in range(100)
            for daemon in daemons
        )
    )
    for k in range(5):
        state = await daemons[0].state_when(
            "agent",
            f"k{k}",
            lambda s: s.outcome and sum(m.text.count("<event") for m in s.messages) >= 20,
        )
        told = "".join(message.text for message in state.messages)
        assert [told.count(f"<{n}>") for n in range(k, 100, 5)] == [1] * 20


async def test_routes_pick_keys_and_places_in_ext(serve):
    routes = (
        {"key": lambda e: e.data["keys"]},
        {"key": "a", "into": "latest"},
        {"key": "never", "when": lambda e: False},
    )
    daemon = await serve(app(*routes, source=Custom()))
    assert await post(
        daemon, {"data": {"keys": ["a", 7]}}, {"type": "last", "data": {"keys": None}}
    ) == [["a", "7"], ["a"]]
    state = await daemon.state_when("agent", "a", lambda s: s.seq == 2)
    assert (len(state.inbox), state.ext["latest"]["type"], state.event.source) == (
        1,
        "last",
        "custom",
    )
    assert state.event.time is not None


async def test_a_sender_that_asks_before_it_uploads_is_told_to_go_on(serve):
    daemon = await serve(app(source=Custom()))
    async with (
        asyncio.timeout(30),
        aiohttp.ClientSession() as http,
        http.post(f"{daemon.url}/webhooks/custom", json=[{"key": "k"}], expect100=True) as answer,
    ):
        assert (await answer.json())["status"] == "stored"
    metrics = (await daemon.http("GET", "/metrics")).body.decode()
    assert 'wakeloop_deliveries_total{source="custom",status="200"} 1.0' in metrics


async def test_aliases_lead_later_events_to_the_same_instance(serve):
    daemon = await serve(app(source=Custom(), hooks=[on("event", Patch(aliases="thread"))]))
    assert await post(daemon, {"key": "first", "aliases": ["id1"]}) == [["first"]]
    await daemon.state_when("agent", "first", lambda s: "thread" in s.aliases)
    later = [{"key": "other", "aliases": ["id2", "id1"]}, {"key": "id2"}, {"key": "thread"}, {}]
    assert await post(daemon, *later) == [["first"], ["first"], ["first"], ["default"]]


async def test_a_pinned_event_takes_over_its_aliases_even_if_no_route_wants_it(serve):
    daemon = await serve(app({"types": "ci"}, source=Custom()))
    run = {"type": "ci", "key": "branch", "aliases": ["commit"]}
    opened = {"type": "opened", "key": "pull", "aliases": ["commit"], "pinned": True}
    assert await post(daemon, run, opened, run) == [["branch"], [], ["pull"]]


async def test_an_agents_own_reply_does_not_come_back_to_it(serve):
    daemon = await serve(app(source=Custom()))
    assert await post(daemon, {"echo_of": "agent"}, {"echo_of": "another"}) == [[], ["default"]]


async def test_a_source_can_answer_a_handshake_refuse_or_be_broken(serve, caplog):
    daemon = await serve(app(source=Custom()))
    bodies = [{"challenge": "abc"}, {"refuse": "Go away."}, [{"nonsense": 1}], [{"id": 5}]]
    shake, refusal, *broken = [
        await daemon.http("POST", "/webhooks/custom", json=b) for b in bodies
    ]
    assert (shake.status, shake.body) == (200, b"abc")
    assert (refusal.status, refusal.json["detail"]) == (403, "Go away.")
    assert [answer.status for answer in broken] == [503, 503]
    assert "Event(**each)" in caplog.text


async def test_a_route_that_raises_does_not_keep_the_event_from_the_others(serve):
    daemon = await serve(app({"when": lambda e: e.facts["ci"]}, {"key": "fine"}))
    answer = await daemon.webhook(data="x")
    assert (answer.status, "KeyError: 'ci'" in answer.json["detail"]) == (503, True)
    await daemon.state_when("agent", "fine", lambda s: s.inbox)


@pytest.mark.parametrize(
    ("query", "headers", "body", "status", "cause"),
    [
        ("", {"Authorization": "Bearer wrong"}, b"x", 401, "bearer token is wrong"),
        ("", JSON, b'{"a": ', 400, "not valid JSON"),
        ("", JSON, b'{"a": NaN}', 400, "not valid JSON"),
        ("", JSON, b'"\xff"', 400, "not valid utf-8"),
        ("", JSON, b"[" * 201 + b"]" * 201, 400, "WAKELOOP_MAX_JSON_DEPTH=200"),
        ("", JSON, b"[" * 50_000, 400, "WAKELOOP_MAX_JSON_DEPTH=200"),
        ("", {}, b"x" * 100_001, 413, "WAKELOOP_MAX_BODY_BYTES=100000"),
        (
            "",
            {"Content-Encoding": "gzip"},
            gzip.compress(bytes(10**7), mtime=0),
            413,
            "MAX_BODY_BYTES",
        ),
        ("", {"Content-Encoding": "gzip"}, b"not gzip", 400, "Content-Encoding"),
        ("key=" + "k" * 513, {}, b"x", 400, "WAKELOOP_MAX_KEY_BYTES=512"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_refusal_names_its_cause(serve, monkeypatch, query, headers, body, status, cause):
    monkeypatch.setenv("WAKELOOP_MAX_BODY_BYTES", "100000")
    daemon = await serve(app())
    answer = await daemon.webhook(query, headers, data=body)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/problem+json")
    assert cause in answer.json["detail"]
    await daemon.daemon.service.delivery_log.write()
    (note,) = await daemon.daemon.service.delivery_log.refusals("webhook", 10)
    assert note.status == status


async def test_an_unknown_source_is_a_404(serve):
    answer = await (await serve(app())).http("POST", "/webhooks/nope", data="x")
    assert (answer.status, "'nope'" in answer.json["detail"]) == (404, True)


async def test_an_upload_that_stalls_is_cut_off(serve, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_UPLOAD_SECONDS", "0.05")
    daemon = await serve(app())
    reader, writer = await asyncio.open_connection("127.0.0.1", daemon.url.rpartition(":")[2])
    writer.write(b"POST /webhooks/webhook HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf")
    assert b"WAKELOOP_MAX_UPLOAD_SECONDS" in await reader.readuntil(b"}")
    writer.close()


async def test_a_source_that_hangs_is_given_up_on(serve, monkeypatch):
    class Hung(Custom):
        async def receive(self, request):
            await asyncio.Event().wait()

    monkeypatch.setenv("WAKELOOP_MAX_UPLOAD_SECONDS", "0.5")
    answer = await (await serve(app(source=Hung()))).http("POST", "/webhooks/custom")
    assert (answer.status, "source took too long" in answer.json["detail"]) == (503, True)


async def test_a_source_that_exits_is_a_503_and_the_daemon_goes_on(serve):
    class Exiting(Custom):
        async def receive(self, request):
            await asyncio.sleep(0)
            raise SystemExit(1)

    daemon = await serve(app(source=Exiting()))
    for _ in range(2):
        answer = await daemon.http("POST", "/webhooks/custom")
        assert (answer.status, "raised SystemExit" in answer.json["detail"]) == (503, True)


async def test_a_source_may_give_its_own_answer_once_its_events_are_stored(serve):
    class Polite(Custom):
        def acknowledge(self, request):
            return Reply("Thanks.", status=202)

    daemon = await serve(app(source=Polite()))
    answer = await daemon.http("POST", "/webhooks/custom", json=[{"text": "Hi"}])
    assert (answer.status, answer.body) == (202, b"Thanks.")
    assert (await daemon.state_when("agent", "default", lambda s: s.inbox)).inbox[0].text == "Hi"


async def test_json_keeps_its_meaning_all_the_way_to_the_state(serve):
    deep = "[" * 199 + "]" * 199
    body = f'\ufeff{{"big": {2**80}, "lone": "\\ud800", "deep": {deep}}}'.encode()
    daemon = await serve(app())
    assert (await daemon.webhook("key=k", JSON, data=body)).status == 200
    state = await daemon.state_when("agent", "k", lambda s: s.inbox)
    assert state.inbox[0].data == {"big": 2**80, "lone": "\ufffd", "deep": json.loads(deep)}


async def test_a_full_inbox_leaves_events_pending_and_a_full_backlog_says_503(serve, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_INBOX_EVENTS", "2")
    monkeypatch.setenv("WAKELOOP_MAX_PENDING_INPUTS", "2")
    daemon = await serve(app())
    for n in range(4):
        assert (await daemon.webhook("key=k", data=str(n))).status == 200
        await daemon.state_when("agent", "k", lambda s, n=n: len(s.inbox) == min(n + 1, 2))
    await until(lambda: not daemon.engine.workers)

    full = await daemon.webhook("key=k", data="4")
    assert (full.status, "Retry-After" in full.headers) == (503, True)
    assert "WAKELOOP_MAX_PENDING_INPUTS=2" in full.json["detail"]

    await daemon.client.set_ext("agent", "k", {"inbox": []})
    await daemon.state_when("agent", "k", lambda s: [e.text for e in s.inbox] == ["2", "3"])


async def test_an_inbox_that_no_hook_drains_gets_a_warning_that_names_deliver(serve, caplog):
    await serve(app(hooks=[deliver()]))
    assert "deliver()" not in caplog.text
    await serve(app(hooks=[budget(turns=1)]))
    assert "deliver()" in caplog.text

    caplog.clear()
    daemon = await serve(app(hooks=[lambda s: None]), namespace=f"other-{id(caplog)}")
    await daemon.webhook(data="x")
    await until(lambda: "deliver()" in caplog.text)


async def test_a_pull_source_runs_on_one_daemon_and_goes_on_from_its_cursor(serve):
    cursors, second_may_go_on = [], asyncio.Event()

    class Counter:
        name = "counter"

        async def listen(self, cursor, send):
            cursors.append(cursor)
            if cursor:
                await second_may_go_on.wait()
            await send([event(id="1"), event(id=f"after {cursor}")], "1")
            if cursor is None:
                raise OSError("the line dropped")
            await asyncio.Event().wait()

    the_app = app(source=Counter())
    first, _ = await serve(the_app), await serve(the_app)
    await until(lambda: len(cursors) == 2)
    second_may_go_on.set()
    state = await first.state_when("agent", "default", lambda s: len(s.inbox) == 3)
    assert ([e.id for e in state.inbox], cursors) == (["1", "after None", "after 1"], [None, "1"])


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: GitHub(), "insecure=True"),
        (lambda: Webhook(secret=""), "insecure=True"),
        (lambda: Route(Webhook, to="agent"), "is not a source"),
        (lambda: App([agent()], routes=[Route(Custom(), to="agnet")]), "Did you mean 'agent'"),
        (lambda: App([agent()], routes=[Route(Custom(), to="agent") for _ in "ab"]), "Two sources"),
        (lambda: App([agent(), agent()]), "Two agents"),
        (lambda: App([Agent("a")]), "has no model"),
        (lambda: Agent("Bad Name"), "lower-case"),
    ],
)
def test_a_wrong_app_is_refused_at_once(make, complaint):
    with pytest.raises(SetupError, match=complaint):
        make()
