"""Waits, broadcasts and removal in a real daemon."""

from contextlib import asynccontextmanager

import pytest

from support import until
from support.daemons import SECRET, write_app
from support.topologies import Cluster
from wakeloop import Agent, App, Route, ToolCall
from wakeloop._config import Limits
from wakeloop._core.errors import StoreError
from wakeloop._store.redis.store import RedisStore
from wakeloop.testing import Scripted
from wakeloop_hooks import wait_for
from wakeloop_sources import Webhook

pytestmark = pytest.mark.anyio

APP = """
    import anyio, os, pathlib, signal
    from wakeloop import Agent, App, Patch, Route, ToolCall
    from wakeloop.testing import Scripted
    from wakeloop_hooks import wait_for
    from wakeloop_sources import Webhook
    from wakeloop._store.mailbox import Mailbox

    def die_in(method, after=0):
        original, calls = getattr(Mailbox, method), []
        async def dying(*args, **options):
            calls.append(1)
            if len(calls) > after:
                os.kill(os.getpid(), signal.SIGKILL)
            return await original(*args, **options)
        setattr(Mailbox, method, dying)

    if where := os.environ.get("DIE_IN"):
        die_in(where, after=80 * (where == "event"))

    def script(request):
        first = len(request.messages) == 1
        return ToolCall("wait_for_event", args={"types": ["done"]}) if first else "Heard."

    async def hold(s):
        while s.change.kind == "response" and pathlib.Path("hold").exists():
            await anyio.sleep(0.01)

    def closing(s):
        return Patch(remove=True) if s.event and s.event.type == "closed" else None

    source = Webhook(secret="secret-for-tests")
    dev = Agent("dev", model=Scripted(script), hooks=[hold, wait_for(source)])
    crowd = Agent("crowd", model=Scripted(lambda _: "Yes."), hooks=closing)
    app = App([dev, crowd], routes=[
        Route(source, to=crowd, types="all", broadcast=True),
        Route(source, to=crowd, types="closed", create=False),
    ])
"""


def script(request):
    call = ToolCall("wait_for_event", args={"types": ["done"], "facts": {"sha": "abc"}})
    return call if len(request.messages) == 1 else request.messages[-1].text


def app(name="dev", **options):
    source = Webhook(secret=SECRET)
    agent = Agent(name, model=Scripted(script), hooks=wait_for(source), **options)
    return App([agent], routes=[Route(source, to=agent, types="all", broadcast=True)])


async def waiting(daemon, key, agent="dev"):
    async with daemon.client as client:
        await client.send(agent, key, "Wait.")

    async def has_looked_back():
        return await daemon.records(agent, key, "sent")

    await daemon.state_when(agent, key, lambda s: s.subscriptions)
    await until(has_looked_back)


async def done(daemon, id="1", type="done", **more):
    headers = {"Idempotency-Key": id}
    return await daemon.webhook(f"type={type}", headers, json={"sha": "abc", **more})


async def summary(daemon, id):
    async with daemon.client as client:
        return (await client.why_event(id))["summary"]


async def test_the_api_says_what_is_awaited_and_what_became_of_each_event(serve):
    daemon = await serve(app())
    assert (await done(daemon, "early")).json["status"] == "ignored"
    assert "No instance of 'dev' was waiting for it" in await summary(daemon, "early")

    await waiting(daemon, "a")
    [wait] = (await daemon.api("GET", "/v1/agents/dev/a")).json["waiting"]
    assert (wait["kind"], wait["text"]) == ("event", "an event done from webhook with sha=abc")
    assert wait["until"]
    assert wait["call"]

    async with daemon.client as client:
        await client.pause("dev", "a")
        assert (await done(daemon)).json["events"][0]["instances"] == [{"agent": "dev", "key": "a"}]
        assert "It is pending for dev 'a'" in await summary(daemon, "1")
        await client.resume("dev", "a")
    await daemon.rested("dev", "a")
    assert "It matched a subscription of dev 'a'" in await summary(daemon, "1")

    await done(daemon, "2", "all")

    async def is_told():
        return "It was applied to dev 'a'" in await summary(daemon, "2")

    await until(is_told)


