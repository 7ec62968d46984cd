"""`wakeloop stats`: totals that follow the work across deploys, and outlive their instances."""

import pytest

from support import until
from support.archives import until_archived
from support.daemons import TOKEN, InProcess
from wakeloop import Agent, ApiError, App, Event, Patch
from wakeloop._server.daemon import Settings, serving
from wakeloop._store.redis import commit_call
from wakeloop.models import Price
from wakeloop.testing import Scripted
from wakeloop_hooks import score

MERGED = [score("merged", on={"merged": 1, "reverted": 0}), score("other", on={"other": 1})]


def app(version, system="Fix it.", name="fixer", hooks=MERGED, **options):
    model = Scripted(lambda _: "Fixed.", price=Price(input=10_000, output=0))
    return App([Agent(name, model=model, system=system, hooks=hooks, **options)], version=version)


async def work(daemon, key, agent="fixer"):
    """Returns what the instance has cost."""
    async with daemon.client as client:
        await client.send(agent, key, "Go.")
    return (await daemon.rested(agent, key)).usage.usd


async def tell(daemon, key, type, agent="fixer"):
    async with daemon.client as client:
        seq = (await client.state(agent, key)).seq
        await client.send_event(agent, key, Event(type))
    await daemon.state_when(agent, key, lambda s: s.seq > seq)


async def stats(daemon, **options):
    async with daemon.client as client:
        return await client.stats(**options)


async def test_grades_stay_with_the_version_that_did_the_work_whatever_becomes_of_the_instance(
    serve, wakeloop, redis_url, raw_redis, namespace, tmp_path, monkeypatch
):
    monkeypatch.setenv("WAKELOOP_TOKEN", TOKEN)
    archive = {"archive": str(tmp_path / "archive"), "archive_after": "0.1s"}
    settings = Settings("127.0.0.1", 0, redis_url, tmp_path, namespace)._replace(**archive)
    async with serving(app(9), settings) as daemon:
        old = sum([await work(InProcess(daemon), key) for key in "abcd"])
        await until_archived(raw_redis, namespace, "a", "fixer")

    daemon = await serve(app(10, "Fix it well.", "mender", formerly="fixer"), **archive)
    for key, type in ("a", "merged"), ("b", "merged"), ("b", "reverted"), ("c", "merged"):
        await tell(daemon, key, type, "mender")
    new = await work(daemon, "e", "mender")
    await tell(daemon, "e", "merged", "mender")
    async with daemon.client as client:
        await client.fork("mender", "a", "copy")
        await client.resume("mender", "copy")
        await tell(daemon, "copy", "reverted", "mender")
        await client.delete("mender", "a")
        await client.erase("mender", "c")

    found = await stats(daemon)
    ten, nine = found["rows"]
    assert (ten["agent"], ten["version"], ten["current"]) == ("mender", "10", True)
    assert (nine["version"], nine["current"], nine["instances"]) == ("9", False, 4)
    assert nine["prompt"] != ten["prompt"]
    assert (nine["usd"], ten["usd"]) == pytest.approx((old, new))
    assert nine["scores"]["merged"] == pytest.approx(
        {"count": 3, "sum": 2, "mean": 2 / 3, "usd_per_point": old / 2}
    )
    [both] = (await stats(daemon, agent="fixer", by="model"))["rows"]
    assert (both["model"], both["version"], both["runs"]) == ("scripted", None, 5)
    assert (await stats(daemon, limit=1))["omitted"] == 1

    said = (await wakeloop("stats", "--url", daemon.url)).stdout
    assert f"merged: ${new:.3f} each, against ${old / 2:.2f} with version 9, prompt " in said

    store = ["--redis", redis_url, "--namespace"]
    assert (await wakeloop("export", "all.jsonl", *store, namespace)).returncode == 0
    moved = f"{namespace}-moved"
    assert (await wakeloop("import", "all.jsonl", *store, moved, "--shards", 3)).returncode == 0
    daemon = await serve(app(10, "Fix it well.", "mender", formerly="fixer"), namespace=moved)
    assert await stats(daemon) == found
    for key in "bd":
        await tell(daemon, key, "merged", "mender")
    merged = (await stats(daemon))["rows"][1]["scores"]["merged"]
    assert (merged["count"], merged["sum"]) == (4, 4)


async def test_earlier_work_has_a_row_of_its_own_and_retain_takes_nothing_away(
    serve, redis_url, namespace, tmp_path, monkeypatch
):
    monkeypatch.setenv("WAKELOOP_TOKEN", TOKEN)
    settings = Settings("127.0.0.1", 0, redis_url, tmp_path, namespace)
    async with serving(app(1, hooks=[]), settings) as daemon:
        await work(InProcess(daemon), "k")
        assert (await stats(InProcess(daemon)))["rows"] == []
    async with serving(app(2), settings) as daemon:
        await tell(InProcess(daemon), "k", "merged")

    daemon = await serve(app(2, retain=0.1))

    async def is_gone():
        return not await daemon.engine.store.count("fixer", "idle")

    await until(is_gone)
    [row] = (await stats(daemon))["rows"]
    assert (row["prompt"], row["model"], row["version"]) == ("unknown",) * 3
    assert row["scores"] == {"merged": {"count": 1, "sum": 1, "mean": 1, "usd_per_point": None}}


async def test_a_hook_of_ones_own_has_totals_too_and_too_many_groups_become_one(serve, monkeypatch):
    monkeypatch.setattr(commit_call, "MOST_GROUPS", 2)

    def count(s):
        return Patch(totals={s.event.type: {"seen": 1, "é\n": 0.25}}) if s.event else None

    daemon = await serve(app(1, hooks=[count]))
    await work(daemon, "k")
    for type in ("a", "variant b", "c", "a", "d"):
        await tell(daemon, "k", type)

    totals = {each["group"]: each["sums"] for each in (await stats(daemon))["totals"]}
    once, twice = {"seen": 1, "é\n": 0.25}, {"seen": 2, "é\n": 0.5}
    assert totals == {"a": twice, "variant b": once, "(other)": twice}
    for options, complaint in (({"by": "versoin"}, "'version'"), ({"agent": "fixr"}, "'fixer'")):
        with pytest.raises(ApiError, match=complaint):
            await stats(daemon, **options)
