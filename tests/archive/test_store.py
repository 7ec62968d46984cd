"""Moves that race or are cut short, garbage, and blobs: in a folder, on S3 and on a Cluster."""

import os
from pathlib import Path

import platformdirs
import pytest

from bench import s3
from support import free_port, until
from support.proxy import Proxy
from support.topologies import Cluster
from wakeloop import SetupError, _conda
from wakeloop._config import Limits
from wakeloop._core.instance import Address
from wakeloop._store.base import ArchiveDown, Entry, Input, Lane, Owner, Release, Unreadable, Write
from wakeloop._store.redis import mover
from wakeloop._store.redis.collector import ORPHAN_AGE_MS
from wakeloop._store.redis.store import RedisStore
from wakeloop._tasks import background

A = Address("agent", "../a:{b} é\n" + "long" * 100)
HEAD = {"usage": "{}", "result": "null"}


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    cache = platformdirs.user_cache_path("wakeloop") / "seaweedfs"
    weed = _conda.install(cache, "weed", "seaweedfs=4.18")
    with s3.serving(weed, tmp_path_factory.mktemp("s3"), free_port) as port:
        yield port


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), replicas=0) as cluster:
        yield cluster


@pytest.fixture(params=["folder", "s3", "cluster"])
async def store(request, redis_url, namespace, tmp_path, monkeypatch):
    url, location = redis_url, str(tmp_path / "archive")
    if request.param == "s3":
        location = f"s3://{s3.BUCKET}/some/prefix/"
        for name, value in s3.variables(request.getfixturevalue("s3_port")).items():
            monkeypatch.setenv(name, value)
    elif request.param == "cluster":
        url = request.getfixturevalue("cluster").url
    monkeypatch.setattr(mover, "KEEP_REPLACED_MS", 0)
    store = await RedisStore.open(url, namespace, Limits(), archive=location)
    yield store
    await store.close()


in_a_folder = pytest.mark.parametrize("store", ["folder"], indirect=True)


async def commit(store, *records, address=A):
    """Wake the instance, add these to its log, and let it rest."""
    await store.put(address, Input("input", Lane.OTHER, b"[]"))
    (claim,) = (await store.claim(address.agent, 1, 60_000, address.key)).taken
    entries = [Entry(claim.seq + n, 1000, "idle", r) for n, r in enumerate(records, 1)]
    write = Write(f"write{claim.seq}", entries, "idle", ["input"], HEAD, wakes=True)
    write.release = Release(None)
    await store.commit(claim.lease, write)
    return Owner(address, claim.incarnation)


async def log_of(store):
    return [entry.records for entry in await store.log(A, 0, 10_000)]


async def objects(store):
    return {name async for name, _ in store.archive.reader().objects.under("instances")}


async def collect(store):
    await store.collector.empty_garbage()
    await store.collector.survey(store.now() + 2 * ORPHAN_AGE_MS)


async def test_a_log_comes_back_byte_for_byte_from_any_commit(store):
    large = b"x" * 70_000
    records = [b"", b'"', b'["%s","%s"]' % (large, large), b'"' + large, large + b"\xff"]
    records += [b'[%d,"%s"]' % (n, b"y" * 30_000) for n in range(100)]
    for start in range(0, len(records), 35):
        await commit(store, *records[start : start + 35])
        await store.mover.move_whole(A)
        assert not await store.logs.in_redis(A, 0, 1)
    await commit(store, b"still in Redis")
    await collect(store)
    records.append(b"still in Redis")
    for after, count in [(0, 1000), (2, 1), (33, 4), (69, 30), (103, 3), (105, 9), (106, 9)]:
        found = await store.log(A, after, count)
        assert [entry.records for entry in found] == records[after : after + count]


async def test_waking_again_and_again_leaves_one_object(store):
    for n in range(4):
        await commit(store, b"%d" % n)
        assert not await store.mover.move_rested(100)
    await store.collector.empty_garbage()
    assert len(await objects(store)) == 1
    assert await log_of(store) == [b"0", b"1", b"2", b"3"]


@in_a_folder
@pytest.mark.parametrize("meanwhile", ["commit", "claim", "move", "remove and remake"])
async def test_a_move_gives_way_to_what_happens_while_it_writes(store, meanwhile):
    await commit(store, b"1")
    move = await store.mover._begin(A, 0)
    written, expected = await store.mover._write(move), [b"1"]
    if meanwhile == "commit":
        await commit(store, b"2")
        expected.append(b"2")
    elif meanwhile == "claim":
        await store.put(A, Input("input", Lane.OTHER, b"[]"))
        await store.claim(A.agent, 1, 60_000)
    elif meanwhile == "move":
        await store.mover.move_whole(A)
    else:
        await store.delete(A, b"[]")
        await commit(store, b"another 1")
        expected = [b"another 1"]
    await store.mover._end(move, written)

    await store.collector.empty_garbage()
    assert await log_of(store) == expected
    assert len(await objects(store)) == (await store.origin(A)).is_archived == (meanwhile == "move")


@in_a_folder
async def test_the_end_of_a_move_may_be_sent_again_at_any_time(store):
    await commit(store, b'"%s"' % (b"x" * 70_000))
    move = await store.mover._begin(A, 0)
    written = await store.mover._write(move)
    await store.mover._end(move, written)
    await store.mover._end(move, written)
    await commit(store, b"2")
    await store.mover.move_whole(A)
    await store.mover._end(move, written)
    await collect(store)
    assert list(map(len, await log_of(store))) == [70_002, 1]