async def test_a_wait_survives_the_archive_an_export_and_a_rename(
    serve, wakeloop, redis_url, namespace, tmp_path, raw_redis
):
    first = await serve(app(), archive=str(tmp_path / "archive"), archive_after=0.1)
    await waiting(first, "a")

    async def is_archived():
        return not await raw_redis.exists(f"{namespace}:{{0}}:log:dev:a")

    await until(is_archived)
    exported = await wakeloop("export", "--redis", redis_url, "--namespace", namespace)
    copy = ["--redis", redis_url, "--namespace", f"{namespace}-2", "--shards", 3]
    imported = await wakeloop("import", "-", *copy, input=exported.stdout)
    assert imported.returncode == 0, imported.stderr
    second = await serve(app("coder", formerly="dev"), namespace=f"{namespace}-2")

    for daemon, agent in ((first, "dev"), (second, "coder")):
        await done(daemon)
        assert "abc" in (await daemon.rested(agent, "a")).result.text


async def test_erase_takes_an_instance_s_events_out_of_the_recent_ones(serve):
    daemon = await serve(app())
    await waiting(daemon, "a")
    await done(daemon, name="Ada")
    await done(daemon, "2", "other", name="Bob")
    async with daemon.client as client:
        await client.erase("dev", "a")
    [kept] = [event async for _, event in daemon.engine.store.audiences.recent("dev", 0)]
    assert b"Bob" in kept


async def test_an_export_has_the_events_that_are_queued(wakeloop, redis_url, namespace):
    async with closing(await RedisStore.open(redis_url, namespace, Limits())) as store:
        await store.audiences.enqueue("1", b'{"agent":"dev"}')
    exported = await wakeloop("export", "--redis", redis_url, "--namespace", namespace)
    copy = f"{namespace}-2"
    await wakeloop("import", "-", "--redis", redis_url, "--namespace", copy, input=exported.stdout)
    async with closing(await RedisStore.open(redis_url, copy, Limits())) as store:
        assert [each async for each in store.audiences.queued()] == [("1", b'{"agent":"dev"}')]


@asynccontextmanager
async def closing(store):
    try:
        yield store
    finally:
        await store.close()


@pytest.mark.parametrize("redact", [None, lambda text: text.replace("Ada", "NAME")])
async def test_spooled_events_reach_subscribers_and_everyone(serve, monkeypatch, redact):
    async def away(*_):
        raise StoreError("Redis is away.")

    daemon = await serve(app(redact=redact))
    await waiting(daemon, "a")
    monkeypatch.setattr(daemon.daemon.service.router, "store", away)
    assert (await done(daemon, name="Ada")).json["status"] == "spooled"
    assert (await done(daemon, "2", "all")).json["status"] == "spooled"
    state = await daemon.state_when("dev", "a", lambda s: s.outcome and s.inbox)
    assert ("NAME" if redact else "Ada") in state.result.text


@pytest.fixture
def cluster_url(tmp_path):
    with Cluster(tmp_path / "cluster", replicas=0) as cluster:
        yield cluster.url


async def test_on_a_cluster(cluster_url, serve):
    daemon = await serve(app(), redis=cluster_url)
    for key in "abcdef":
        await waiting(daemon, key)
    await done(daemon)
    await done(daemon, "2", "all")
    for key in "abcdef":
        await daemon.state_when("dev", key, lambda s: s.outcome and s.inbox)


async def test_an_early_event_is_heard_though_the_daemon_dies_before_it_looks_back(spawn, tmp_path):
    write_app(tmp_path, APP)
    (tmp_path / "hold").touch()
    doomed = await spawn(env={"DIE_IN": "look_back"})
    async with doomed.client as client:
        await client.send("dev", "a", "Wait.")
    await doomed.state_when("dev", "a", lambda s: s.run_number)
    assert (await done(doomed)).json["status"] == "ignored"
    (tmp_path / "hold").unlink()
    await until(lambda: doomed.process.poll() is not None)

    assert (await (await spawn()).rested("dev", "a")).result.text == "Heard."


async def test_a_broadcast_and_a_removal_go_on_after_a_kill(spawn, tmp_path):
    write_app(tmp_path, APP)
    doomed, keys = await spawn(env={"DIE_IN": "event"}), [str(number) for number in range(100)]
    async with doomed.client as client:
        for key in keys:
            await client.send("crowd", key, "Hello.")
        await client.send("crowd", "closing", "Hello.")
    assert (await doomed.webhook("type=closed&key=nobody", json={})).json["status"] == "ignored"
    assert (await doomed.webhook("type=closed&key=closing", json={})).json["status"] == "stored"
    assert (await done(doomed, type="all")).json["status"] == "stored"
    await until(lambda: doomed.process.poll() is not None)

    daemon = await spawn()
    for key in keys:
        assert len((await daemon.state_when("crowd", key, lambda s: s.inbox)).inbox) == 1

    async def is_gone():
        return (await daemon.api("GET", "/v1/agents/crowd/closing")).status == 404

    await until(is_gone)
