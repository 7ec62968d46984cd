"""What goes out comes back in, and the work goes on."""

import asyncio
import json
from typing import get_args

import pytest

from support import ROOT
from support.scenario import EVENT, ODD_KEY, YEAR, assert_work_goes_on, make_app
from wakeloop import Message, SetupError, StoreError
from wakeloop._config import Limits
from wakeloop._core import records
from wakeloop._core.instance import Address
from wakeloop._store.base import REMEMBER_IDS_MS
from wakeloop._store.journal import Journal
from wakeloop._store.mailbox import Mailbox
from wakeloop._store.redis import importing
from wakeloop._store.redis.keys import Keys, shard_of

FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1.jsonl"


def parsed(data, kind):
    return [line for line in map(json.loads, data.splitlines()) if line["type"] == kind]


async def load(store, key, agent="agent"):
    return (await Journal(store).load(Address(agent, key))).instance


async def test_the_format_1_export_opens_and_its_work_goes_on(mover, open_store, namespace, serve):
    await mover.restore(namespace, FORMAT_1.read_bytes())

    store = await open_store(namespace)
    keys = ("held", "parent", "paused", "failed", "long", "timed", ODD_KEY)
    held, parent, paused, failed, long, timed, odd = [await load(store, key) for key in keys]
    assert [(call.name, call.state) for call in held.calls] == [("pay", "held")]
    assert [child.agent for child in parent.children.values()] == ["child"]
    assert (paused.status, failed.status, long.ext) == ("paused", "failed", {"page": "last"})
    assert (sorted(timed.timers), odd.result.text) == (["late", "soon"], "got 3")
    assert (await load(store, "count", "task")).result.data == 3
    await assert_work_goes_on(await serve(make_app(moved=True)))


def test_the_format_1_export_has_every_lane_and_36_kinds_of_record():
    data = FORMAT_1.read_bytes()
    logged = {each["type"] for commit in parsed(data, "commit") for each in commit["records"]}
    assert logged <= {kind.__struct_config__.tag for kind in get_args(records.Record)}
    assert len(logged) == 36
    assert {line["lane"] for line in parsed(data, "input")} == {
        "hold",
        "control",
        "result",
        "other",
    }


@pytest.mark.parametrize("shards", [1, 7])
async def test_another_number_of_shards_holds_the_same(
    played, mover, open_store, namespace, shards
):
    data = await mover.export(played)
    await mover.restore(namespace, data, shards)
    assert mover.content(await mover.export(namespace)) == mover.content(data)

    old, new = await open_store(played), await open_store(namespace)
    assert new.shards == shards
    for line in parsed(data, "instance"):
        address = Address(line["agent"], line["key"])
        assert await new.origin(address) == await old.origin(address)
        assert await Journal(new).load(address) == await Journal(old).load(address)
        assert await new.log(address, 0, 999) == await old.log(address, 0, 999)
    for status in (None, "waiting", "paused", "failed", "held"):
        listed = await old.instances("agent", status, None, 99)
        assert await new.instances("agent", status, None, 99) == listed != []
    assert await new.usage("agent", "lifetime") == await old.usage("agent", "lifetime")
    assert (await new.usage("agent", "lifetime")).output_tokens > 0
    assert [await new.owner("agent", [alias]) for alias in ("pr-7", "alarm")] == ["paused", "timed"]
    assert await new.linked("agent", ["thread-1"]) == "paused"
    assert await new.cursor("poller") == "page 2"
    assert not await Mailbox(new, Limits()).event(Address("agent", "paused"), EVENT)


async def test_what_expires_keeps_its_remaining_time(played, mover, namespace, raw_redis):
    data = await mover.export(played)
    await mover.restore(namespace, data)
    [link] = parsed(data, "link")
    assert await raw_redis.pttl(f"{namespace}:{{0}}:link:agent:thread-1") > YEAR * 999
    assert link["remaining_ms"] <= YEAR * 1000
    lasting = [x for x in parsed(data, "remembered") if x["remaining_ms"] > 60_000]
    assert lasting
    for line in lasting:
        left = await raw_redis.pttl(f"{namespace}:{{0}}:seen:{line['instance']:x}:{line['id']}")
        assert line["remaining_ms"] - 180_000 < left <= line["remaining_ms"] < REMEMBER_IDS_MS


