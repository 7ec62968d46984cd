"""Deliveries that come while Redis cannot take them."""

import asyncio
import resource
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
import redis.asyncio

from support import until
from support.daemons import SECRET, write_app
from support.proxy import Proxy
from support.redis_server import RedisServer
from wakeloop import Agent, App, Event, Route, SetupError, StoreError
from wakeloop._ingest.router import Router
from wakeloop.testing import Scripted
from wakeloop_sources import Webhook

APP = f"""
from wakeloop import *
from wakeloop.testing import Scripted
from wakeloop_sources import Webhook

agent = Agent("agent", model=Scripted(lambda _: "ok"))
app = App([agent], routes=[Route(Webhook({SECRET!r}), to=agent)])
"""


def app(*routes, source=None):
    source, agent = source or Webhook(SECRET), Agent("agent", model=Scripted(lambda _: "ok"))
    return App([agent], routes=[Route(source, to=agent, **each) for each in routes or [{}]])


@pytest.fixture
async def proxy(redis_url):
    async with Proxy(int(redis_url.rpartition(":")[2])) as proxy:
        yield proxy


@pytest.fixture
def spool_file(tmp_path, namespace):
    return tmp_path / f"spool-{namespace}.db"


async def post(daemon, n, key="k"):
    answer = await daemon.webhook(f"key={key}", {"Idempotency-Key": str(n)}, data=str(n))
    return answer.json["status"]


async def inbox(daemon, count, key="k"):
    state = await daemon.state_when("agent", key, lambda s: len(s.inbox) >= count)
    return [int(event.text) for event in state.inbox]


async def emptied(daemon):
    async def is_empty():
        return not await daemon.daemon.service.intake.spool.counts()

    await until(is_empty)


async def test_spooled_events_arrive_once_in_order_and_keep_their_time(serve, proxy):
    daemon = await serve(app(), redis=proxy.url)
    proxy.cut()
    assert [await post(daemon, n) for n in (*range(20), 3)] == ["spooled"] * 21
    mended_at = datetime.now(UTC)
    proxy.lose_reply_to = b'"text":"7"'
    proxy.mend()
    for n in range(20, 30):
        await post(daemon, n)

    assert await inbox(daemon, 30) == list(range(30))
    assert (await daemon.client.state("agent", "k")).inbox[0].time < mended_at
    await emptied(daemon)
    assert await post(daemon, 30) == "stored"


async def test_deliveries_that_come_at_once_are_all_kept(serve, proxy):
    daemon = await serve(app(), redis=proxy.url)
    proxy.cut()
    assert set(await asyncio.gather(*(post(daemon, n) for n in range(150)))) == {"spooled"}
    proxy.mend()
    assert sorted(await inbox(daemon, 150)) == list(range(150))


async def test_spooled_events_follow_the_aliases_of_those_before_them(serve, proxy):
    class Threads:
        name = "webhook"

        async def receive(self, request):
            return [Event(**fields) for fields in request.json()]

    daemon = await serve(app(source=Threads()), redis=proxy.url)
    proxy.cut()
    events = [
        {"text": "0", "key": "k", "aliases": ["a"]},
        {"text": "1", "key": "other", "aliases": ["b", "a"]},
        {"text": "2", "key": "b"},
    ]
    assert (await daemon.webhook(json=events)).json["status"] == "spooled"
    proxy.mend()
    assert await inbox(daemon, 3) == [0, 1, 2]


