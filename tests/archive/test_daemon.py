"""Instances move out of a running daemon's Redis, and nobody who uses them can tell."""

import base64
import random
import shutil

import pytest
import redis

from support import until
from support.agents import event
from support.archives import ANSWER, app, bytes_in, everything_about, objects_in, until_archived
from support.redis_server import RedisServer
from wakeloop import ApiError, SetupError, image, run
from wakeloop._core.instance import Address
from wakeloop._store.redis import mover

KEY = "octo/app#12 é:{x}"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def start(serve, folder):
    def start(app_=None, after=0.1, **options):
        return serve(app_ or app(), archive=str(folder), archive_after=after, **options)

    return start


@pytest.fixture
def archived(raw_redis, namespace):
    return lambda key=KEY: until_archived(raw_redis, namespace, key)


async def move_out(daemon, key=KEY):
    """Now, in a daemon that would not do it for an hour."""

    async def has_moved():
        await daemon.engine.store.mover.move_whole(Address("agent", key))
        return (await daemon.engine.store.origin(Address("agent", key))).is_archived

    await until(has_moved)


async def test_everything_reads_as_it_did_and_nothing_wakes(start, raw_redis, namespace):
    daemon = await start(after="1h")
    async with daemon.client as client:
        await client.send("agent", KEY, "hello", wait=30)
        await client.send_event("agent", KEY, event())
        await daemon.rested("agent", KEY, run=2)
        before, feed = await everything_about(client, KEY), f"{namespace}:{{0}}:feed"
        entries = await raw_redis.xrange(feed)
        await move_out(daemon)

        async with (await start(after="1h")).client as other:
            assert await everything_about(other, KEY) == before
        assert await everything_about(client, KEY) == before
        assert await raw_redis.xrange(feed) == entries
        kinds = {name.split(":")[2] for name in await raw_redis.keys(f"{namespace}:*:agent:octo*")}
        assert kinds == {"head", "guard"}
        assert [h["archived"] async for h in client.instances("agent")] == [before["state"].seq]

        copy = await client.fork("agent", KEY, "copy", at=2)
        assert copy.messages == before["states"][1].messages
        assert (await daemon.engine.store.origin(Address("agent", KEY))).is_archived


async def test_its_keys_in_redis_are_small_whatever_its_history(
    start, archived, raw_redis, namespace
):
    async with (await start()).client as client:
        for _ in range(20):
            await client.send("agent", KEY, "hello " * 500, wait=30)
    await archived()
    for name in await raw_redis.keys(f"{namespace}:*:agent:octo*"):
        assert await raw_redis.object("encoding", name) == "listpack"


async def test_it_wakes_on_another_daemon_with_its_ext_and_head_and_drops_duplicates(
    start, archived, raw_redis, namespace
):
    first = await start(role="ingest")
    await start()
    async with first.client as client:
        await client.set_ext("agent", KEY, {"plan": ["a", "b"]})
        assert await client.send_event("agent", KEY, event(id="once"))
        await first.rested("agent", KEY)
        await archived()
        assert not await client.send_event("agent", KEY, event(id="once"))
        assert await client.send_event("agent", KEY, event(id="twice"))
        state = await first.rested("agent", KEY, run=2)
        assert (state.ext["event"], state.ext["plan"], len(state.messages)) == (2, ["a", "b"], 4)
        await archived()
        assert [c["seq"] async for c in client.log("agent", KEY)] == list(range(1, state.seq + 1))


async def test_waking_brings_back_the_public_keys(start, raw_redis, namespace):
    daemon = await start(after="1h")
    head, ext = (f"{namespace}:{{0}}:{kind}:agent:{KEY}" for kind in ("head", "ext"))
    async with daemon.client as client:
        await client.send("agent", KEY, "hello", wait=30)
        before = await raw_redis.hgetall(head)
        await move_out(daemon)
        await client.set_ext("agent", KEY, {"new": 1})
    assert await raw_redis.hgetall(ext) == {"message": "1", "new": "1"}
    after = await raw_redis.hgetall(head)
    assert after.pop("archived") == before["seq"]
    assert after | {"seq": "", "updated": ""} == before | {"seq": "", "updated": ""}


