"""What every store must do. Each test runs in memory, on Valkey and on Redis 7.0."""

import asyncio
from itertools import islice

import pytest

from support import until
from wakeloop import Usage
from wakeloop._core.instance import Address
from wakeloop._core.records import Outgoing
from wakeloop._core.values import encode
from wakeloop._store.base import HELD, Entry, Input, Lane, LeaseLost, Overtaken, Release, Write
from wakeloop._store.journal import StoredDeadLetter
from wakeloop._store.redis import surveys
from wakeloop._store.redis.keys import shard_of
from wakeloop._tasks import background

A = Address("agent", "a:{b} é\n")
LONG = 60_000

# The feed, lists and statistics serve a daemon's API, and a daemon always has Redis.
on_redis = pytest.mark.parametrize(
    "backend", ["valkey", "valkey-4-shards", "redis-7.0", "sentinel", "cluster"], indirect=True
)


def input(id, lane=Lane.OTHER, body=b"body", **options):
    return Input(id, lane, body, **options)


def write(store, seq, status="idle", old_status="idle", records=b"[]", **options):
    entry = Entry(seq, options.pop("time", store.now()), status, records)
    return Write(options.pop("id", f"commit{seq}"), [entry], old_status, **options)


async def leased(store, address=A, lease_ms=LONG):
    await store.put(address, input("first"))
    (claim,) = (await store.claim(address.agent, 1, lease_ms, address.key)).taken
    return claim.lease


async def claimed(store):
    return (await store.claim("agent", 100, LONG)).taken


async def whole_feed(store):
    return [
        e for shard in range(store.shards) for e in await store.feed.read(shard, "0-0", 999, False)
    ]


async def test_inputs_come_lane_by_lane_and_in_stored_order(store):
    lease = await leased(store)
    for id, lane in [("z", 3), ("result", 2), ("y", 3), ("control", 1), ("hold", 0), ("x", 3)]:
        await store.put(A, input(id, Lane(lane), id.encode()))
    order, front = [], await store.peek(lease)
    while front:
        order.append(front[0].id)
        assert front[0].body in (b"body", front[0].id.encode())
        front = await store.commit(lease, write(store, len(order), input_ids=[front[0].id]))
    assert order == ["hold", "control", "result", "first", "z", "y", "x"]


async def test_an_input_that_a_failover_lost_cannot_be_applied(store):
    lease = await leased(store)
    with pytest.raises(LeaseLost):
        await store.commit(lease, write(store, 1, input_ids=["read from the old primary"]))


async def test_an_id_is_a_duplicate_while_pending_and_while_remembered(store):
    lease = await leased(store)
    assert (await store.put(A, input("first"))).outcome == "duplicate"
    await store.put(A, input("kept", remember_ms=LONG))
    await store.put(A, input("brief", remember_ms=1))
    for seq, id in enumerate(["kept", "brief"], 1):
        await store.commit(lease, write(store, seq, input_ids=[id]))

    async def forgotten():
        return (await store.put(A, input("brief"))).outcome == "stored"

    await until(forgotten)
    assert (await store.put(A, input("kept", remember_ms=LONG))).outcome == "duplicate"


@pytest.mark.parametrize("limits", [{"pending_inputs": 2}, {"pending_bytes": 8}])
async def test_a_full_backlog_refuses_all_but_results_controls_and_duplicates(open_store, limits):
    store = await open_store(**limits)
    lease = await leased(store)
    offered = [input("2"), input("3"), input("2"), input("r", Lane.RESULT), input("p", Lane.HOLD)]
    outcomes = [(await store.put(A, each)).outcome for each in offered]
    assert outcomes == ["stored", "full", "duplicate", "stored", "stored"]

    for seq, id in enumerate(["p", "r", "first"], 1):
        await store.commit(lease, write(store, seq, input_ids=[id]))
    assert (await store.put(A, input("3"))).outcome == "stored"


async def test_an_instance_has_one_holder_and_only_its_agent_is_claimed(store):
    await leased(store)
    await store.put(A, input("more"))
    await store.put(Address("other", "k"), input("other"))
    assert await claimed(store) == []