async def test_orphans_are_collected_once_they_are_old_and_nothing_else_is(store):
    owner = await commit(store, b'"%s"' % (b"x" * 70_000))
    await store.blobs.put(owner, "kept", b"data")
    await store.mover.move_whole(A)
    needed = await objects(store)
    await commit(store, b"2")
    await store.mover._write(await store.mover._begin(A, 0))  # and its daemon is killed
    await store.blobs.put(owner._replace(incarnation="gone"), "lost", b"data")

    await store.collector.survey(store.now())
    assert len(await objects(store) - needed) == 2
    await collect(store)
    assert await objects(store) == needed


@in_a_folder
async def test_a_reader_follows_a_move_that_has_deleted_what_it_was_about_to_read(store):
    await commit(store, b'"%s"' % (b"x" * 70_000))
    await store.mover.move_whole(A)
    tries = []

    async def read(found):
        tries.append(found)
        if len(tries) == 1:
            await store.delete(A, b"[]")
            await commit(store, b"another")
            await store.mover.move_whole(A)
        return await found.entries(0, 1)

    assert [entry.records for entry in await store.logs.from_archive(A, read)] == [b"another"]


async def test_blobs_are_kept_copied_and_removed_with_their_instance(store):
    owner, fork = (
        await commit(store, b"1"),
        await commit(store, b"1", address=Address("agent", "f")),
    )
    blobs = store.blobs
    assert await blobs.names(owner) == []
    for name, data in [("b", b"old"), ("b", b"new"), ("a.tar", b""), ("c", b"c")]:
        await blobs.put(owner, name, data)
    for _ in range(2):
        await blobs.delete(owner, "c")
    await blobs.copy(owner, fork, await blobs.names(owner))
    with pytest.raises(Unreadable, match="blobs/c is missing"):
        await blobs.get(owner, "c")
    with pytest.raises(ValueError, match="name"):
        await blobs.put(owner, "../up", b"")

    await store.delete(A, b"[]")
    assert (await blobs.names(owner), await store.unremoved()) == ([], 0)
    assert [await blobs.get(fork, name) for name in await blobs.names(fork)] == [b"", b"new"]


@in_a_folder
async def test_every_daemon_hears_of_an_instance_that_is_archived_or_removed(store):
    hints, departed = [], []
    store.on_departure.append(departed.append)
    async with background(lambda: store.hints(hints.append)):
        await until(lambda: hints)
        owner = await commit(store, b"1")
        await store.mover.move_whole(A)
        await store.delete(A, b"[]")
        await until(lambda: departed == [owner, owner])
    assert set(hints) == {None, A}


@in_a_folder
async def test_nothing_leaves_redis_before_its_file_and_folders_are_synced(store, monkeypatch):
    await commit(store, b"1")
    synced, sync = set(), os.fsync

    def failing(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(ArchiveDown, match="No space left"):
        await store.mover.move_whole(A)
    assert await store.logs.in_redis(A, 0, 1)
    assert "No space left" in store.archive.problem

    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), sync(fd)))
    await store.mover.move_whole(A)
    await collect(store)
    (name,), root = await objects(store), Path(store.archive.reader().objects.root)
    assert {(root / part).stat().st_ino for part in (name, *Path(name).parents)} <= synced
    assert store.archive.problem is None


@in_a_folder
async def test_nothing_leaves_redis_for_a_volume_that_goes_away_during_the_write(
    store, tmp_path, monkeypatch
):
    await commit(store, b"1")
    objects = store.archive.reader().objects
    check = objects.check

    async def then_unmount():
        await check()
        (tmp_path / "archive").rename(tmp_path / "away")
        monkeypatch.setattr(objects, "check", check)

    monkeypatch.setattr(objects, "check", then_unmount)
    with pytest.raises(ArchiveDown):
        await store.mover.move_whole(A)
    assert await store.logs.in_redis(A, 0, 1)


async def test_a_wrong_key_stops_the_start_and_notes_nothing(
    s3_port, redis_url, raw_redis, namespace, monkeypatch
):
    for name, value in (s3.variables(s3_port) | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=r"Cannot write to the archive s3://cold.*403") as caught:
        await RedisStore.open(redis_url, namespace, Limits(), archive=f"s3://{s3.BUCKET}")
    assert "-secret" not in str(caught.value)
    assert not await raw_redis.hget(f"{namespace}:meta", "archive")


async def test_what_was_removed_while_s3_was_down_is_deleted_when_it_is_back(
    s3_port, redis_url, namespace, monkeypatch
):
    async with Proxy(s3_port) as proxy:
        for name, value in s3.variables(proxy.url.rpartition(":")[2]).items():
            monkeypatch.setenv(name, value)
        location = f"s3://{s3.BUCKET}"
        await (await RedisStore.open(redis_url, namespace, Limits(), archive=location)).close()

        proxy.cut()  # a daemon starts all the same, where its archive has been before
        store = await RedisStore.open(redis_url, namespace, Limits(), archive=location)
        assert f"Cannot read the archive {location}" in store.archive.problem
        proxy.mend()
        await commit(store, b"1")
        await store.mover.move_whole(A)

        proxy.cut()
        with pytest.raises(ArchiveDown):
            await log_of(store)
        assert await store.delete(A, b"[]")
        assert await store.unremoved() == 1
        proxy.mend()
        await store.collector.empty_garbage()
        assert (await objects(store), await store.unremoved()) == (set(), 0)
        await store.close()


async def test_the_draft_of_a_killed_write_is_collected_once_it_is_old(store, tmp_path):
    objects = store.archive.reader().objects
    await objects.put("instances/aa/bb/object", b"data")
    drafts = [path.with_name("object#1") for path in tmp_path.rglob("instances/aa/bb/object")]
    if not drafts:
        pytest.skip("a write to S3 leaves no draft")
    drafts[0].touch()
    await store.collector.survey(store.now())
    assert drafts[0].exists()
    await store.collector.survey(store.now() + 2 * ORPHAN_AGE_MS)
    assert not drafts[0].exists()