async def test_it_wakes_on_a_timer_an_alias_and_an_approval(start, archived):
    daemon = await start(after="1h")
    async with daemon.client as client:
        for key in ("take an alias", "pay", "remind me"):
            await client.send("agent", key, key)
            await daemon.state_when("agent", key, lambda s: s.outcome or s.status == "waiting")
            await move_out(daemon, key)
        await daemon.state_when("agent", "remind me", lambda s: s.ext.get("timer") == 1)

        assert (await daemon.http("POST", "/webhooks/by-alias", data=b"")).status == 200
        assert (await daemon.rested("agent", "take an alias", run=2)).ext["event"] == 1

        (held,) = [each async for each in client.instances("agent", status="held")]
        assert (held["key"], held["held"][0]["args"]) == ("pay", {"amount": 5})
        await client.approve("agent", "pay", (await client.state("agent", "pay")).calls[0])
        assert (await daemon.rested("agent", "pay")).messages[2].text == "paid 5"
        assert not [each async for each in client.instances("agent", status="held")]


async def test_a_paused_one_keeps_its_inputs_while_it_is_archived(start, archived):
    daemon = await start()
    async with daemon.client as client:
        await client.send("agent", KEY, "hello", wait=30)
        await client.pause("agent", KEY)
        await client.send("agent", KEY, "while paused")
        await archived()
        await client.resume("agent", KEY)
        assert (await daemon.rested("agent", KEY, run=2)).messages[2].text == "while paused"


async def test_a_busy_log_keeps_only_its_tail_in_redis(start, raw_redis, namespace, folder):
    daemon, rng = await start(after="1h"), random.Random(1)
    async with daemon.client as client:
        values = [rng.randbytes(10_000).hex() for _ in range(80)]
        for value in values:
            await client.set_ext("agent", KEY, {"latest": value})

        async def is_short():
            return await raw_redis.xlen(f"{namespace}:{{0}}:log:agent:{KEY}") < 25

        await until(is_short)
        stored = [c["records"][0]["ext"]["latest"] async for c in client.log("agent", KEY)]
        assert stored == values
        assert (await client.state("agent", KEY, at=3)).ext["latest"] == values[2]

        other = await start(after="1h")
        folder.rename(folder.with_name("away"))
        assert (await other.client.state("agent", KEY)).ext["latest"] == values[-1]


async def test_a_large_value_is_stored_once_and_a_heavy_instance_is_not_cached(
    start, folder, monkeypatch
):
    monkeypatch.setattr(mover, "KEEP_REPLACED_MS", 0)
    daemon, address = await start(after="1h"), Address("agent", KEY)
    picture = b"\x89PNG" + random.Random(2).randbytes(1_000_000)
    async with daemon.client as client:
        for _ in range(4):
            await client.send("agent", KEY, [image(picture)], wait=30)
        await until(lambda: objects_in(folder) and not daemon.engine.journal.cached(address))
        await move_out(daemon)
        state = await client.send("agent", KEY, "and now?", wait=30)
    assert [base64.b64decode(m.content[0]["data"]) for m in state.messages[:8:2]] == [picture] * 4
    await until(lambda: 1_000_000 < bytes_in(folder) < 1_100_000)


async def test_while_the_archive_is_down_the_awake_go_on_and_the_archived_wait(
    start, folder, monkeypatch
):
    monkeypatch.setenv("WAKELOOP_MAX_ACTIVE_INSTANCES", "1")
    daemon = await start(after="1h")
    async with daemon.client as client:
        for key in ("asleep", "woken"):
            await client.send("agent", key, "hello", wait=30)
            await move_out(daemon, key)
        await client.send("agent", "woken", "again", wait=30)
        away = folder.rename(folder.with_name("away"))
        daemon.engine.journal.forget(Address("agent", "woken"))

        await client.send("agent", "asleep", "are you there?")
        for key in ("woken", "new"):
            assert (await client.send("agent", key, "go on", wait=30)).result.text == ANSWER
        await until(lambda: daemon.engine.store.archive.problem)
        ready = await daemon.http("GET", "/readyz")
        assert (ready.status, ready.json["archive"]) == (200, "down")
        assert "Is it mounted?" in (await client.overview())["archive_problem"]
        assert {h["status"] async for h in client.instances("agent")} == {"idle"}
        assert (await daemon.api("GET", "/v1/agents/agent/asleep/log")).status == 503
        assert not folder.exists()

        away.rename(folder)
        assert (await daemon.rested("agent", "asleep", run=2)).messages[2].text == "are you there?"
        assert (await daemon.http("GET", "/readyz")).json["archive"] == "ok"


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "corrupt"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?!"), "corrupt"),
        (lambda path: path.write_bytes(b""), "corrupt"),
    ],
)
async def test_a_damaged_object_fails_its_instance_alone(start, folder, damage, word):
    daemon = await start(after="1h")
    async with daemon.client as client:
        await client.send("agent", "hurt", "hello", wait=30)
        await move_out(daemon, "hurt")
        (path,) = objects_in(folder)
        await client.send("agent", "whole", "hello", wait=30)
        await move_out(daemon, "whole")
        damage(path)

        await client.send("agent", "hurt", "again")
        assert (await client.send("agent", "whole", "again", wait=30)).run_number == 2

        async def failed():
            return [each async for each in client.instances("agent", status="failed")]

        (head,) = await until(failed)
        assert f"agent 'hurt' from the archive: {path} is {word}" in head["reason"]
        assert (await daemon.http("GET", "/readyz")).json["archive"] == "ok"
        await client.delete("agent", "hurt")
        assert not path.parent.exists()


