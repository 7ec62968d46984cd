"""What keeps a daemon going for months."""

import asyncio
import json
import time
from contextlib import suppress

import pytest
import redis
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from support import until
from support.agents import Slow, add, call, event, on
from support.daemons import write_app
from support.redis_server import RedisServer
from support.web import serving
from wakeloop import Agent, ApiError, App, ModelError, Patch, Route, Send, Tool, env, run
from wakeloop._core.instance import Address
from wakeloop._store.journal import Journal
from wakeloop.models import Price
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver
from wakeloop_sources import Webhook


def app(script=None, *hooks, **options):
    model = options.pop("model", None) or Scripted(
        script or (lambda _: "ok"), price=Price(input=1, output=1)
    )
    agent = Agent("agent", model=model, hooks=hooks, **options)
    return App([agent], routes=[Route(Webhook(insecure=True), to=agent)])


POISONED = """
import asyncio, os, pathlib
from wakeloop import *
from wakeloop.testing import Scripted

@tool(idempotent=True)
async def wait():
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.01)

@tool(idempotent=True)
async def crash():
    os._exit(9)

def fragile(s):
    if s.change.kind == "message" and s.change.message.text == "poison":
        os._exit(9)

def script(request):
    last = request.messages[-1]
    return ToolCall(last.text) if last.text in ("wait", "crash") else "ok"

app = App([Agent("agent", model=Scripted(script), tools=[wait, crash], hooks=[fragile])])
"""


@pytest.mark.parametrize("poison", ["poison", "crash"])
async def test_an_input_that_kills_the_process_fails_only_its_instance_after_three_tries(
    spawn, tmp_path, raw_redis, namespace, poison
):
    write_app(tmp_path, POISONED)
    daemon, deaths = await spawn(), 0
    await daemon.client.send("agent", "innocent", "wait")
    await daemon.state_when("agent", "innocent", lambda s: s.running)
    with suppress(ApiError):  # it may die before it answers
        await daemon.client.send("agent", "guilty", poison)

    async def died_or_failed():
        status = await raw_redis.hget(f"{namespace}:{{0}}:head:agent:guilty", "status")
        return daemon.process.poll() is not None or status == "failed"

    while await until(died_or_failed) and daemon.process.poll() is not None:
        if (deaths := deaths + 1) == 2:
            (tmp_path / "go").touch()
        assert deaths <= 3
        daemon = await spawn(wait=False)

    await daemon.ready()
    assert (deaths, (await daemon.client.state("agent", "guilty")).error.kind) == (3, "poison")
    assert (await daemon.rested("agent", "innocent")).outcome == "answered"
    await daemon.client.resume("agent", "guilty", skip=True)
    assert (await daemon.client.send("agent", "guilty", "hi", wait=30)).result.text == "ok"


async def test_all_failed_instances_are_resumed_at_once(serve, wakeloop):
    daemon = await serve(app([ModelError("down")] * 3 + ["ok"] * 3))
    for key in "abc":
        await daemon.client.send("agent", key, "go", wait=30)
    done = await wakeloop("resume", "--all-failed", "--url", daemon.url)
    assert done.stdout == "Resumed 3 instance(s).\n"
    assert [(await daemon.rested("agent", key)).result.text for key in "abc"] == ["ok"] * 3


async def test_dead_letters_are_listed_sent_again_and_dropped(serve, wakeloop):
    statuses, received = [410, 410, 500, 200], []

    async def receive(request):
        received.append((await request.json())["type"])
        return web.Response(status=statuses.pop(0))

    async with serving(receive) as port:
        sends = [Send(event(name), url=f"http://127.0.0.1:{port}/private") for name in "ab"]
        daemon = await serve(app(None, on("message", Patch(emit=sends))), shards=2)
        await daemon.client.send("agent", "k", "go")

        async def both():
            letters = {d["event"]["type"]: d for d in await daemon.client.dead_letters()}
            return len(letters) == 2 and letters

        letters = await until(both)
        assert (letters["a"]["to"], letters["a"]["why"]) == (
            "127.0.0.1",
            "The receiver answered 410.",
        )
        with pytest.raises(ApiError, match="answered 500"):
            await daemon.client.resend_dead_letter(letters["a"]["id"])
        await daemon.client.drop_dead_letter(letters["b"]["id"])
        done = await wakeloop("dead-letters", "--resend", "all", "--url", daemon.url)
    assert (done.stdout, received) == ("No dead letters.\n", list("abaa"))