async def test_an_expired_lease_moves_on_and_fences_its_old_holder(store):
    old = await leased(store, lease_ms=1)
    new = (await until(lambda: claimed(store)))[0].lease

    await store.renew(new, LONG)
    for stale in (
        store.renew(old, LONG),
        store.save_result(old, "result", b"body"),
        store.commit(old, write(store, 1)),
        store.peek(old),
        store.release(old, Release(None)),
    ):
        with pytest.raises(LeaseLost):
            await stale
    assert await store.log(A, 0, 10) == []
    assert (await store.peek(new))[0].id == "first"


@on_redis
async def test_a_commit_sent_again_is_stored_once_and_a_wrong_parent_is_refused(store):
    lease = await leased(store)
    await store.put(A, input("second"))
    commit = write(store, 1, input_ids=["first"], usage=Usage(usd=1))
    assert await store.commit(lease, commit) == await store.commit(lease, commit)

    for wrong in (write(store, 1, id="another"), write(store, 3)):
        with pytest.raises(LeaseLost):
            await store.commit(lease, wrong)
    assert [entry.seq for entry in await store.log(A, 0, 10)] == [1]
    assert (len(await whole_feed(store)), (await store.usage("agent", "day")).usd) == (1, 1)


async def test_no_commit_that_starts_work_passes_a_pause(store):
    lease = await leased(store)
    await store.put(A, input("pause", Lane.HOLD))
    with pytest.raises(Overtaken):
        await store.commit(lease, write(store, 1, input_ids=["first"], unless="pause"))
    assert (await store.origin(A)).pending == 2
    await store.commit(lease, write(store, 1, input_ids=["pause"], unless="pause"))


async def test_a_lease_is_not_released_past_an_input_that_could_be_applied(store):
    lease = await leased(store)
    assert not await store.release(lease, Release(None, Lane.OTHER))
    with pytest.raises(LeaseLost):
        await store.release(
            lease, Release(None, Lane.HOLD), at=1
        )  # a commit that the store does not have
    assert await store.release(lease, Release(None, Lane.HOLD), at=0)
    assert await store.claim("agent", 10, LONG) == ([], None)
    await store.put(A, input("wake"))
    assert len(await claimed(store)) == 1


async def test_a_released_instance_is_due_at_its_time_or_at_its_next_input(store):
    due = store.now() + LONG
    await store.release(await leased(store), Release(due))
    assert await store.claim("agent", 10, LONG) == ([], due)
    await store.put(A, input("sooner"))
    assert len(await claimed(store)) == 1


@on_redis
async def test_payloads_come_back_byte_for_byte_however_many_fields_there_are(store):
    records = b'[{"big":123456789012345678901234567890,"empty":[],"text":"\xc3\xa9"}]'
    ext = {f"key{n}": b"1" for n in range(9000)}
    await store.commit(await leased(store), write(store, 1, records=records, ext=ext))
    assert (await store.log(A, 0, 1))[0].records == records
    (entry,) = await whole_feed(store)
    assert (entry.address, entry.commit.records) == (A, records)


async def test_a_snapshot_is_given_to_those_whose_copy_is_behind_it_or_of_a_lost_commit(store):
    lease = await leased(store)
    await store.commit(lease, write(store, 1, time=10))
    await store.commit(lease, write(store, 2, time=20, snapshot=b"state"))
    incarnation = (await store.origin(A)).incarnation
    for known, expected in [
        (None, (b"", False)),
        (("earlier", 2, 20), (b"state", False)),
        ((incarnation, 1, 10), (b"state", True)),
        ((incarnation, 2, 20), (b"", True)),
        ((incarnation, 2, 19), (b"state", False)),
        ((incarnation, 3, 30), (b"state", False)),
    ]:
        origin = await store.origin(A, known)
        assert (origin.snapshot, origin.is_known) == expected


@on_redis
async def test_nothing_meant_for_a_deleted_instance_reaches_its_successor(store):
    lease = await leased(store)
    await store.commit(lease, write(store, 1, aliases=["alias"]))
    old = (await store.origin(A)).incarnation
    assert await store.delete(A, b"[gone]")
    assert not await store.delete(A, b"[gone]")
    assert (await store.owner("agent", ["alias"]), await store.count("agent", "idle")) == (None, 0)
    assert [e.commit[::2] for e in await whole_feed(store)] == [(1, "idle"), (2, "deleted")]

    await store.put(A, input("new"))
    assert (await store.origin(A))[1:3] == (0, 1)
    assert (await store.put(A, input("late", incarnation=old))).outcome == "gone"
    with pytest.raises(LeaseLost):
        await store.commit(lease, write(store, 1))


