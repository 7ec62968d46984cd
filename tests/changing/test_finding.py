"""`Agent(index=)` through a daemon: the API, the client and the command."""

import io
import json

import anyio
import pytest

from support import until
from support.changing import archiving
from wakeloop import Agent, ApiError, Client, SetupError
from wakeloop._server import finding
from wakeloop._store.export.reading import Export
from wakeloop._store.redis import exporting, importing
from wakeloop._store.redis.indexing import Indexing
from wakeloop.testing import Harness, Scripted


def agent(name="desk", **options):
    return Agent(name, model=Scripted(lambda _: "ok"), **options)


async def keys(client, agent="desk", **where):
    return sorted([head["key"] async for head in client.instances(agent, where=where)])


async def entries(redis, namespace):
    return [key async for key in redis.scan_iter(f"{namespace}:*:indexed:*:*")]


async def test_instances_are_found_by_what_their_ext_holds_now(start, wakeloop):
    ops = await start(agent(index=["customer", "tags", "vip"]), agent("other"))
    client, odd = ops.client, "a:b,c|d-e$ &=+%é"
    await client.set_ext("desk", "acme:1", {"customer": 7, "tags": ["x", odd], "vip": False})
    await client.set_ext("desk", "acme:2", {"customer": "7", "tags": ["x"], "vip": True})
    await client.set_ext("desk", "zeta:1", {"customer": 7.0})
    assert await keys(client, customer=7.0) == ["acme:1", "acme:2", "zeta:1"]
    assert await keys(client, tags=["x", odd]) == await keys(client, vip=False) == ["acme:1"]

    await client.set_ext("desk", "acme:2", {"customer": None})
    listed = await wakeloop("ls", "--where", "customer=7", "--json", "--url", client.url)
    assert [head["key"] for head in json.loads(listed.stdout)] == ["zeta:1", "acme:1"]

    token = await client.mint_token("desk", prefix="acme:", role="read")
    async with Client(client.url, token=token) as tenant:
        assert await keys(tenant, customer=7) == ["acme:1"]
    token = await client.mint_token("desk", prefix="acme:", role="chat")
    async with Client(client.url, token=token) as browser:
        with pytest.raises(ApiError) as refused:
            await keys(browser, customer=7)
    assert refused.value.status == 403

    for path, says in [
        ("/v1/agents/desk?ext.custmer=7", "Did you mean 'customer'?"),
        ("/v1/agents/other?ext.customer=7", "not indexed"),
        ("/v1/agents?ext.customer=7", "Only GET /v1/agents/AGENT"),
    ]:
        answer = await ops.daemon.api("GET", path)
        assert (answer.status, says in answer.json["detail"]) == (400, True)


async def test_older_instances_are_found_across_the_archive_a_rename_and_an_import(
    start, tmp_path, namespace, monkeypatch
):
    ops = await start(agent("old"), settings=archiving(tmp_path / "archive"))
    client = ops.client
    for key in ("a", "b", "c"):
        await client.set_ext("old", key, {"customer": "c3"})
    for key in ("a", "b", "c"):
        await ops.archived("old", key)

    may_go_on, index_archived = anyio.Event(), Indexing._index_archived

    async def held_up(*args):
        await may_go_on.wait()
        await index_archived(*args)

    with monkeypatch.context() as patched:
        patched.setattr(Indexing, "_index_archived", held_up)
        patched.setattr(finding, "_PATIENCE_SECONDS", 0)
        await ops.deploy(agent(formerly="old", index=["customer"]))
        with pytest.raises(ApiError, match="still being built") as refused:
            await keys(client, customer="c3")
        assert refused.value.status == 503
        await client.set_ext("desk", "b", {"customer": "c4"})  # it wakes while it is being read
        may_go_on.set()
    assert await keys(client, customer="c3") == ["a", "c"]

    await client.set_ext("desk", "c", {"customer": None})  # its waking commit has no ext at all
    assert await keys(client, customer="c3") == ["a"]

    link, copy = ops.daemon.engine.store.space.link, f"{namespace}-copy"
    await exporting.export(link, namespace, file := io.BytesIO(), lambda *_: None)
    await importing.restore(link, copy, 3, Export(io.BytesIO(file.getvalue()), ""), lambda *_: 0)
    moved = await start(agent(formerly="old", index=["customer"]), settings={"namespace": copy})
    assert [await keys(moved.client, customer=c) for c in ("c3", "c4")] == [["a"], ["b"]]


async def test_nothing_is_left_after_rm_erase_or_retain_nor_kept_past_redact(
    start, raw_redis, namespace
):
    options = {"index": ["email"], "redact": lambda text: text.replace("ann@x.org", "[mail]")}
    ops = await start(agent(**options))
    for key in ("removed", "erased", "expired"):
        await ops.client.set_ext("desk", key, {"email": "ann@x.org"})
    assert await keys(ops.client, email="ann@x.org") == []
    await ops.client.delete("desk", "removed")
    await ops.client.erase("desk", "erased")
    assert await keys(ops.client, email="[mail]") == ["expired"]
    assert await entries(raw_redis, namespace)

    await start(agent(retain=0.1, **options))

    async def is_empty():
        return not await entries(raw_redis, namespace)

    await until(is_empty)


async def test_a_value_that_is_too_large_to_index_is_reported(caplog):
    await Harness(agent(index=["tags"])).set_ext({"tags": ["tag"] * 50_000})
    assert "no search by ext.tags finds 'test'" in caplog.text


@pytest.mark.parametrize("index", ["customer", ["customer.id"], ["inbox"], [""], [3]])
def test_an_index_that_could_find_nothing_is_refused(index):
    with pytest.raises(SetupError, match="index="):
        agent(index=index)
