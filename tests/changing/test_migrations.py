"""`Agent(migrations=)`."""

import pytest

from support import until
from support.agents import event
from support.changing import archiving, calling
from wakeloop import Agent, Event, HookError, Patch, run
from wakeloop.testing import Harness

pytestmark = pytest.mark.anyio


def to_cents(ext):
    ext["cents"] = ext.pop("dollars") * 100
    return ext


async def add_tax(ext):
    return {**ext, "cents": ext["cents"] + 7}


def shop(*migrations, hooks=()):
    return Agent("shop", model=calling(), migrations=list(migrations), hooks=list(hooks))


async def test_each_runs_once_in_order_before_any_hook_and_is_logged(start):
    seen = []
    ops = await start(shop())
    await ops.client.set_ext("shop", "old", {"dollars": 2, "kept": [1]})
    await ops.client.send_event("shop", "old", event())
    await ops.daemon.state_when("shop", "old", lambda s: s.inbox)
    await ops.deploy(shop(to_cents))
    await ops.client.set_ext("shop", "middle", {"cents": 10})

    await ops.deploy(shop(to_cents, add_tax, hooks=[lambda s: seen.append(s.ext.get("cents"))]))
    for _ in range(2):
        old = await ops.ask("shop", "old")
    assert (set(seen), old.ext["kept"], "dollars" in old.ext) == ({207}, [1], False)
    assert len(old.inbox) == 1
    assert [
        (x["name"], x["ext"]) for x in await ops.daemon.records("shop", "old", "migration")
    ] == [
        ("to_cents", {"dollars": None, "cents": 200}),
        ("add_tax", {"cents": 207}),
    ]
    assert (await ops.ask("shop", "middle")).ext == {"cents": 17}
    assert (await ops.client.set_ext("shop", "new", {"cents": 1})).ext == {"cents": 1}
    assert (await ops.ask("shop", "new")).ext == {"cents": 1}


async def test_an_archived_instance_is_tried_at_a_reload_and_migrated_as_it_wakes(
    start, tmp_path, caplog
):
    ops = await start(shop(), settings=archiving(tmp_path / "archive"))
    await ops.client.set_ext("shop", "good", {"dollars": 2})
    await ops.client.set_ext("shop", "bad", {"euros": 2})
    for key in ("good", "bad"):
        await ops.archived("shop", key)
    await ops.deploy(shop(to_cents))
    await until(lambda: "1 instance(s) such as 'bad': Migration 1 (to_cents)" in caplog.text)
    assert (await ops.ask("shop", "good")).ext == {"cents": 200}


async def test_the_input_that_wakes_an_instance_is_not_migrated(start):
    ops = await start(shop())
    await ops.client.set_ext("shop", "k", {"dollars": 2})
    await ops.deploy(shop(to_cents))
    assert (await ops.client.set_ext("shop", "k", {"cents": 5})).ext == {"cents": 5}


@pytest.mark.parametrize("cure", ["a deploy", "set_ext"])
async def test_one_that_raises_fails_only_its_instance_and_loses_no_input(start, cure):
    seen = []
    hooks = [lambda s: seen.append((s.key, s.ext.get("cents")))]
    ops = await start(shop())
    await ops.client.set_ext("shop", "good", {"dollars": 1})
    await ops.client.set_ext("shop", "bad", {"euros": 1})
    await ops.deploy(shop(to_cents, hooks=hooks))

    failed = await ops.ask("shop", "bad", "failed")
    assert failed.reason.startswith("Migration 1 (to_cents) raised KeyError: 'dollars'")
    assert (await ops.ask("shop", "good")).ext == {"cents": 100}
    for skip in (False, True, False):
        assert (await ops.client.resume("shop", "bad", skip=skip)).status == "failed"
    assert (await ops.client.restart("shop", "bad")).status == "failed"
    assert set(seen) == {("good", 100)}

    if cure == "a deploy":
        await ops.deploy(shop(lambda ext: {"cents": 100}, hooks=hooks))
    else:
        await ops.client.set_ext("shop", "bad", {"dollars": 1}, now=True)
    await ops.client.resume("shop", "bad")
    await ops.daemon.state_when("shop", "bad", lambda s: s.result and s.result.text == "go")
    assert set(seen) == {("good", 100), ("bad", 100)}


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        (None, "returned NoneType"),
        ({"x": object()}, "cannot be stored"),
        ({"inbox": []}, "reserved"),
        ({"x": "y" * 9_000_000}, "WAKELOOP_MAX_EXT_BYTES"),
    ],
)
async def test_a_bad_result_leaves_ext_as_it_was(redis_url, namespace, result, complaint):
    where = {"store": redis_url, "namespace": namespace, "key": "k"}
    await run("go", agent=shop(), ext={"dollars": 1}, **where)
    with pytest.raises(HookError, match=complaint) as raised:
        await run("go", agent=shop(lambda ext: ext.clear() or result), **where)
    assert raised.value.state.ext == {"dollars": 1}


async def test_a_fork_and_a_skipped_change_are_migrated_like_any_instance(start):
    def breaks(s):
        if s.event:
            raise ValueError("no")

    ops = await start(shop(hooks=[breaks]))
    await ops.client.set_ext("shop", "k", {"dollars": 1})
    await ops.client.send_event("shop", "k", Event("ping"))
    await ops.when("shop", "k", "failed")
    await ops.deploy(shop(to_cents, hooks=[breaks]))
    await ops.client.resume("shop", "k", skip=True)
    assert (await ops.ask("shop", "k")).ext == {"cents": 100}

    for copy, at in (("before", 1), ("after", None)):
        await ops.client.fork("shop", "k", copy, at=at)
        await ops.client.resume("shop", copy)
        assert (await ops.ask("shop", copy)).ext == {"cents": 100}


async def test_a_timer_that_fires_after_a_kill_finds_the_migrated_ext(spawn, tmp_path):
    source = """
from wakeloop import *
from wakeloop.testing import Scripted
def hook(s):
    if s.change.kind == "ext":
        return Patch(timers={{"t": 0}}, pause=True)
    if s.change.kind == "timer":
        return Patch(ext={{"saw": s.ext["n"]}})
app = App([Agent("a", model=Scripted([]), hooks=[hook], migrations=[{}])])
"""
    (tmp_path / "app.py").write_text(source.format(""))
    async with (daemon := await spawn()).client as client:
        await client.set_ext("a", "k", {"n": 1})
    await daemon.state_when("a", "k", lambda s: s.status == "paused")
    await daemon.kill()
    (tmp_path / "app.py").write_text(source.format("lambda ext: {'n': ext['n'] + 1}"))
    async with (daemon := await spawn()).client as client:
        await client.resume("a", "k")
    assert (await daemon.state_when("a", "k", lambda s: "saw" in s.ext)).ext == {"n": 2, "saw": 2}


async def test_an_instance_in_a_harness_is_new():
    h = Harness(shop(to_cents, hooks=[lambda s: Patch(ext={"cents": 1})]))
    await h.send("go")
    assert (await h.send("again")).ext == {"cents": 1}
