"""Finding instances by the start of their key and by values of `ext`, in every kind of store."""

import random

import pytest

from wakeloop._core.instance import Address
from wakeloop._core.values import encode
from wakeloop._store.base import Entry, Input, Lane, Release, Write
from wakeloop._store.memory import MemoryStore
from wakeloop._store.redis import indexing, search
from wakeloop._store.search import LARGEST_VALUE, IndexBuilding

REMOVED = object()


def on(*backends):
    return pytest.mark.parametrize("backend", backends, indirect=True)


async def commit(store, key, time=1000, status="idle", **ext):
    address = Address("agent", key)
    await store.put(address, Input("input", Lane.OTHER, b"body"))
    (claim,) = (await store.claim("agent", 1, 60_000, key)).taken
    old_status = (await store.log(address, claim.seq - 1, 1))[0].status if claim.seq else status
    entry = Entry(claim.seq + 1, time, status, b"[]")
    values = {name: None if v is REMOVED else encode(v) for name, v in ext.items()}
    write = Write(f"w{entry.seq}", [entry], old_status, ["input"], {}, values)
    write.release = Release(None)
    await store.commit(claim.lease, write)


async def index(store, *names):
    if not isinstance(store, MemoryStore):
        await store.indexing.declare("agent", names)
        assert all([await store.indexing.build("agent", name) for name in names])


async def found(store, prefix="", status=None, page=100, **where):
    keys, before, conditions = [], None, {"prefix": prefix, "where": list(where.items())}
    while listed := await store.instances("agent", status, before, page, **conditions):
        keys += [each.key for each in listed]
        before = listed[-1][:2]
    return keys


async def index_keys(store):
    pattern = f"{store.space.name}:*:indexed:agent:*"
    return [key async for key in store.space.link.scan(pattern)]


LONG = "x" * 100_000
FOUND_BY = [  # a value, the texts that find it, and some that must not
    ("c3", ["c3"], ["C3", "c", "c33", '"c3"', ""]),
    ("", [""], ["null"]),
    ('a "b", \\" [1] é\n\x01\\', ['a "b", \\" [1] é\n\x01\\'], ["b", "1"]),
    (42, ["42"], ["4", "042"]),
    ("42", ["42"], []),
    (-42.0, ["-42", "-42.0"], ["42"]),
    (0.5, ["0.5"], ["0"]),
    ("1.10", ["1.10"], ["1.1"]),
    (1234567890123456789, ["1234567890123456789"], ["1234567890123456788"]),
    (True, ["true"], ["1", "True"]),
    (None, [], ["null", ""]),
    (["a", 7, 2.0, False, None, "a", ["b"], {"c": 3.0}], ["a", "7", "2", "false"], ["b", "c", "3"]),
    ({"id": "c3", "n": 1.0}, [], ["c3", "id", "1"]),
    (LONG + "a", [LONG + "a"], [LONG + "b", LONG]),
    (["a", "x" * (LARGEST_VALUE - 8)], ["a"], []),
    (["a", "x" * (LARGEST_VALUE - 7)], [], ["a"]),
    (list(range(9000)), ["0", "8999"], ["9000"]),
]


@on("memory", "valkey", "redis-7.0")
async def test_which_texts_find_a_value(store):
    await index(store, "v")
    for value, texts, others in FOUND_BY:
        await commit(store, "k", v=value)
        assert [text for text in texts + others if await found(store, v=text)] == texts


@on("memory", "valkey-4-shards", "cluster")
async def test_searches_agree_with_a_plain_filter_after_any_changes(store, monkeypatch):
    monkeypatch.setattr(search, "STRETCH", 3)
    monkeypatch.setattr(indexing, "STRETCH", 2)
    rng, model = random.Random(1), {}
    keys = [f"{tenant}{n}" for tenant in ("a:", "a:é", "ab:", "[*\xff:") for n in range(10)]
    for step in range(160):
        if step == 50:
            await index(store, "c", "tags")
            await found(store, "a")
        key, status = rng.choice(keys), rng.choice(["idle", "idle", "failed"])
        if rng.random() < 0.1:
            await store.delete(Address("agent", key), b"[]")
            model.pop(key, None)
            continue
        ext = rng.choice([{}, {"c": rng.choice(["x", "x", "y", REMOVED])}])
        ext |= rng.choice([{}, {"tags": rng.sample("pqr", 2)}])
        await commit(store, key, 1000 + step // 8, status, **ext)
        model[key] = model.get(key, {}) | ext | {"time": step // 8, "status": status}

    newest = sorted(model, key=lambda key: (model[key]["time"], key), reverse=True)
    for prefix in ("", "a", "a:", "a:é", "[*\xff", "none"):
        for where in ({}, {"c": "x"}, {"tags": "p"}, {"c": "y", "tags": "q"}):
            for status in (None, "failed"):
                expected = [
                    key
                    for key in newest
                    if key.startswith(prefix) and status in (None, model[key]["status"])
                    if model[key].get("c") == where.get("c", model[key].get("c"))
                    if "tags" not in where or where["tags"] in model[key].get("tags", ())
                ]
                assert await found(store, prefix, status, 2, **where) == expected
                if not isinstance(store, MemoryStore):
                    count = store.count("agent", status, prefix=prefix, where=list(where.items()))
                    assert await count == len(expected)


@on("valkey")
async def test_a_search_is_refused_until_older_instances_are_indexed(store):
    await commit(store, "old", c="x")
    await store.indexing.declare("agent", ["c"])
    await commit(store, "new", 2000, c="x")
    with pytest.raises(IndexBuilding, match=r"ext\.c is still being built"):
        await found(store, c="x")
    await index(store, "c")
    assert await found(store, c="x") == ["new", "old"]


@on("valkey")
async def test_entries_go_with_their_instance_and_with_a_key_that_nobody_declares(
    store, monkeypatch
):
    await index(store, "c")
    await commit(store, "k", c=["x", "y"])
    await store.delete(Address("agent", "k"), b"[]")
    assert await index_keys(store) == []

    await store.indexing.declare("agent", [])  # a daemon with the app as it was before
    await commit(store, "k", c="x")
    assert await found(store, c="x") == ["k"]
    monkeypatch.setattr(indexing, "KEEP_UNDECLARED_MS", -1)
    await store.indexing.declare("agent", [])
    assert await index_keys(store) == []


@on("valkey")
async def test_a_prefix_finds_what_an_earlier_release_has_made_since(store):
    await commit(store, "a:1")
    assert await found(store, "a:") == ["a:1"]
    await commit(store, "a:2")
    await store.space.link.call("ZREM", store.space.shards[0].sorted_keys("agent"), "a:2")
    assert await found(store, "a:") == ["a:2", "a:1"]
