"""My webhook did nothing."""

import pytest

from support import until
from support.daemons import SECRET
from support.proxy import Proxy
from wakeloop import Agent, ApiError, App, Route
from wakeloop._store.redis import deliveries
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver
from wakeloop_sources import GitHub, Webhook


def app(*routes, hooks=(), source=None):
    source, agent = source or Webhook(SECRET), Agent("agent", model=Scripted(["ok"]), hooks=hooks)
    return App([agent], routes=[Route(source, to=agent, **each) for each in routes or [{}]])


async def post(daemon, id, **headers):
    return await daemon.webhook("key=k&type=push", {"Idempotency-Key": id, **headers}, data="body")


async def fates(daemon, id, *expected, **options):
    async def found():
        answer = await daemon.client.why_event(id, **options)
        return sorted(f["outcome"] for f in answer["findings"]) == sorted(expected) and answer

    return await until(found)


async def test_an_applied_event_leads_to_its_commit_and_a_repeat_is_a_duplicate(serve, wakeloop):
    daemon = await serve(app(hooks=[deliver()]))
    await post(daemon, "d1")
    await daemon.rested("agent", "k")
    await post(daemon, "d1")
    await post(daemon, "d10")
    applied, _ = (await fates(daemon, "d1", "applied", "duplicate"))["findings"]
    assert (applied["agent"], applied["key"], applied["seq"]) == ("agent", "k", 1)
    assert applied["causes"] == await daemon.client.why("agent", "k", 1)
    said = (await wakeloop("why", "--event", "d1", "--url", daemon.url)).stdout.splitlines()
    assert said[0].startswith("It was applied to agent 'k' in commit 1, into ext.inbox. It came")
    assert said[-2].startswith("  because webhook delivered push (id d1)")


async def test_a_refusal_is_found_by_the_id_that_the_sender_claimed(serve):
    daemon = await serve(app(source=GitHub(SECRET)))
    for _ in range(2):
        await daemon.github("push", {}, secret="wrong", delivery="d1")
    summary = (await fates(daemon, "d1", "refused"))["summary"]
    assert (summary[:24], "signature" in summary.lower()) == ("It was refused with 401.", True)


async def test_each_route_says_why_it_passed_the_event_over(serve):
    daemon = await serve(
        app({"types": "pull*"}, {"when": lambda e: False}, {"key": lambda e: None})
    )
    await post(daemon, "d1")
    route = "Route('webhook', to='agent')"
    assert (await fates(daemon, "d1", "ignored"))["summary"] == (
        f"No route wanted it. {route}: its type is not among types=['pull*']. "
        f"{route}: when= said no. {route}: key= gave no key."
    )


async def test_one_route_may_raise_while_another_delivers(serve):
    daemon = await serve(app({"when": lambda e: 1 / 0}, {}))
    await post(daemon, "d1")
    texts = {
        f["outcome"]: f["text"]
        for f in (await fates(daemon, "d1", "applied", "refused"))["findings"]
    }
    assert "raised ZeroDivisionError" in texts["refused"]
    assert "still in the inbox" in texts["applied"]


async def test_a_pending_event_says_what_it_waits_behind(serve, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_INBOX_EVENTS", "1")
    daemon = await serve(app())
    for id in ("d1", "d2", "d3"):
        await post(daemon, id)
    await fates(daemon, "d1", "applied")
    full = (await fates(daemon, "d3", "pending"))["summary"]
    assert "behind 1 other input(s). Its inbox is full (WAKELOOP_MAX_INBOX_EVENTS=1" in full
    await daemon.client.pause("agent", "k", reason="lunch")
    assert (
        "'k'. The instance is paused (lunch)" in (await fates(daemon, "d2", "pending"))["summary"]
    )
    await daemon.client.delete("agent", "k")
    assert "deleted since" in (await fates(daemon, "d2", "gone"))["summary"]


async def test_notes_outlast_an_outage_and_follow_an_event_out_of_the_spool(serve, redis_url):
    async with Proxy(int(redis_url.rpartition(":")[2])) as proxy:
        daemon = await serve(app(), redis=proxy.url)
        proxy.cut()
        assert (await post(daemon, "d1")).json["status"] == "spooled"
        assert not await daemon.daemon.service.delivery_log.write()
        proxy.mend()
        await daemon.state_when("agent", "k", lambda s: s.inbox)
        assert "was applied" in (await fates(daemon, "d1", "spooled", "applied"))["summary"]


async def test_a_spooled_event_says_which_instance_has_no_room(serve, redis_url, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_PENDING_INPUTS", "1")
    async with Proxy(int(redis_url.rpartition(":")[2])) as proxy:
        daemon = await serve(app(), redis=proxy.url)
        await post(daemon, "d1")
        await daemon.state_when("agent", "k", lambda s: s.inbox)
        await daemon.client.pause("agent", "k")
        await post(daemon, "d2")
        proxy.cut()
        await post(daemon, "d3")
        proxy.mend()
        waiting = await fates(daemon, "d3", "spooled", "spooled")
        assert waiting["summary"].endswith("agent 'k' has no room for it yet.")
        await daemon.client.resume("agent", "k")
        await fates(daemon, "d3", "spooled", "spooled", "applied")


async def test_an_id_that_is_forgotten_is_still_found_in_a_named_log(serve, monkeypatch):
    monkeypatch.setattr(deliveries, "NOTES_KEPT", 2)
    daemon = await serve(app())
    for id in ("d1", "d2", "d3"):
        await daemon.client.send_event("agent", "k", {"id": id})
    await fates(daemon, "d3", "applied")
    assert "name the agent and the key" in (await fates(daemon, "d1"))["summary"]
    await fates(daemon, "d1", "applied", agent="agent", key="k")
    other = await fates(daemon, "d3", source="github", agent="agent", key="k")
    assert "does not have it either" in other["summary"]
    with pytest.raises(ApiError, match="both"):
        await daemon.client.why_event("d1", agent="agent")


async def test_strangers_cannot_grow_the_record_or_push_a_delivery_out(
    serve, monkeypatch, raw_redis, namespace
):
    monkeypatch.setattr(deliveries, "NOTES_KEPT", 2)
    monkeypatch.setattr(deliveries, "REFUSALS_KEPT", 5)
    daemon = await serve(app())
    await post(daemon, "d1")
    for n in range(30):
        await post(daemon, f"{n}".ljust(4000, "x"), Authorization="Bearer guess")
    await fates(daemon, "d1", "applied")
    lists = [f"{namespace}:{{0}}:{name}" for name in ("deliveries", "refusals:webhook")]
    notes = [str(note) for key in lists for note in await raw_redis.lrange(key, 0, -1)]
    assert (len(notes), max(map(len, notes)) < 600) == (6, True)
    assert not any(word in note for note in notes for word in ("body", "guess", SECRET))
    assert (await daemon.client.overview())["sources"][0]["counts"]["refused"] == 30


async def test_a_batch_that_is_sent_twice_counts_once(serve):
    stored = (await serve(app())).engine.store.deliveries
    batch = deliveries.Batch(1, [b"note"])
    batch.counts[7, "source", "stored"] = 3
    for _ in range(2):
        await stored.write(batch)
    assert await stored.counts([7]) == {(7, "source", "stored"): 3}


@pytest.mark.parametrize("args", [[], ["agent"], ["--event", "d1", "--system"]])
async def test_why_says_what_it_needs(wakeloop, args):
    done = await wakeloop("why", *args)
    assert (done.returncode, "--event" in done.stderr) == (1, True)