async def test_an_alias_belongs_to_the_last_instance_that_took_it(store):
    for key in "abcde":
        await store.put(Address("agent", key), input(key, aliases=["shared", f"of {key}"]))
    assert await store.owner("agent", ["unknown", "shared", "of a"]) == "e"
    await store.delete(Address("agent", "a"), b"[]")
    assert await store.owner("agent", ["of a", "shared"]) == "e"
    assert await store.owner("other", ["shared"]) is None


async def test_an_input_can_be_refused_if_its_key_is_an_alias(store):
    async def put(id):
        return (await store.put(A, input(id, unless_alias=True, remember_ms=LONG))).outcome

    if store.shards > 1:
        pytest.skip("an alias may be on another shard")
    assert await put("before") == "stored"
    await store.put(Address("agent", "owner"), input("taking", aliases=[A.key]))
    assert [await put("after"), await put("before")] == ["alias", "alias"]
    assert await store.place(A, "after") is None


async def test_a_link_points_to_a_key_that_has_no_instance_yet(store):
    await store.link("agent", ["commit"], "pull request", LONG)
    assert await store.linked("agent", ["unknown", "commit"]) == "pull request"
    assert await store.linked("other", ["commit"]) is None


@on_redis
async def test_instances_are_listed_by_status_in_pages_even_when_times_tie(store):
    for n in range(7):
        lease = await leased(store, Address("agent", f"k{n}"))
        await store.commit(lease, write(store, 1, "running", time=1000))
        await store.commit(
            lease, write(store, 2, ["idle", "failed"][n % 2], "running", time=1000 + n // 4)
        )

    keys, page = [], await store.instances("agent", None, None, 3)
    while page:
        keys += [each.key for each in page]
        page = await store.instances("agent", None, page[-1][:2], 3)
    assert keys == [f"k{n}" for n in range(6, -1, -1)]
    assert [e.head["status"] for e in await store.instances("agent", "failed", None, 9)] == [
        "failed"
    ] * 3
    assert await store.count("agent", "running") == 0


async def test_usage_is_summed_over_instances_within_each_window(store):
    for key, days_ago in [("a", 2), ("a", 0), ("b", 0), ("c", 0)]:
        address = Address("agent", key)
        lease = await leased(store, address)
        time, usage = store.now() - days_ago * 86_400_000, Usage(output_tokens=10, usd=0.1)
        seq = (await store.origin(address)).seq + 1
        await store.commit(lease, write(store, seq, time=time, usage=usage))
        await store.release(lease, Release(0))
    assert await store.usage("agent", "day") == Usage(output_tokens=30, usd=0.3)
    assert await store.usage("agent", "lifetime") == Usage(output_tokens=40, usd=0.4)


@on_redis
async def test_the_feed_is_capped_in_bytes_and_the_log_is_not(open_store):
    store = await open_store(feed_bytes=100_000)
    lease = await leased(store)
    for seq in range(1, 301):
        await store.commit(lease, write(store, seq, records=b"x" * 1000))
    feed = await whole_feed(store)
    assert 70 < len(feed) <= 100
    assert [entry.commit.seq for entry in feed] == list(range(301 - len(feed), 301))
    trimmed, newest = await store.feed.bounds(feed[0].shard)
    assert (trimmed != "0-0", newest) == (True, feed[-1].id)
    assert len(await store.log(A, 0, 999)) == 300


@on_redis
async def test_a_waiting_read_of_the_feed_returns_the_next_commit(store):
    lease = await leased(store)
    await store.commit(lease, write(store, 1))
    (first,) = await whole_feed(store)
    reading = asyncio.create_task(until(lambda: store.feed.read(first.shard, first.id, 9, True)))
    await store.commit(lease, write(store, 2))
    assert [entry.commit.seq for entry in await reading] == [2]


@on_redis
async def test_hints_and_tokens_reach_listeners(store):
    hints, tokens = [], []
    async with (
        background(lambda: store.hints(hints.append)),
        background(lambda: store.feed.tokens(tokens.append)),
    ):
        await until(lambda: hints and tokens)
        await store.put(A, input("x"))
        await store.publish_tokens(A, b"hello")
        await until(lambda: (hints, tokens) == ([None, A], [None, b"hello"]))


async def test_one_daemon_at_a_time_leads_a_source_and_moves_its_cursor(store):
    for _ in range(2):
        await store.lead("imap", "a", LONG)
    with pytest.raises(LeaseLost):
        await store.lead("imap", "b", LONG)
    await store.save_cursor("imap", "a", "42")
    with pytest.raises(LeaseLost):
        await store.save_cursor("imap", "b", "0")
    await store.lead("imap", "a", 0)
    await store.lead("imap", "b", LONG)
    assert await store.cursor("imap") == "42"


@on_redis
async def test_instances_with_held_calls_are_listed_until_none_is_left(store):
    lease = await leased(store)
    for seq, (holds, listed) in enumerate([(None, 0), (True, 1), (None, 1), (False, 0), (True, 1)]):
        await store.commit(lease, write(store, seq + 1, holds=holds))
        assert await store.count("agent", HELD) == listed
        assert [e.key for e in await store.instances("agent", HELD, None, 9)] == [A.key] * listed
    await store.delete(A, b"[]")
    assert await store.count("agent", HELD) == 0


@pytest.mark.parametrize("text", ["", "pr-1", "É", "%.*[", "nowhere"])
@on_redis
async def test_a_search_pages_through_every_match_once(store, monkeypatch, text):
    monkeypatch.setattr(surveys, "STRETCH", 3)
    keys = [f"{name}-{n}" for name in ("PR", "É", "é%.*[") for n in range(8, 14)]
    everything = sorted(((1000 + n // 7, key) for n, key in enumerate(keys)), reverse=True)
    for time, key in everything:
        await store.commit(await leased(store, Address("agent", key)), write(store, 1, time=time))
    found = []
    while page := await store.instances("agent", None, found[-1] if found else None, 2, text):
        found += [each[:2] for each in page]
    assert found == [each for each in everything if text in each[1].replace("PR", "pr")]


async def test_a_page_goes_on_after_a_key_that_has_moved(store):
    leases = {key: await leased(store, Address("agent", key)) for key in "abcde"}
    for lease in leases.values():
        await store.commit(lease, write(store, 1, time=1000))
    await store.commit(leases["c"], write(store, 2))
    assert [each.key for each in await store.instances("agent", None, (1000, "c"), 1)] == ["b"]


@on_redis
async def test_usage_is_kept_hour_by_hour_for_a_week(store):
    leases = [await leased(store, Address("agent", key)) for key in "ad"]
    now, ages = store.now(), [200, 32, 32, 5, 0]
    for seq, age in enumerate(ages, 1):
        for lease in leases:
            usage = Usage(usd=0.25, input_tokens=age, turns=1)
            await store.commit(lease, write(store, seq, time=now - age * 3_600_000, usage=usage))
    hours = await store.hourly_usage("agent")
    assert {now // 3_600_000 - hour: usage for hour, usage in hours.items()} == {
        32: Usage(usd=1, input_tokens=128, turns=4),
        5: Usage(usd=0.5, input_tokens=10, turns=2),
        0: Usage(usd=0.5, turns=2),
    }


async def test_a_pending_input_knows_its_place(store):
    await leased(store)
    await store.put(A, input("second"))
    await store.put(A, input("control", Lane.CONTROL))
    assert [await store.place(A, id) for id in ("control", "second", "other")] == [0, 2, None]


async def test_a_claim_says_whether_the_last_lease_ran_out(store):
    await store.put(A, input("first"))
    assert not (await store.claim("agent", 1, 1, A.key)).taken[0].abandoned
    (second,) = await until(lambda: claimed(store))
    await store.note_retries(A, 2)
    await store.release(second.lease, Release(0))
    (third,) = await claimed(store)
    assert (second.abandoned, third.abandoned, third.retries) == (True, False, 2)


@on_redis
async def test_an_older_version_passes_over_what_a_newer_one_wrote(store):
    lease = await leased(store)
    await store.commit(lease, write(store, 1, version="2"))
    await store.release(lease, Release(5))
    assert await store.claim("agent", 99, LONG, version="1") == ([], None)
    assert await store.backlog("agent") == (1, 5)
    assert len((await store.claim("agent", 99, LONG, version="2")).taken) == 1


async def test_a_log_is_trimmed_to_a_snapshot_from_which_the_rest_can_be_replayed(store):
    lease = await leased(store)
    for seq in range(1, 8):
        trims = {"snapshot": b"at %d" % seq, "log_start": seq - 1} if seq % 2 == 0 else {}
        await store.commit(lease, write(store, seq, **trims))
    assert [entry.seq for entry in await store.log(A, 0, 9)] == [5, 6, 7]
    snapshots = [(await store.origin(A, ("", 0, 0), at)).snapshot for at in (4, 5, 6, None)]
    assert snapshots == [b"at 4", b"at 4", b"at 6", b"at 6"]


@on_redis
async def test_dead_letters_are_listed_oldest_first_however_many_there_are(store):
    for n, key in enumerate("abc"):
        letters = {
            f"id{time}": encode(
                StoredDeadLetter("agent", key, time, Outgoing(id=f"id{time}"), "no")
            )
            for time in range(n, 1500, 3)
        }
        lease = await leased(store, Address("agent", key))
        await store.commit(lease, write(store, 1, dead_letters=letters))
    letters = store.dead_letters
    assert [each.time for each in await letters.oldest(1000)] == list(range(1000))
    await letters.drop("id0")
    assert [each.time for each in await letters.oldest(1000, 1000)] == list(range(1001, 1500))
    assert (await letters.count(), (await letters.get("id7")).key) == (1499, "b")


async def test_a_claim_gives_the_position_and_the_first_inputs(store):
    await store.commit(await leased(store), write(store, 1, release=Release(0)))
    await store.put(A, input("second", body=b"more"))
    (claim,) = await claimed(store)
    assert claim[1:4] == ((await store.origin(A)).incarnation, 1, "commit1")
    assert [(each.id, each.body) for each in claim.front] == [
        ("first", b"body"),
        ("second", b"more"),
    ]


async def test_a_write_releases_the_lease_only_if_no_input_waits_and_may_be_sent_again(store):
    lease, release = await leased(store), Release(None, Lane.OTHER)
    assert len(await store.commit(lease, write(store, 1, release=release))) == 1
    last = write(store, 2, input_ids=["first"], release=release)
    assert [await store.commit(lease, last) for _ in range(2)] == [None, None]
    assert await store.claim("agent", 10, LONG) == ([], None)


async def test_several_commits_are_stored_together_or_not_at_all(store):
    lease = await leased(store)
    for id in ("second", "third"):
        await store.put(A, input(id))
    entries = [Entry(1, 10, "idle", b"[1]"), Entry(2, 20, "running", b"[2]")]
    with pytest.raises(LeaseLost):
        await store.commit(lease, Write("w", entries, "idle", ["first", "never stored"]))
    front = await store.commit(lease, Write("w", entries, "idle", ["first", "second"]))
    assert (await store.log(A, 0, 9), [each.id for each in front]) == (entries, ["third"])


async def test_a_saved_result_goes_before_other_inputs_and_is_stored_once(store):
    lease = await leased(store)
    assert [await store.save_result(lease, "result", b"r") for _ in range(2)] == [2, 2]
    assert [each.id for each in await store.peek(lease)] == ["result", "first"]


async def test_instances_that_have_no_commit_yet_count_against_the_cap(store):
    shard = shard_of(A, shards := getattr(store, "shards", 1))
    named = (Address("agent", f"k{n}") for n in range(999))
    first, *others = islice((each for each in named if shard_of(each, shards) == shard), 5)

    async def offer(address):
        return (await store.put(address, input("x", max_instances=2 * shards))).outcome

    assert [await offer(each) for each in (first, *others)] == ["stored"] * 2 + ["crowded"] * 3
    await store.delete(first, b"[]")
    assert await offer(others[-1]) == "stored"


async def test_a_conditional_delete_spares_an_instance_that_has_moved_on_or_is_due(store):
    lease = await leased(store)
    await store.commit(lease, write(store, 1, input_ids=["first"]))
    assert not await store.delete(A, b"[]", only_at=1)
    await store.release(lease, Release(None))
    assert [await store.delete(A, b"[]", only_at=seq) for seq in (0, 1)] == [False, True]


async def test_a_commit_that_assumes_quiet_passes_no_other_input(store):
    lease = await leased(store)
    with pytest.raises(Overtaken):
        await store.commit(lease, write(store, 1, unless="input"))
    await store.commit(lease, write(store, 1, input_ids=["first"], unless="input"))
    assert await store.commit(lease, write(store, 2, unless="input")) == []
