"""From format 1 to format 2, with the release's daemons still running."""

import signal

import pytest

from release import dump
from release.waiting import APP, Receiver, assert_each_goes_on, states
from support import ROOT, until
from support.archives import until_archived
from support.daemons import write_app
from support.proxy import Proxy
from support.redis_server import RedisServer
from support.release import release
from wakeloop._config import Limits
from wakeloop._core.errors import StoreError
from wakeloop._store.redis.store import RedisStore

__all__ = ["release"]

SIGNING_APP = """
from wakeloop import Agent, App, env
from wakeloop.testing import Scripted

app = App([Agent("agent", model=Scripted(lambda _: env("WHO")))])
"""


@pytest.fixture
def daemons(spawn, release, tmp_path):
    write_app(tmp_path, SIGNING_APP)

    def start(who, *options, **more):
        env = {"WHO": who, **(release.env if who == "old" else {})}
        return spawn(*options, env=env, **more)

    return start


async def answer(daemon, key="key"):
    async with daemon.client as client:
        return (await client.send("agent", key, "who is there?", wait=30)).result.text


async def test_a_new_daemon_takes_events_at_once_and_runs_agents_when_the_old_have_stopped(
    daemons, raw_redis, redis_url, namespace, tmp_path, wakeloop, release
):
    old = await daemons("old")
    assert await answer(old) == "old"
    new = await daemons("new", "--archive", tmp_path / "archive", "--archive-after", "0.1s")
    await until(lambda: "1 daemon(s) of an earlier release" in new.output)
    assert (await new.http("GET", "/readyz")).status == 200
    assert [await answer(new, key) for key in ("key", "other")] == ["old", "old"]
    assert await raw_redis.hget(f"{namespace}:meta", "format") == "1"
    assert not await raw_redis.hget(f"{namespace}:{{0}}:head:agent:key", "archived")
    store = await RedisStore.open(redis_url, namespace, Limits())
    with pytest.raises(StoreError, match="earlier release are still running"):
        await store.require_current_format()
    await store.close()

    await old.stop()
    await until_archived(raw_redis, namespace, "key")
    assert await answer(new) == "new"
    assert len((await new.client.state("agent", "key")).messages) == 6

    where = ("--redis", redis_url, "--namespace", namespace)
    for command in (("serve", "app.py", "--port", 0), ("export",)):
        refused = await wakeloop(*command, *where, env=release.env | {"WHO": "old"})
        assert (refused.returncode, "has format 2" in refused.stderr) == (1, True)
    exported = (await wakeloop("export", *where)).stdout
    refused = await wakeloop("import", "--redis", redis_url, input=exported, env=release.env)
    assert (refused.returncode, "has format 2" in refused.stderr) == (1, True)


async def test_an_old_daemon_that_was_cut_off_during_the_upgrade_can_harm_nothing(
    daemons, raw_redis, redis_url, namespace, tmp_path
):
    async with Proxy(int(redis_url.rpartition(":")[2])) as proxy:
        old = await daemons("old", redis=proxy.url)
        assert await answer(old, "archived") == "old"
        proxy.cut()
        new = await daemons("new", "--archive", tmp_path / "archive", "--archive-after", "0.1s")
        await until_archived(raw_redis, namespace, "archived")
        assert await answer(new, "written") == "new"
        new.process.send_signal(signal.SIGSTOP)
        proxy.mend()

        async def is_back():
            return (await old.http("GET", "/readyz")).status == 200

        await until(is_back)
        for key in ("archived", "written"):
            head, path = f"{namespace}:{{0}}:head:agent:{key}", f"/v1/agents/agent/{key}"
            before = await raw_redis.hgetall(head)
            for method, ending in (("GET", ""), ("GET", "/log"), ("DELETE", "")):
                assert (await old.api(method, path + ending)).status >= 500
            await old.client.send("agent", key, "through the old one")
            await until(lambda key=key: f"agent '{key}': its worker crashed" in old.output)
            assert await raw_redis.hgetall(head) == before
        await old.kill()

    new.process.send_signal(signal.SIGCONT)
    for key in ("archived", "written"):
        state = await new.rested("agent", key, run=2)
        assert [m.text for m in state.messages[2:]] == ["through the old one", "new"]


async def test_every_instance_of_a_format_1_store_goes_on_after_a_stay_in_the_archive(
    spawn, tmp_path, tmp_path_factory
):
    fixture = (ROOT / "tests" / "fixtures" / "format-1-store.jsonl").read_text()
    with RedisServer(tmp_path_factory.mktemp("valkey")) as server:
        async with Receiver().serving() as receiver:
            dump.load(fixture, server.url, receiver.url)

            def serve(role, **env):
                options = ["--redis", server.url, "--role", role, "--archive", tmp_path / "archive"]
                options += ["--archive-after", "0.1s"]
                return spawn(*options, redis=None, app=APP, env={"CARRY_ON": "1", **env}, lease=2)

            async def all_have_moved():
                heads = [head async for head in client.instances("agent", status="waiting")]
                return all(head["archived"] == head["seq"] for head in heads)

            async with (mover := await serve("ingest")).client as client:
                before = await states(mover)
                await until(all_have_moved)
                assert await states(mover) == before
            await mover.kill()
            receiver.accepted = []
            await assert_each_goes_on(await serve("all", PULL="1"), receiver)
