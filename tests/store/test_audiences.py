import pytest

from wakeloop import Event, Subscription
from wakeloop._core.instance import Address
from wakeloop._core.subscriptions import terms_of, topics_of
from wakeloop._store.base import ANY_INCARNATION, Entry, Input, Lane, Release, Write

pytestmark = pytest.mark.anyio


async def subscribe(store, key, seq=1, **options):
    """Make a commit that leaves the instance with this subscription, or with none."""
    await store.put(Address("dev", key), Input(f"{key} {seq}", Lane.OTHER, b"[]"))
    [claim] = (await store.claim("dev", 1, 60_000, key)).taken
    wanted = {"ci": Subscription(sources="ci", **options)} if options else {}
    entry = Entry(seq, store.now(), "idle", b"[]")
    write = Write(f"{key} {seq}", [entry], "idle", [f"{key} {seq}"], topics=topics_of(wanted))
    await store.commit(claim.lease, write)
    return claim.lease


async def found(store, **facts):
    terms = terms_of(Event("run.done", source="ci", facts=facts))
    return sorted(each.key for each in await store.audiences.subscribers("dev", terms))


async def test_an_event_finds_the_instances_whose_terms_it_has(store):
    await subscribe(store, "any", types="*")
    await subscribe(store, "a é/{0} b", types="run.*", facts={"sha": "a"})
    await subscribe(store, "both", types="run.done", facts={"sha": "a", "number": 7})
    await subscribe(store, "other", types="push", facts={"sha": "a"})

    assert await found(store) == ["any"]
    assert await found(store, sha="a", number=8) == ["a é/{0} b", "any"]
    assert await found(store, sha="a", number=7, more=1) == ["a é/{0} b", "any", "both"]
    assert len(await store.audiences.everyone("dev")) == 4


async def test_a_subscription_goes_when_it_ends_or_its_instance_does(store):
    await store.release(await subscribe(store, "ends", types="*"), Release(None))
    await subscribe(store, "ends", seq=2)
    lease = await subscribe(store, "removed", types="*")
    assert not await store.delete(lease.address, b"[]", 1)
    assert await store.delete(lease.address, b"[]", 1, lease.token)
    assert await found(store) == []
    late = Input("late", Lane.OTHER, b"[]", incarnation=ANY_INCARNATION)
    assert (await store.put(lease.address, late)).outcome == "gone"


async def test_the_holder_of_a_lease_cannot_remove_an_instance_with_a_pending_input(store):
    lease = await subscribe(store, "busy")
    await store.put(lease.address, Input("new", Lane.OTHER, b"[]", incarnation=ANY_INCARNATION))
    assert not await store.delete(lease.address, b"[]", 1, lease.token)


async def test_an_event_is_kept_once_with_the_time_that_it_first_came(store):
    times = [await store.audiences.keep("dev", str(n), b"%d" % n) for n in range(40)]
    assert await store.audiences.keep("dev", "0", b"again") == times[0]
    kept = [event async for _, event in store.audiences.recent("dev", times[0])]
    assert kept == [b"%d" % n for n in range(40)]
    assert not [each async for each in store.audiences.recent("dev", times[-1] + 1)]


async def test_recent_events_and_the_queue_have_limits(open_store, backend, caplog):
    if backend[0] == "memory":
        pytest.skip("it holds one run or one test")
    audiences = (await open_store(recent_event_bytes=25, queued_fanouts=1)).audiences
    for name in "abc":
        await audiences.keep("dev", name, name.encode() * 10)
    assert [event[:1] async for _, event in audiences.recent("dev", 0)] == [b"b", b"c"]
    assert "WAKELOOP_MAX_RECENT_EVENT_BYTES" in caplog.text
    assert [await audiences.enqueue(id, b"{}") for id in "aab"] == [True, True, False]