async def test_when_redis_is_full_new_input_is_refused_and_results_pause_and_rm_work(
    serve, tmp_path
):
    slow = Slow()
    with RedisServer(tmp_path) as server:
        client = (
            daemon := await serve(app([call("slow"), "ok"], tools=[slow.tool]), redis=server.url)
        ).client
        await client.send("agent", "k", "go")
        await until(lambda: slow.started)
        redis.from_url(server.url).config_set("maxmemory", 1)
        client = (
            await serve(App([Agent("agent", model=Scripted(["ok"]))]), redis=server.url)
        ).client  # a daemon can still start

        with pytest.raises(ApiError, match="is full") as refused:
            await client.send("agent", "other", "go")
        slow.finish()
        assert (refused.value.status, (await daemon.rested("agent", "k")).result.text) == (
            503,
            "ok",
        )
        await client.pause("agent", "k")
        await daemon.state_when("agent", "k", lambda s: s.status == "paused")
        await client.delete("agent", "k")
        assert [head async for head in client.instances("agent")] == []


async def test_retain_removes_only_instances_with_nothing_ahead_of_them(serve):
    arm = on(
        "message",
        lambda s: Patch(timers={"t": 3600}) if s.key == "timer" else Patch(pause=s.key == "paused"),
    )
    client = (await serve(app(None, arm, retain="0.2s"))).client
    for key in ("timer", "paused", "done"):
        await client.send("agent", key, "go")

    async def swept():
        return sorted([head["key"] async for head in client.instances("agent")]) == [
            "paused",
            "timer",
        ]

    async with client.feed(after="0") as feed:
        deleted = await anext(item async for item in feed if item["status"] == "deleted")
    assert (deleted["key"], await swept()) == ("done", True)


async def test_a_capped_log_still_gives_the_whole_state(serve):
    daemon = await serve(app(max_log=4))
    for n in range(7):
        state = await daemon.client.send("agent", "k", str(n), wait=30)
    assert [commit["seq"] async for commit in daemon.client.log("agent", "k")] == list(range(9, 15))
    cold = await Journal(daemon.engine.store).load(Address("agent", "k"))
    assert (len(state.messages), cold.instance.messages) == (14, state.messages)
    assert (await daemon.api("GET", "/v1/agents/agent/k?at=3")).status == 410


async def test_an_agent_has_a_limit_on_its_instances(serve):
    client = (await serve(app(max_instances=2))).client
    for key in "aba":
        await client.send("agent", key, "go", wait=30)
    with pytest.raises(ApiError, match="max_instances=2"):
        await client.send("agent", "c", "go")


async def test_calls_to_a_model_are_capped_and_queue(serve):
    slow = Slow("ok")
    model = Scripted(slow)
    model.max_concurrent = 3
    daemon = await serve(app(model=model))
    for n in range(10):
        await daemon.client.send("agent", str(n), str(n))
        await daemon.state_when("agent", str(n), lambda s: s.status == "running")
    await until(lambda: slow.started >= 3)
    assert slow.started == 3
    slow.finish()
    await daemon.rested("agent", "9")
    assert [request.messages[0].text for request in model.requests] == list("0123456789")


async def test_a_provider_that_keeps_saying_429_is_left_alone_and_nobody_holds_a_worker(serve):
    model = Scripted(
        lambda _: ModelError("slow down", kind="rate_limit", retryable=True, retry_after=600)
    )
    model.max_concurrent = 1
    daemon = await serve(app(model=model))
    await asyncio.gather(*(daemon.client.send("agent", str(n), "go") for n in range(30)))

    async def all_wait():
        return (await daemon.client.agents())[0]["instances"]["waiting"] == 30

    await until(all_wait)
    await until(lambda: not daemon.engine.workers)
    assert len(model.requests) == 3


@pytest.mark.parametrize("kind", ["hook", "tool"])
async def test_what_blocks_the_loop_is_named_while_it_does(kind, caplog):
    async def blocker(s=None):
        deadline = time.monotonic() + 30
        while "is blocking" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)

    how = {"hooks": [blocker]} if kind == "hook" else {"tools": [Tool(blocker)]}
    await run("go", model=Scripted([call("blocker"), "ok"]), **how)
    assert f"The {kind} 'blocker', at test_operating.py:" in caplog.text