async def test_rm_and_retain_remove_what_is_archived(start, archived, folder, raw_redis, namespace):
    daemon = await start()
    async with daemon.client as client:
        for key in ("removed", "expired"):
            await client.send("agent", key, "hello", wait=30)
            await archived(key)
        await client.delete("agent", "removed")
        assert len({path.parent for path in objects_in(folder)}) == 1
        assert len((await client.send("agent", "removed", "anew", wait=30)).messages) == 2

        await start(app(retain="0.2s"))
        await until(lambda: _has_none(client))
    await until(lambda: not objects_in(folder))
    assert not await raw_redis.keys(f"{namespace}:*:agent:*")


async def _has_none(client):
    return not [each async for each in client.instances("agent")]


@pytest.mark.parametrize("with_archive", [False, True])
async def test_every_commit_that_a_capped_log_lists_can_be_shown_and_explained(
    serve, start, with_archive
):
    capped = app(max_log=10)
    daemon = await (start(capped, after="1h") if with_archive else serve(capped))
    async with daemon.client as client:
        for run_number in range(1, 19):
            await client.send("agent", KEY, f"message {run_number}", wait=30)
            if with_archive and run_number % 4 == 0:
                await move_out(daemon)
            if run_number % 6 == 0:
                found = await everything_about(client, KEY)
                seqs = [commit["seq"] for commit in found["log"]]
                assert [state.seq for state in found["states"]] == seqs
                assert 10 <= len(seqs) < 20
        assert seqs[0] > 10
        with pytest.raises(ApiError, match="max_log"):
            await client.state("agent", KEY, at=5)


async def test_instances_from_before_there_was_an_archive_move_too(serve, start, archived):
    early = await serve(app())
    await early.client.send("agent", KEY, "hello", wait=30)
    await start()
    await archived()
    with pytest.raises(ApiError, match="--archive"):
        await early.client.state("agent", KEY, at=1)
    await early.client.send("agent", "other", "hello")
    await archived("other")


async def test_a_daemon_without_the_archive_refuses_to_start(serve, start, folder, tmp_path):
    await start()
    with pytest.raises(SetupError, match=f"keeps instances in the archive {folder}.*--archive"):
        await serve(app())
    with pytest.raises(SetupError, match=f"not the archive.*last at {folder}"):
        await serve(app(), archive=str(tmp_path / "another"))
    assert not (tmp_path / "another").exists()
    await serve(app(), archive=str(shutil.copytree(folder, tmp_path / "moved")))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"archive": "gs://bucket"}, "a folder or s3://BUCKET/PREFIX"),
        ({"archive": "s3://"}, "a folder or s3://BUCKET/PREFIX"),
        ({"archive": "s3://key:hidden@bucket"}, "AWS_ACCESS_KEY_ID"),
        ({"archive": __file__}, "Cannot write to the archive"),
        ({"archive_after": "soon"}, "--archive-after is a time"),
    ],
)
async def test_a_wrong_option_is_named(serve, options, complaint):
    with pytest.raises(SetupError, match=complaint) as caught:
        await serve(app(), **options)
    assert "hidden" not in str(caught.value)


async def test_run_finds_the_archive_by_itself(start, redis_url, namespace):
    daemon = await start(after="1h")
    await daemon.client.send("agent", KEY, "hello", wait=30)
    await move_out(daemon)
    await daemon.engine.drain()
    (agent,) = app().agents
    result = await run("again", agent=agent, store=redis_url, namespace=namespace, key=KEY)
    assert len(result.state.messages) == 4


async def test_a_redis_that_is_filling_up_gets_a_warning(serve, tmp_path, caplog):
    with RedisServer(tmp_path, "--maxmemory", "20mb") as server:
        with redis.Redis.from_url(server.url) as client:
            for n in range(140):
                client.set(f"ballast{n}", b"x" * 98_000)
        await serve(app(), redis=server.url)
        await until(lambda: "Pass --archive" in caplog.text)