async def test_dead_letters_and_notes_follow_their_instance_to_its_new_shard(
    played, mover, namespace, raw_redis
):
    await mover.restore(namespace, await mover.export(played))
    address = Address("agent", "sender")
    letters = await raw_redis.hgetall(Keys(played, shard_of(address, 3), 0).dead)
    await raw_redis.hset(Keys(namespace, 0, 0).guard(address), "note", "kept")

    await mover.restore(f"{namespace}:b", await mover.export(namespace), shards=5)
    shard = shard_of(address, 5)
    assert await raw_redis.hgetall(Keys(f"{namespace}:b", shard, 0).dead) == letters != {}
    assert await raw_redis.hget(Keys(f"{namespace}:b", shard, 0).guard(address), "note") == "kept"


async def test_a_log_that_is_trimmed_behind_its_snapshot_moves(
    played, mover, open_store, namespace, raw_redis
):
    await mover.restore(namespace, await mover.export(played))
    k, address = Keys(namespace, 0, 0), Address("agent", "long")
    taken = int(await raw_redis.hget(k.guard(address), "snapshot"))
    assert await raw_redis.xtrim(k.log(address), minid=taken + 1, approximate=False) == taken

    await mover.restore(f"{namespace}-b", await mover.export(namespace))
    moved = await load(await open_store(f"{namespace}-b"), "long")
    assert (moved.ext, moved.seq) == ({"page": "last"}, 6)


async def test_a_damaged_log_fails_the_export_and_is_named(played, mover, namespace, raw_redis):
    await mover.restore(namespace, await mover.export(played))
    await raw_redis.xdel(f"{namespace}:{{0}}:log:agent:varied", "2-0")
    with pytest.raises(StoreError, match="The log of agent 'varied' lacks commits"):
        await mover.export(namespace)


async def test_an_import_that_is_cut_off_at_any_point_can_be_run_again(
    played, mover, namespace, monkeypatch
):
    data = await mover.export(played)
    monkeypatch.setattr(importing, "_BATCH_BYTES", 1500)  # so that instances go in pieces
    monkeypatch.setattr(importing, "_BATCH_WRITES", 20)

    class Cut(Exception):
        pass

    def cut_at(position):
        def progress(done, _):
            if done >= position:
                raise Cut

        return progress

    for position in range(0, len(data), len(data) // 12):
        with pytest.raises(Cut):
            await mover.restore(namespace, data, progress=cut_at(position))
    with pytest.raises(SetupError, match="has not finished"):
        await mover.export(namespace)
    with pytest.raises(SetupError, match="part of another export"):
        await mover.restore(namespace, await mover.export(played))

    await mover.restore(namespace, data)
    assert mover.content(await mover.export(namespace)) == mover.content(data)
    with pytest.raises(SetupError, match="already has instances"):
        await mover.restore(namespace, data)


async def test_each_instance_is_whole_though_a_daemon_is_at_work(
    mover, open_store, namespace, serve
):
    daemon = await serve(make_app())
    mailbox, address = daemon.engine.mailbox, Address("agent", "busy")

    async def keep_busy():
        for number in range(50):
            await mailbox.message(address, Message("user", content=str(number)), f"m{number}")
            await mailbox.ext(Address("agent", "fleeting"), {"number": number})
            await daemon.engine.store.delete(Address("agent", "fleeting"), b"[]")

    await mailbox.ext(address, {"begun": True})
    sending, exports = asyncio.create_task(keep_busy()), []
    while not sending.done():
        exports.append(await mover.export(namespace))
    await sending

    for number, data in enumerate(exports):
        await mover.restore(f"{namespace}-{number}", data)
        lines = parsed(data, "commit") + parsed(data, "input")
        taken = [x["id"] for line in lines for x in line["records"] if x["type"] == "message"]
        assert taken == [f"m{n}" for n in range(len(taken))]
        assert {x["id"] for x in parsed(data, "remembered") if x["id"][0] == "m"} <= set(taken)
    assert len({len(data) for data in exports}) > 1
