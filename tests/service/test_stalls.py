"""No fault of one instance, one party or one piece of users' code stops the rest."""

import asyncio
import errno
import signal
import sys
import threading
import time

import pytest
import redis
from aiohttp import web

from support import until
from support.agents import Slow, call, event, harness, on
from support.daemons import write_app
from support.redis_server import RedisServer
from support.web import serving
from wakeloop import Agent, ApiError, App, ModelError, Patch, Route, Send, Tool, _tasks, run_sync
from wakeloop._engine import scheduler
from wakeloop._engine.capacity import Capacity, Party
from wakeloop.testing import Scripted


def ok(_):
    return "ok"


class Abort(BaseException):
    pass


async def ignores_cancellation(*_):
    while True:
        try:
            await asyncio.sleep(60)
        except BaseException:
            continue


async def test_a_task_that_dies_is_started_again_and_the_probes_say_so(serve, monkeypatch, caplog):
    monkeypatch.setattr(_tasks, "_RECOVERY_SECONDS", 0.2)
    monkeypatch.setattr(_tasks, "backoff", lambda *_, **__: 0.02)
    daemon, is_broken = await serve(App([Agent("agent", model=Scripted(ok))])), True
    dispatch = daemon.engine.dispatch

    async def faulty():
        return 1 / 0 if is_broken else await dispatch()

    async def probes_say(status):
        return [(await daemon.http("GET", p)).status for p in ("/healthz", "/readyz")] == [
            status
        ] * 2

    daemon.engine.dispatch = faulty
    await daemon.client.send("agent", "k", "go")
    await until(lambda: probes_say(503))
    assert "'scheduling' died" in caplog.text
    is_broken = False
    assert (await daemon.rested("agent", "k")).result.text == "ok"
    await until(lambda: probes_say(200))


async def test_an_unreadable_log_fails_its_instance_alone_until_it_can_be_read(
    serve, raw_redis, namespace, caplog
):
    daemon = await serve(App([Agent("agent", model=Scripted(ok))]))
    client, log = daemon.client, f"{namespace}:{{0}}:log:agent:bad"

    async def rewrite(entries):
        await raw_redis.delete(log)
        for id, fields in entries:
            await raw_redis.xadd(log, fields, id=id)
        daemon.engine.journal._cache.clear()

    async def listed(status):
        return [(h["key"], h["reason"]) async for h in client.instances("agent", status=status)]

    await client.send("agent", "bad", "go", wait=30)
    whole = await raw_redis.xrange(log)
    await rewrite([(id, {**fields, "records": '[{"type": "later"}]'}) for id, fields in whole])
    await daemon.engine.retention._sweep("agent", daemon.engine.store.now() + 1000)
    assert "agent 'bad' is kept past its retain=" in caplog.text

    await client.send("agent", "bad", "again")
    [(key, reason)] = await until(lambda: listed("failed"))
    assert (key, reason.startswith("Cannot read commit 1 of agent 'bad'")) == ("bad", True)
    with pytest.raises(ApiError, match="Cannot read commit 1"):
        await client.state("agent", "bad")
    assert (await client.send("agent", "good", "go", wait=30)).result.text == "ok"

    await rewrite(whole)
    await client.send("agent", "bad", "and again")
    state = await daemon.rested("agent", "bad", run=2)
    assert ([m.text for m in state.messages[2:4]], await listed("failed")) == (
        ["again", "and again"],
        [],
    )
    await until(lambda: not daemon.engine.workers)
    await rewrite([(id, {**fields, "records": "?"}) for id, fields in whole])
    await client.delete("agent", "bad")
    assert not await raw_redis.exists(log)


@pytest.mark.parametrize("fault", ["loses its lease", "exits"])
async def test_a_pull_source_goes_on_after_it(fault, serve, raw_redis, namespace):
    class Ticks:
        name, starts = "ticks", 0

        async def listen(self, cursor, send):
            self.starts += 1
            if self.starts == 1 and fault == "exits":
                sys.exit(1)
            if self.starts == 1:
                await raw_redis.delete(f"{namespace}:{{0}}:leader:ticks")
            await send([event(id=str(self.starts))], "cursor")
            await asyncio.Future()

    agent = Agent("agent", model=Scripted(ok))
    daemon = await serve(App([agent], routes=[Route(Ticks(), to=agent)]), lease=1)
    await daemon.state_when("agent", "default", lambda s: s.inbox and s.inbox[-1].id == "2")