async def test_a_secret_in_a_tools_result_is_masked(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-very-private")
    Webhook("given-as-a-literal")
    leak = Tool(lambda: f"Bearer {env('SHOP_TOKEN')}, given-as-a-literal", name="leak")
    result = await run("go", model=Scripted([call("leak"), "ok"]), tools=[leak])
    assert result.state.messages[2].text == "Bearer ${SHOP_TOKEN}, ${WEBHOOK_SECRET}"


async def test_metrics_count_what_happened_with_no_label_for_an_instance(serve):
    script = [
        [call(a=1, b=2), call("invented"), call("child", task="go")],
        "ok",
        ModelError("no", kind="auth"),
    ]
    child = Agent("child", model=Scripted(["done"]))
    daemon = await serve(app(script, deliver(), tools=[add], agents=[child]))
    await daemon.webhook("key=private-key", data="x")
    state = await daemon.rested("agent", "private-key")
    await daemon.client.send("agent", "private-key", "again", wait=30)
    await daemon.http("POST", "/webhooks/invented")

    text = (await daemon.http("GET", "/metrics")).body.decode()
    values = {
        (
            each.name.removeprefix("wakeloop_"),
            *(each.labels[name] for name in sorted(each.labels)),
        ): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }
    expected = {
        ("deliveries_total", "webhook", "200"): 1,
        ("runs_total", "agent", "answered"): 1,
        ("failures_total", "agent", "auth"): 1,
        ("instances", "agent", "failed"): 1,
        ("wake_latency_seconds_count", "agent"): 2,
        ("tool_call_seconds_count", "agent", "add"): 1,
        ("cost_usd_total", "agent"): pytest.approx(state.usage.usd),
        ("backlog_instances", "agent"): 0,
        ("store_up",): 1,
        ("spooled_events",): 0,
    }
    assert {name: values.get(name) for name in expected} == expected
    assert (
        sum(values["tokens_total", name, "output"] for name in ("agent", "child"))
        == state.usage.output_tokens
    )
    assert values["hook_seconds_count", "agent", "deliver"] > 0
    buckets = [
        count
        for name, count in values.items()
        if name[:2] == ("tool_call_seconds_bucket", "agent")
        if name[-1] == "add"
    ]
    assert buckets == sorted(buckets)
    assert values["tool_call_seconds_bucket", "agent", "+Inf", "add"] == 1
    assert values["tool_call_seconds_bucket", "agent", "600.0", "add"] == 1
    assert 0 < values["tool_call_seconds_sum", "agent", "add"] < 600
    assert ("private-key" in text, "invented" in text) == (False, False)


TRACED = """
from wakeloop import *
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver
from wakeloop_sources import Webhook

def look():
    raise ValueError(env("LOOK_SECRET"))

agent = Agent("agent", model=Scripted([ToolCall("look"), "ok"]), tools=[look], hooks=[deliver()])
app = App([agent], routes=[Route(Webhook(insecure=True), to=agent)])
"""


async def test_one_trace_leads_from_the_webhook_to_the_tool(spawn, tmp_path):
    spans, trace_id = [], "ab" * 16

    async def collect(request):
        exported = ExportTraceServiceRequest.FromString(await request.read())
        spans.extend(
            s for r in exported.resource_spans for scope in r.scope_spans for s in scope.spans
        )
        return web.Response()

    write_app(tmp_path, TRACED)
    async with serving(collect) as port:
        otlp = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }
        daemon = await spawn(env=otlp)
        await daemon.webhook(
            "key=k", {"traceparent": f"00-{trace_id}-{'cd' * 8}-01"}, data="private"
        )
        await until(lambda: len(spans) == 5)

    by_name = {span.name: span for span in spans}
    webhook = by_name.pop("POST /webhooks/{source}")
    assert by_name.keys() == {"chat scripted", "execute_tool look", "invoke_agent agent"}
    assert {(s.trace_id.hex(), s.parent_span_id) for s in by_name.values()} == {
        (trace_id, webhook.span_id)
    }
    names = {each.key for span in spans for each in span.attributes}
    assert {"gen_ai.tool.call.id", "gen_ai.usage.output_tokens", "error.type"} <= names
    assert "private" not in str(spans)


async def test_a_drain_ends_although_events_keep_coming_for_an_instance_at_work(serve):
    slow = Slow()
    daemon = await serve(app([call("slow")], tools=[slow.tool]))
    await daemon.client.send("agent", "k", "go")
    await until(lambda: slow.started)
    draining = asyncio.create_task(daemon.daemon.drain())
    for _ in range(3):
        assert (await daemon.webhook("key=k", data="x")).status == 200
    slow.finish()
    await draining
    assert (await daemon.client.state("agent", "k")).last.text == "done"


async def test_json_logs_are_one_object_a_line_with_no_secret(spawn, tmp_path):
    write_app(tmp_path, TRACED)
    daemon = await spawn("--log-format", "json", env={"LOOK_SECRET": 'very "private"'})
    await daemon.webhook("key=k", data="x")
    await daemon.rested("agent", "k")
    lines = [json.loads(line) for line in daemon.output.splitlines()]
    assert all(line.keys() >= {"time", "level", "message"} for line in lines)
    assert ("${LOOK_SECRET}" in lines[-1]["message"], "private" in daemon.output) == (True, False)


async def test_an_older_daemon_leaves_alone_what_a_newer_one_has_run(serve):
    def versioned(version):
        return App([Agent("agent", model=Scripted(lambda _: version))], version=version)

    new = await serve(versioned("1.10"))
    await new.client.send("agent", "upgraded", "go", wait=30)
    await new.daemon.drain()
    old = await serve(versioned("1.9"))
    await old.client.send("agent", "upgraded", "go")
    assert (await old.client.send("agent", "fresh", "go", wait=30)).result.text == "1.9"
    assert (await old.client.state("agent", "upgraded")).run_number == 1

    await serve(versioned("2"))
    assert (await old.rested("agent", "upgraded", run=2)).result.text == "2"