async def test_the_spool_outlives_kill_9_and_a_torn_write(spawn, proxy, tmp_path, namespace):
    write_app(tmp_path, APP)
    daemon = await spawn(redis=proxy.url)
    proxy.cut()
    assert [await post(daemon, n) for n in range(10)] == ["spooled"] * 10
    journal = tmp_path / ".wakeloop" / f"spool-{namespace}.db-wal"
    acknowledged = journal.stat().st_size
    await post(daemon, 99)
    await daemon.kill()
    written = journal.read_bytes()
    journal.write_bytes(written[: (acknowledged + len(written)) // 2])
    assert SECRET.encode() not in written
    assert journal.stat().st_mode & 0o077 == 0

    daemon = await spawn()
    await post(daemon, 10)
    assert await inbox(daemon, 11) == list(range(11))


async def test_a_daemon_starts_and_spools_only_if_the_missing_redis_has_been_used(
    spawn, serve, proxy, tmp_path, namespace, raw_redis
):
    proxy.cut()
    with pytest.raises(StoreError, match="Cannot reach Redis"):
        await serve(app(), redis=proxy.url)
    proxy.mend()
    write_app(tmp_path, APP)
    await (await spawn("--shards", "3", redis=proxy.url)).kill()

    proxy.cut()
    daemon = await spawn(redis=proxy.url)
    assert [await post(daemon, n) for n in range(3)] == ["spooled"] * 3
    await raw_redis.hset(f"{namespace}:meta", "format", 99)
    proxy.mend()
    await until(lambda: "has format 99" in daemon.output)
    assert await raw_redis.keys(f"{namespace}:*:guard:*") == []
    await raw_redis.hset(f"{namespace}:meta", "format", 1)
    assert await inbox(daemon, 3) == [0, 1, 2]


async def test_a_redis_that_is_silent_or_out_of_memory_loses_nothing(serve, tmp_path, monkeypatch):
    with RedisServer(tmp_path) as server:
        daemon = await serve(app(), redis=server.url)
        async with redis.asyncio.from_url(server.url) as admin:
            await admin.config_set("maxmemory", 1)
            assert await post(daemon, 0) == "spooled"
            await admin.config_set("maxmemory", 0)
            await emptied(daemon)

            monkeypatch.setattr("wakeloop._ingest.intake.PATIENCE_SECONDS", 0.1)
            await admin.client_pause(60_000, all=False)
            assert [await post(daemon, n) for n in (1, 2)] == ["spooled"] * 2
            await admin.client_unpause()
        assert await inbox(daemon, 3) == [0, 1, 2]


async def test_a_full_spool_says_503_and_keeps_what_it_has(serve, proxy, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_SPOOL_BYTES", "100000")
    daemon = await serve(app(), redis=proxy.url)
    proxy.cut()
    assert await post(daemon, 0) == "spooled"
    refused = await daemon.webhook(data="x" * 100_000)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
    assert "WAKELOOP_MAX_SPOOL_BYTES=100000" in refused.json["detail"]
    proxy.mend()
    assert await inbox(daemon, 1) == [0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_a_disk_error_says_503_and_the_spool_recovers(spawn, proxy, tmp_path):
    write_app(tmp_path, APP)
    daemon = await spawn(redis=proxy.url)
    proxy.cut()
    assert await post(daemon, 0) == "spooled"
    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (500_000, hard))
    refused = await daemon.webhook("key=k", data="9" * 1_000_000)
    assert (refused.status, "--data-dir" in refused.json["detail"]) == (503, True)
    assert await post(daemon, 1) == "spooled"
    proxy.mend()
    assert await inbox(daemon, 2) == [0, 1]


async def test_a_full_backlog_holds_up_only_its_own_instance(serve, proxy, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_PENDING_INPUTS", "2")
    daemon = await serve(app(), redis=proxy.url)
    await post(daemon, 0)
    await inbox(daemon, 1)
    await daemon.client.pause("agent", "k")
    proxy.cut()
    assert [await post(daemon, n) for n in range(1, 6)] == ["spooled"] * 5
    await post(daemon, 6, "other")
    proxy.mend()

    assert await inbox(daemon, 1, "other") == [6]
    await until(lambda: not daemon.daemon.service.intake.is_behind)
    assert [await post(daemon, 7, "other"), await post(daemon, 8)] == ["stored", 503]
    await daemon.client.resume("agent", "k")
    assert await inbox(daemon, 6) == list(range(6))
    await emptied(daemon)


async def test_an_event_that_a_route_raises_on_is_kept_until_the_route_is_mended(serve, proxy):
    broken = app({"when": lambda e: 1 / int(e.text)}, {"key": "all"})
    daemon = await serve(broken, redis=proxy.url)
    proxy.cut()
    assert [await post(daemon, n) for n in (0, 1)] == ["spooled"] * 2
    proxy.mend()
    assert (await inbox(daemon, 1), await inbox(daemon, 2, "all")) == ([1], [0, 1])
    await until(lambda: not daemon.daemon.service.intake.is_behind)

    # The broken daemon retires, or it might be the first to take the event up, and set it aside.
    daemon.daemon.service.intake.router = Router([], daemon.engine.mailbox)
    mended = await serve(app({}, {"key": "all"}))
    await emptied(mended)
    assert (await inbox(mended, 2), await inbox(mended, 2, "all")) == ([1, 0], [0, 1])


async def test_daemons_that_share_a_data_directory_keep_one_order(serve, proxy, namespace):
    cut_off, well = await serve(app(), redis=proxy.url), await serve(app())
    stranger = await serve(app(), namespace=f"{namespace}-other")
    proxy.cut()
    for n in range(20):
        assert await post(well if n % 2 else cut_off, n) in ("spooled", "stored")
    assert await inbox(well, 20) == list(range(20))
    assert (await stranger.api("GET", "/v1/agents/agent/k")).status == 404


async def test_a_spool_of_a_newer_format_is_refused(serve, spool_file):
    with closing(sqlite3.connect(spool_file)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(SetupError, match="Upgrade Wakeloop"):
        await serve(app())


async def test_a_ruined_spool_is_named_and_left_alone(serve, spool_file, caplog):
    spool_file.write_text("not a database" * 100)
    daemon = await serve(app())
    assert (await post(daemon, 0), spool_file.name in caplog.text) == ("stored", True)
    assert spool_file.read_text() == "not a database" * 100
