"""A backup is the same with and without an archive, at either end."""

import io
import re

import pytest

from support.archives import app, everything_about, objects_in, until_archived
from wakeloop import SetupError
from wakeloop._core.instance import Address
from wakeloop._store.base import Owner, Unreadable
from wakeloop._store.export.reading import Export
from wakeloop._store.redis import importing


async def restore(mover, namespace, data, archive=None, shards=2):
    export, archive = Export(io.BytesIO(data), "backup.jsonl"), archive and str(archive)
    return await importing.restore(mover.link, namespace, shards, export, lambda *_: None, archive)


async def test_a_backup_goes_into_an_archive_and_comes_out_the_same(
    played, mover, namespace, raw_redis, tmp_path
):
    data = await mover.export(played)
    data = re.sub(rb'"commit":"\w+",?', b"", data).replace(
        b',"guard":{}', b""
    )  # the last write's id
    await restore(mover, namespace, data, tmp_path)
    assert not await raw_redis.keys(f"{namespace}:*:log:*")
    assert mover.content(await mover.export(namespace)) == mover.content(data)

    objects_in(tmp_path)[0].unlink()
    with pytest.raises(Unreadable, match=r"from the archive: .* is missing"):
        await mover.export(namespace)


@pytest.mark.parametrize("with_archive", [False, True])
async def test_a_capped_log_and_blobs_are_restored(
    serve, mover, namespace, raw_redis, tmp_path, with_archive
):
    daemon = await serve(app(max_log=5), archive=str(tmp_path / "first"), archive_after=0.1)
    async with daemon.client as client:
        for _ in range(7):
            await client.send("agent", "key", "hello", wait=30)
        await until_archived(raw_redis, namespace, "key")
        expected = await everything_about(client, "key")
    address, store = Address("agent", "key"), daemon.engine.store
    owner = Owner(address, (await store.origin(address)).incarnation)
    await store.blobs.put(owner, "checkpoint", bytes(range(256)))

    copy, archive = f"{namespace}-copy", str(tmp_path / "second") if with_archive else None
    warnings = await restore(mover, copy, await mover.export(namespace), archive)
    restored = await serve(app(max_log=5), namespace=copy, archive=archive)
    assert any("1 file(s)" in each for each in warnings) != with_archive
    if with_archive:
        assert await restored.engine.store.blobs.get(owner, "checkpoint") == bytes(range(256))
    async with restored.client as client:
        assert await everything_about(client, "key") == expected
        for _ in range(4):
            await client.send("agent", "key", "hello", wait=30)
        assert 5 <= len((await everything_about(client, "key"))["why"]) < 10


async def test_a_refused_import_leaves_a_namespace_as_it_was(played, mover, raw_redis, tmp_path):
    before, data = await raw_redis.hgetall(f"{played}:meta"), await mover.export(played)
    with pytest.raises(SetupError, match="already has instances"):
        await restore(mover, played, data, tmp_path, shards=None)
    assert await raw_redis.hgetall(f"{played}:meta") == before
