"""What only a real server can show."""

import json

import pytest
import redis

from support import free_port, until
from support.agents import Slow, add, call, event, on
from support.proxy import Proxy
from support.redis_server import RedisServer
from wakeloop import Agent, App, Patch, Route, SetupError, StoreError
from wakeloop._config import Limits
from wakeloop._core.instance import Address
from wakeloop._store.journal import Journal
from wakeloop._store.redis.store import RedisStore
from wakeloop.testing import Scripted
from wakeloop_sources import Webhook


def app(script=None, *hooks, tools=(add,)):
    agent = Agent("agent", model=Scripted(script or (lambda _: "ok")), hooks=hooks, tools=tools)
    return App([agent], routes=[Route(Webhook(insecure=True), to=agent)])


def port_of(url):
    return int(url.rpartition(":")[2])


async def test_the_public_keys_hold_what_the_docs_say(serve, raw_redis, namespace):
    daemon = await serve(
        app([call(a=1, b=2), "3"], on("response", Patch(ext={"a": [1], "b": None})))
    )
    await daemon.client.set_ext("agent", "o/r#1", {"b": 2})
    await daemon.client.send_event("agent", "o/r#1", event())
    await daemon.client.send("agent", "o/r#1", "1+2?", wait=30)
    prefix = f"{namespace}:{{0}}"

    assert await raw_redis.hgetall(f"{namespace}:meta") == {"format": "2", "shards": "1"}
    head = await raw_redis.hgetall(f"{prefix}:head:agent:o/r#1")
    assert json.loads(head.pop("result")) == {"text": "3", "data": None, "turns": 2}
    assert json.loads(head.pop("usage"))["output_tokens"] > 0
    updated = head.pop("updated")
    assert head == {
        "seq": "6",
        "status": "idle",
        "outcome": "answered",
        "reason": "",
        "turn": "0",
        "inbox": "1",
        "forked_from": "[]",
    }
    assert await raw_redis.hgetall(f"{prefix}:ext:agent:o/r#1") == {"a": "[1]"}
    assert await raw_redis.zscore(f"{prefix}:instances:agent", "o/r#1") == int(updated)

    log = await raw_redis.xrange(f"{prefix}:log:agent:o/r#1")
    feed = [fields for _, fields in await raw_redis.xrange(f"{prefix}:feed")]
    assert [id for id, _ in log] == [f"{seq}-0" for seq in range(1, 7)]
    assert [fields["records"] for _, fields in log] == [fields["records"] for fields in feed]
    assert feed[0].keys() == {"agent", "key", "incarnation", "seq", "time", "status", "records"}
    assert [r["type"] for r in json.loads(feed[3]["records"])] == ["response", "patch", "tool_call"]


async def test_a_deleted_instance_leaves_no_key_that_does_not_expire(serve, raw_redis, namespace):
    slow = Slow()
    patch = Patch(ext={"x": 1}, aliases="alias", timers={"t": 60})
    daemon = await serve(app([call("slow")], on("message", patch), tools=[slow.tool]))
    await daemon.client.send("agent", "doomed", "go")
    await until(lambda: slow.started)
    await daemon.client.delete("agent", "doomed")
    await until(lambda: slow.cancelled and not daemon.engine.workers)

    left = {
        key async for key in raw_redis.scan_iter(f"{namespace}:*") if await raw_redis.ttl(key) < 0
    }
    assert {key.split(":")[-1] for key in left} == {"meta", "feed", "feed-meter", "agent"}
    assert [key for key in left if key.endswith(":agent")] == [f"{namespace}:{{0}}:usage:agent"]


async def test_a_commit_that_cannot_be_stored_whole_stores_nothing(
    serve, raw_redis, namespace, caplog
):
    daemon = await serve(app())
    await raw_redis.set(f"{namespace}:{{0}}:feed", "overwritten")
    await daemon.client.send("agent", "k", "go")
    await until(lambda: "WRONGTYPE" in caplog.text)
    assert not await raw_redis.exists(f"{namespace}:{{0}}:log:agent:k")

    await raw_redis.delete(f"{namespace}:{{0}}:feed")
    assert (await daemon.rested("agent", "k")).seq == 2


@pytest.mark.parametrize(
    "lost", [b'"type":"event"', b'"type":"tool_call"', b'"type":"tool_result"']
)
async def test_a_write_whose_reply_is_lost_takes_effect_once(serve, redis_url, lost):
    slow = Slow()
    slow.finish()
    async with Proxy(port_of(redis_url)) as proxy:
        the_app = app([call("slow"), "ok"], on("event", Patch(inject="go")), tools=[slow.tool])
        daemon = await serve(the_app, redis=proxy.url)
        proxy.lose_reply_to = lost
        assert (await daemon.webhook("key=k", data="x")).json["status"] == "stored"
        state = await daemon.rested("agent", "k")
        assert ([m.text for m in state.messages], slow.started) == (["go", "", "done", "ok"], 1)
        assert (len(state.inbox), proxy.lost) == (1, 1)