@pytest.mark.parametrize("party", ["receiver", "model", "tool", "hooks"])
async def test_a_party_that_hangs_takes_only_its_share(party, serve, monkeypatch, caplog):
    monkeypatch.setenv("WAKELOOP_MAX_ACTIVE_INSTANCES", "5")
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 0.05)
    slow = Slow("ok")

    async def receive(request):
        return web.Response(text=await slow(None))

    async def hook(s):
        await slow(None)

    def uses_the_tool(request):
        return call("slow") if len(request.messages) == 1 else "ok"

    async with serving(receive) as port:
        url = f"http://127.0.0.1:{port}"
        options = {
            "receiver": {"notify": url},
            "model": {"model": Scripted(slow, name="hung")},
            "tool": {"model": Scripted(uses_the_tool), "tools": [slow.tool]},
            "hooks": {"hooks": [hook]},
        }[party]
        daemon = await serve(App([Agent("hung", **options), Agent("other")], model=Scripted(ok)))
        for n in range(8):
            await daemon.client.send("hung", str(n), "go")
        await until(lambda: slow.started >= 5)
        await daemon.client.send("other", "k", "go")
        assert (await daemon.rested("other", "k")).result.text == "ok"
        assert f"workers wait for the {party}" in caplog.text

        slow.finish()
        for n in range(8):
            assert (await daemon.rested("hung", str(n))).result.text == "ok"


def test_each_slow_party_leaves_room_and_none_is_held_back_below_the_limit():
    first, second, capacity = Party("the model", "a"), Party("the tool", "b"), Capacity(500)
    capacity.review(499, [first] * 499)
    assert (capacity.room, capacity.put_off([first], 0)) == (500, None)
    capacity.review(600, [first] * 500 + [second] * 100)
    assert (capacity.room, list(capacity.full)) == (620, [first, second])
    assert [capacity.put_off([second], 0) for _ in range(2)] == [1000, 1004]


async def test_a_receiver_cannot_put_a_send_off_for_more_than_an_hour():
    async def receive(request):
        return web.Response(status=503, headers={"Retry-After": "999999999"})

    async with serving(receive) as port:
        url = f"http://127.0.0.1:{port}"
        h = harness(None, on("message", Patch(emit=Send(event(), url=url))))
        await h.send("go")
    assert h._instance.outbox[0].until - h._now == 3_600_000


async def test_a_model_cannot_put_its_retry_off_for_more_than_an_hour():
    h = harness([ModelError("busy", retryable=True, retry_after=9e8), "ok"])
    assert (await h.send("go")).status == "waiting"
    assert (await h.advance(3601)).result.text == "ok"


