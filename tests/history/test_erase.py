"""`erase`: an instance goes with its descendants and traces, and nothing else does."""

import asyncio
import json

import pytest
import redis.asyncio

from support import free_port, until
from support.agents import Slow, call, event, on
from support.contents import archived, everything_in
from support.daemons import SECRET, TOKEN
from support.redis_server import RedisServer
from support.topologies import Cluster
from wakeloop import Agent, ApiError, App, Patch, Route, Send, StoreError
from wakeloop._engine.retention import Retention
from wakeloop._store.archive.layout import INSTANCES
from wakeloop._store.redis.erasing import Traces
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver
from wakeloop_sources import Webhook


def delegating(to):
    def script(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call(to, task=last.text)

    return Scripted(script)


def app(last=None, **options):
    """`lead` hands each text to `middle`, and that to `last`."""
    last = Agent("last", model=Scripted(last or (lambda request: request.messages[-1].text)))
    middle = Agent("middle", model=delegating("last"), agents=[last])
    agents = [
        Agent(name, model=delegating("middle"), agents=[middle], hooks=[deliver()], **options)
        for name in ("lead", "twin")
    ]
    return App(agents, routes=[Route(Webhook(SECRET), to="lead")])


async def left(daemon):
    """Each instance's agent, and the first part of its key."""
    client, found = daemon.client, []
    for agent in daemon.engine.agents:
        found += [(agent, head["key"].split("/")[0]) async for head in client.instances(agent)]
    return sorted(found)


def family(key, root="lead"):
    return sorted([(root, key), ("middle", key), ("last", key)])


async def feed_of(daemon):
    feed, found = daemon.engine.store.feed, []
    for shard in range(daemon.engine.store.shards):
        found += await feed.read(shard, "0-0", 10_000, wait=False)
    return found


async def empty_the_feed(daemon):
    await Traces(daemon.engine.store).drop_from_feed(lambda _: True)


@pytest.fixture
def stored(raw_redis, namespace):
    return lambda: everything_in(raw_redis, namespace)


async def test_a_note_that_another_daemon_has_yet_to_write_goes_too(serve, stored):
    accepting, erasing = await serve(app()), await serve(app())
    await accepting.webhook("key=k", {"Idempotency-Key": "private-id"}, data="private")
    await accepting.rested("lead", "k")
    assert (await erasing.client.erase("lead", "k"))["delivery_notes"] == 1
    assert "private" not in await stored()


async def test_an_instance_goes_with_its_family_and_traces(serve, stored):
    daemon = await serve(app(), shards=2)
    client = daemon.client
    for key, text in (("ann", "private"), ("anna", "public")):
        await daemon.webhook(f"key={key}", {"Idempotency-Key": f"{text}-id"}, data=text)
        await daemon.rested("lead", key)
    await client.send("twin", "ann", "public", wait=30)
    await client.fork("lead", "ann", "copy")
    await client.fork("lead", "copy", "copy2")
    await client.resume("lead", "copy2")
    await client.send("lead", "copy2", "private again", wait=30)
    await daemon.engine.store.link("lead", ["private-alias"], "ann", 60_000)
    before = await left(daemon)

    listed = await client.erase("lead", "ann", dry_run=True)
    assert await left(daemon) == before
    erased = await client.erase("lead", "ann")

    assert erased["instances"] == listed["instances"]
    relations = sorted(each["relation"] for each in erased["instances"])
    assert relations == ["fork"] * 2 + ["named"] + ["sub-agent"] * 4
    assert (erased["delivery_notes"], erased["warnings"]) == (1, [])
    assert await left(daemon) == sorted(family("anna") + family("ann", "twin"))
    everything = await stored()
    assert "public-id" in everything
    assert "private" not in everything
    assert "erasing" not in everything


@pytest.mark.parametrize("has_feed", [True, False])
async def test_descendants_are_found_after_rm_has_removed_those_between(has_feed, serve, stored):
    daemon = await serve(app(max_log=2))
    client = daemon.client
    await client.send("lead", "k", "private", wait=30)
    await client.send("twin", "k", "public", wait=30)
    await client.fork("lead", "k", "copy")
    await client.fork("lead", "copy", "copy2")
    await client.resume("lead", "copy2")
    await client.send("lead", "copy2", "more", wait=30)
    middles = [head["key"] async for head in client.instances("middle", search="k/")]
    for address in (("lead", "k"), ("lead", "copy"), *(("middle", key) for key in middles)):
        await client.delete(*address)
    await client.send("lead", "copy", "a stranger with the key of a removed fork", wait=30)
    await client.fork("lead", "copy", "strangers-copy")
    if not has_feed:
        await empty_the_feed(daemon)

    await client.erase("lead", "k")
    assert await left(daemon) == sorted(
        [("twin", "k"), ("last", "k"), ("lead", "strangers-copy"), *family("copy")]
    )
    assert "private" not in await stored()


async def test_a_fork_of_format_1_is_found_by_its_log(serve, raw_redis, namespace):
    daemon = await serve(app())
    await daemon.client.send("lead", "k", "private", wait=30)
    await daemon.client.fork("lead", "k", "copy")
    assert await raw_redis.hdel(f"{namespace}:{{0}}:head:lead:copy", "forked_from")
    await empty_the_feed(daemon)
    await daemon.client.erase("lead", "k")
    assert await left(daemon) == []


@pytest.mark.parametrize("key", ["k" * 512, "a/b*[c]\n é"], ids=["longest", "odd"])
async def test_any_key_can_be_erased(key, serve):
    daemon = await serve(app())
    await daemon.client.send("lead", key, "private", wait=30)
    assert len((await daemon.client.erase("lead", key))["instances"]) == 3
    assert await left(daemon) == []


async def test_a_family_at_work_is_stopped_and_does_not_come_back(serve, stored):
    slow = Slow()
    daemon = await serve(app(slow))
    await daemon.client.send("lead", "k", "private")
    await until(lambda: slow.started)
    await daemon.client.erase("lead", "k")
    await until(lambda: slow.cancelled and not daemon.engine.workers)
    assert await left(daemon) == []
    assert "private" not in await stored()


async def test_the_parent_of_an_erased_sub_agent_is_told(serve):
    slow = Slow()
    daemon = await serve(app(slow))
    await daemon.client.send("lead", "k", "go")
    await until(lambda: slow.started)
    (child,) = (await daemon.client.state("lead", "k")).children.values()
    await daemon.client.erase("middle", child.key)
    assert (await daemon.rested("lead", "k")).result.text == "The sub-agent was deleted."
    assert await left(daemon) == [("lead", "k")]


async def test_dead_letters_and_pending_inputs_go(serve, stored, monkeypatch, unused_url):
    monkeypatch.setenv("WAKELOOP_MAX_SEND_ATTEMPTS", "1")
    post = on("message", lambda s: Patch(emit=Send(event(text=s.last.text), url=unused_url)))
    daemon = await serve(App([Agent("a", model=Scripted(lambda _: "ok"), hooks=[post])]))
    client = daemon.client
    for key, text in (("k", "private"), ("other", "public")):
        await client.send("a", key, text)

    async def both_are_dead():
        return len(await client.dead_letters()) == 2

    await until(both_are_dead)
    await client.pause("a", "k")
    await client.send("a", "k", "private and pending")
    assert (await client.erase("a", "k"))["dead_letters"] == 1
    assert [each["key"] for each in await client.dead_letters()] == ["other"]
    assert "private" not in await stored()


@pytest.fixture
def unused_url():
    return f"http://127.0.0.1:{free_port()}/"


@pytest.mark.parametrize(
    ("owner", "step", "calls"),
    [(Retention, "remove", 1), (Traces, "drop_from_feed", 0), (Traces, "drop_notes", 0)],
)
async def test_an_erase_that_was_cut_short_is_finished_by_the_next(
    owner, step, calls, serve, stored, monkeypatch
):
    daemon = await serve(app())
    await daemon.webhook("key=k", {"Idempotency-Key": "private-id"}, data="private")
    await daemon.rested("lead", "k")
    original, made = getattr(owner, step), []

    async def failing(*args):
        if len(made) == calls:
            raise StoreError("The connection was lost.")
        made.append(await original(*args))

    monkeypatch.setattr(owner, step, failing)
    with pytest.raises(ApiError, match="was lost"):
        await daemon.client.erase("lead", "k")
    monkeypatch.setattr(owner, step, original)

    erased = await (await serve(app())).client.erase("lead", "k")
    assert len(erased["instances"]) == 3
    assert await left(daemon) == []
    assert "private" not in await stored()


async def test_a_feed_reader_goes_on_and_can_resume_from_an_erased_entry(serve):
    daemon = await serve(app())
    client, seen = daemon.client, []
    await client.send("lead", "k", "private", wait=30)
    erased_id = (await feed_of(daemon))[1].id

    async def follow(after, into):
        async with client.feed(after=after) as feed:
            async for commit in feed:
                into.append((commit["agent"], commit["key"], commit["status"]))
                if into[-1] == ("lead", "next", "idle"):
                    return

    following = asyncio.create_task(follow("0", seen))
    await until(lambda: ("lead", "k", "idle") in seen)
    await client.erase("lead", "k")
    await client.send("lead", "next", "public")
    await following
    await follow(erased_id, resumed := [])

    assert resumed == seen[-len(resumed) :]
    assert {status for _, key, status in resumed if key[0] == "k"} == {"deleted"}


async def test_a_rewritten_file_of_redis_has_nothing_of_it(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    with RedisServer(folder) as server:
        daemon = await serve(app(), redis=server.url)
        async with redis.asyncio.from_url(server.url) as raw:
            await raw.config_set("rdbcompression", "no")
            for key, text in (("k", "private"), ("other", "public")):
                await daemon.client.send("lead", key, text, wait=30)
            [feed] = await raw.keys("*:feed")
            [(_, fields)] = await raw.xrevrange(feed, count=1)
            for _ in range(1200):  # more than one step copies
                await raw.xadd(feed, fields)
            others = [entry for entry in await feed_of(daemon) if entry.address.key[0] == "o"]

            await daemon.client.erase("lead", "k")
            assert (await feed_of(daemon))[:-3] == others
            assert await raw.ttl(feed) == -1
            saved = b"".join([await raw.dump(key) for key in await raw.keys()])
            assert (b"public" in saved, b"private" in saved) == (True, False)


async def test_a_consumer_group_keeps_its_place(serve, raw_redis, namespace):
    daemon, feed = await serve(app()), f"{namespace}:{{0}}:feed"
    await daemon.client.send("lead", "k", "private", wait=30)
    await raw_redis.xgroup_create(feed, "mine", "0")
    [warning] = (await daemon.client.erase("lead", "k"))["warnings"]
    assert "consumer groups" in warning
    [(_, entries)] = await raw_redis.xreadgroup("mine", "me", {feed: ">"})
    assert [fields["status"] for _, fields in entries] == ["deleted"] * 3


async def test_a_full_redis_can_be_erased_from(serve, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("full")) as server:
        daemon = await serve(app(), redis=server.url)
        await daemon.client.send("lead", "k", "private", wait=30)
        async with redis.asyncio.from_url(server.url) as raw:
            await raw.config_set("maxmemory", 1)
        [warning] = (await daemon.client.erase("lead", "k"))["warnings"]
        assert "no room" in warning
        assert await left(daemon) == []


async def test_archived_objects_go(serve, tmp_path, stored):
    folder = tmp_path / "archive"
    daemon = await serve(app(), archive=str(folder), archive_after=0.1)
    await daemon.client.send("lead", "k", "private", wait=30)
    await daemon.client.fork("lead", "k", "copy")
    await daemon.client.resume("lead", "copy")
    await daemon.client.send("twin", "k", "public", wait=30)
    await archived(daemon)
    before = list(folder.rglob(f"{INSTANCES}/*/*"))
    await empty_the_feed(daemon)

    erased = await daemon.client.erase("lead", "k")
    assert (len(erased["instances"]), erased["warnings"]) == (4, [])
    kept = [each for each in before if any(path.is_file() for path in each.rglob("*"))]
    assert (len(before), len(kept)) == (7, 3)
    assert (await daemon.client.state("twin", "k")).result.text == "public"
    assert "private" not in await stored()


async def test_a_renamed_agent_is_erased_by_its_present_name(serve):
    model = Scripted(lambda _: "ok")
    await (await serve(App([Agent("old", model=model)]))).client.send("old", "k", "go", wait=30)
    daemon = await serve(App([Agent("new", model=model, formerly=["old"])]))
    await daemon.client.fork("new", "k", "copy")
    erased = await daemon.client.erase("new", "k")
    assert [(x["agent"], x["key"]) for x in erased["instances"]] == [("new", "copy"), ("new", "k")]
    assert await left(daemon) == []


async def test_a_prefix_is_erased_on_a_cluster(serve, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), replicas=0) as cluster:
        daemon = await serve(app(), redis=cluster.url)
        for key in ("org-1", "org-2", "org-3", "other"):
            await daemon.client.send("lead", key, key.replace("org", "private"), wait=30)
        await daemon.client.fork("lead", "org-2", "copy")
        erased = await daemon.client.erase("lead", prefix="org-")
        assert len(erased["instances"]) == 10
        assert await left(daemon) == family("other")
        assert not any(b"private" in entry.commit.records for entry in await feed_of(daemon))


@pytest.mark.parametrize(
    ("agent", "body", "status"),
    [
        ("lead", {}, 400),
        ("lead", {"prefix": ""}, 400),
        ("lead", {"key": "k", "prefix": "k"}, 400),
        ("lead", {"key": "k", "dryrun": True}, 400),
        ("leed", {"key": "k"}, 404),
    ],
)
async def test_an_unclear_request_erases_nothing(agent, body, status, serve):
    daemon = await serve(app())
    await daemon.client.send("lead", "k", "go", wait=30)
    assert (await daemon.api("POST", f"/v1/agents/{agent}/erase", json=body)).status == status
    assert await left(daemon) == family("k")


async def test_the_command_lists_and_asks(serve, wakeloop):
    daemon = await serve(app())
    await daemon.client.send("lead", "k", "go", wait=30)
    env = {"WAKELOOP_URL": daemon.url, "WAKELOOP_TOKEN": TOKEN}

    refused = await wakeloop("erase", "lead", "k", env=env, input="\n")
    assert (refused.returncode, refused.stdout.count("sub-agent")) == (1, 2)
    assert await left(daemon) == family("k")
    done = await wakeloop("erase", "lead", "--prefix", "k", env=env, input="y\n")
    assert "Erased 3 instance(s)" in done.stdout
    assert "backups" in done.stdout
    assert await left(daemon) == []
    again = await wakeloop("erase", "lead", "k", "--yes", "--json", env=env)
    assert json.loads(again.stdout)["instances"] == []