async def test_a_daemon_that_cannot_renew_cancels_its_work_and_another_takes_over(serve, redis_url):
    slow = Slow()
    the_app = app([call("slow"), "ok"], tools=[slow.tool])
    async with Proxy(port_of(redis_url)) as proxy:
        cut_off = await serve(the_app, redis=proxy.url, lease=1)
        await cut_off.client.send("agent", "k", "go")
        await until(lambda: slow.started)
        other = await serve(the_app)
        proxy.cut()
        state = await other.rested("agent", "k")
        await until(lambda: slow.cancelled)
    assert (slow.started, "outcome is unknown" in state.messages[2].text) == (1, True)


async def test_while_redis_is_down_deliveries_are_spooled_and_a_result_waits(serve, tmp_path):
    slow = Slow()
    with RedisServer(tmp_path, "--appendfsync", "always") as server:
        daemon = await serve(app([call("slow"), "ok"], tools=[slow.tool]), redis=server.url)
        await daemon.client.send("agent", "k", "go")
        await until(lambda: slow.started)
        server.kill()
        slow.finish()

        answer = await daemon.webhook(data="x")
        assert (answer.status, answer.json["status"]) == (200, "spooled")
        assert [(await daemon.http("GET", p)).status for p in ("/healthz", "/readyz")] == [200, 503]

        server.start()  # with an empty script cache, too
        assert (await daemon.rested("agent", "k")).messages[2].text == "done"
        await daemon.state_when("agent", "default", lambda s: s.inbox)


async def test_a_snapshot_is_taken_only_where_it_makes_waking_cheaper(serve, raw_redis, namespace):
    forget = on("response", lambda s: Patch(messages=s.messages[-2:]) if s.key == "short" else None)
    daemon = await serve(app(None, forget))
    await daemon.client.send_event("agent", "short", event(data={"a": [1]}))
    for key in ("short", "long"):
        for _ in range(20):
            await daemon.client.send("agent", key, "x" * 10_000, wait=30)

    snapshots = [key async for key in raw_redis.scan_iter(f"{namespace}:*:snapshot:*")]
    assert snapshots == [f"{namespace}:{{0}}:snapshot:agent:short"]
    address = Address("agent", "short")
    cold = await Journal(daemon.engine.store).load(address)
    assert cold.instance == daemon.engine.journal.cached(address)
    assert cold.replay_bytes < 100_000
    assert (await daemon.client.state("agent", "short", at=3)).seq == 3


async def test_a_server_that_evicts_is_refused_and_weak_persistence_is_named(tmp_path):
    with RedisServer(tmp_path, "--appendonly", "no") as server:
        store = await RedisStore.open(server.url, "n", Limits())
        await store.close()
        assert "appendonly yes" in store.server.warnings[0]

        redis.Redis.from_url(server.url).config_set("maxmemory-policy", "volatile-lru")
        with pytest.raises(SetupError, match="noeviction"):
            await RedisStore.open(server.url, "n", Limits())


async def test_a_namespace_keeps_its_shards_and_refuses_a_newer_format(
    redis_url, raw_redis, namespace
):
    await (await RedisStore.open(redis_url, namespace, Limits(), 4)).close()
    with pytest.raises(SetupError, match="4 shard"):
        await RedisStore.open(redis_url, namespace, Limits(), 2)
    await raw_redis.hset(f"{namespace}:meta", "import", "begun")
    with pytest.raises(SetupError, match="has not finished"):
        await RedisStore.open(redis_url, namespace, Limits())
    await raw_redis.hdel(f"{namespace}:meta", "import")
    await raw_redis.hset(f"{namespace}:meta", "format", 3)
    with pytest.raises(SetupError, match="Upgrade Wakeloop"):
        await RedisStore.open(redis_url, namespace, Limits())


async def test_errors_about_the_connection_never_show_its_password(tmp_path):
    with RedisServer(tmp_path, "--requirepass", "right") as server:
        for port, complaint in ((server.port, "refused the login"), (free_port(), "Cannot reach")):
            with pytest.raises(StoreError, match=complaint) as raised:
                await RedisStore.open(f"redis://:hunter2@127.0.0.1:{port}", "n", Limits())
            assert "hunter2" not in str(raised.value)