async def test_a_model_call_has_a_deadline_and_is_tried_once_more(monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_MODEL_SECONDS", "0.01")
    h = harness(endless := Slow())
    await h.send("go")
    state = await h.advance(60)
    assert (state.error.kind, endless.started, endless.cancelled) == ("timeout", 2, 2)
    assert "WAKELOOP_MAX_MODEL_SECONDS=0.01" in state.reason


async def test_running_out_of_files_is_a_wait_that_uses_up_no_retry(caplog):
    h = harness([OSError(errno.EMFILE, "Too many open files")] * 20 + ["ok"])
    await h.send("go")
    assert (await h.advance(60)).result.text == "ok"
    assert "ulimit -n" in caplog.text


@pytest.mark.parametrize("error", [Abort(), SystemExit(2), BaseExceptionGroup("g", [Abort()])])
@pytest.mark.parametrize("is_async", [False, True])
async def test_any_exception_of_a_tool_or_a_hook_is_an_ordinary_failure(error, is_async):
    def plain():
        raise error

    async def waits():
        await asyncio.sleep(0)
        raise error

    function = waits if is_async else plain
    state = await harness([call("f"), "ok"], tools=[Tool(function, name="f")]).send("go")
    assert (state.messages[2].is_error, state.outcome) == (True, "answered")
    state = await harness(None, lambda s: function()).send("go")
    assert (state.status, type(error).__name__ in state.reason) == ("failed", True)


def test_an_exit_in_a_tools_own_task_is_that_tools_error():
    async def exits():
        sys.exit(2)

    async def work():
        await asyncio.gather(exits())

    result = run_sync("go", model=Scripted([call("work"), "ok"]), tools=[work])
    assert (result.state.messages[2].text, result.text) == ("SystemExit: 2", "ok")


async def test_code_that_ignores_cancellation_is_abandoned_and_named(caplog, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_HOOK_SECONDS", "0.01")

    async def stubborn():
        await ignores_cancellation()

    timed = harness([call("stubborn"), "ok"], tools=[Tool(stubborn, timeout=0.01)])
    interrupted = harness([call("stubborn")], tools=[stubborn])

    async def interrupt():
        await interrupted.send("go", wait=False)
        await until(lambda: interrupted.state.running)
        await interrupted.interrupt()
        return await interrupted.settle()

    hooked = harness(None, ignores_cancellation)
    states = await asyncio.gather(timed.send("go"), interrupt(), hooked.send("go"))
    assert [each.outcome or each.status for each in states] == ["answered", "stopped", "failed"]
    assert "timed out" in states[0].messages[2].text
    assert caplog.text.count("The tool 'stubborn' ignores cancellation") == 2


async def test_slow_clean_up_after_a_tools_own_timeout_is_not_cut_short():
    async def careful():
        for _ in range(10):
            try:
                async with asyncio.timeout(0):
                    try:
                        await asyncio.Future()
                    finally:
                        await asyncio.sleep(0.12)
            except TimeoutError:
                await asyncio.sleep(0)
        return "whole"

    state = await harness([call("careful"), "ok"], tools=[careful]).send("go")
    assert state.messages[2].text == "whole"


async def test_a_thread_that_outlasts_its_timeout_is_counted_until_it_ends(caplog):
    go, name = threading.Event(), "The tool 'stuck'"
    stuck = Tool(lambda: go.wait(60), name="stuck", timeout=0.2)
    await harness([call("stuck"), "ok"], tools=[stuck]).send("go")
    assert (_tasks.abandoned[name], f"{name} is still running" in caplog.text) == (1, True)
    go.set()
    await until(lambda: not _tasks.abandoned[name])


BLOCKING = """
import asyncio, pathlib, sys, time
from wakeloop import *
from wakeloop.testing import Scripted

async def leave():
    async def now():
        sys.exit(2)
    await asyncio.gather(now())

async def block():
    pathlib.Path("blocked").touch()
    time.sleep(600)

def script(request):
    last = request.messages[-1]
    return ToolCall(last.text) if last.role == "user" else "ok"

app = App([Agent("agent", model=Scripted(script), tools=[leave, block])])
"""


async def test_no_tool_ends_the_daemon_and_a_second_signal_always_does(spawn, tmp_path):
    write_app(tmp_path, BLOCKING)
    daemon = await spawn(lease=10)
    assert (await daemon.client.send("agent", "k", "leave", wait=30)).result.text == "ok"
    await daemon.client.send("agent", "k", "block")
    await until((tmp_path / "blocked").exists)
    daemon.process.send_signal(signal.SIGINT)
    assert await daemon.stop() == 1
    assert "would not stop" in daemon.output


async def test_the_feed_follows_maxmemory_even_once_it_has_filled_redis(serve, tmp_path):
    agent = Agent("agent", model=Scripted(ok), hooks=[lambda s: Patch(ext={"inbox": []})])
    with RedisServer(tmp_path) as server, redis.Redis.from_url(server.url) as raw:
        daemon = await serve(App([agent]), redis=server.url)
        for n in range(8):
            await daemon.client.send_event("agent", "k", event(data=f"{n}{time.time()}" * 60_000))
        await daemon.state_when("agent", "k", lambda s: s.seq == 8)
        raw.config_set("maxmemory", "16mb")
        assert await daemon.engine.store.feed.fit()
        [feed] = raw.keys("*:feed")
        assert 0 < raw.xlen(feed) <= 4


@pytest.mark.parametrize(
    "command", ["FLUSHALL", "CLIENT KILL TYPE normal", "CLIENT KILL TYPE pubsub", "SCRIPT FLUSH"]
)
async def test_work_goes_on_whatever_happens_to_redis_during_a_tool_call(serve, tmp_path, command):
    def script(request):
        return call("slow") if request.messages[-1].text == "first" else "ok"

    slow = Slow()
    app = App([Agent("agent", model=Scripted(script), tools=[slow.tool])])
    with RedisServer(tmp_path) as server, redis.Redis.from_url(server.url) as raw:
        daemon = await serve(app, redis=server.url)
        await daemon.client.send("agent", "k", "first")
        await until(lambda: slow.started)
        raw.execute_command(*command.split())
        slow.finish()
        await daemon.client.send("agent", "k", "second")
        await daemon.state_when("agent", "k", lambda s: s.outcome and s.last.text == "ok")
        assert slow.started == 1
