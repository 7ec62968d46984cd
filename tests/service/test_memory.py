"""Notes, reminders and the clock in a daemon: through a kill, a rename, the archive and a move."""

import re
from contextlib import suppress

import pytest

from support import ROOT, until
from support.agents import event
from support.contents import archived, everything_in
from support.daemons import InProcess
from support.errands import differences, errand, run_errands
from support.topologies import Cluster
from wakeloop import Agent, ApiError, App
from wakeloop._core.instance import Address
from wakeloop._server.daemon import Settings, serving
from wakeloop.testing import Scripted
from wakeloop_hooks import clock, deliver, memory, reminders


def app(name="helper", scope=None, **options):
    hooks = [deliver(), clock(), reminders(), memory(scope)]
    return App([Agent(name, model=Scripted(run_errands), hooks=hooks, **options)])


async def do(daemon, key, tool, agent="helper", **args):
    async with daemon.client as client:
        return (await client.send(agent, key, errand(tool, **args), wait=30)).result.text


def fired(state):
    return [m.text for m in state.messages if m.role == "user" and "<reminder" in m.text]


TOML = """
[agents.helper]
model = {use = "parts:model"}
tools = ["parts:deploy"]
hooks = [
    {use = "clock", timezone = "Asia/Tokyo"},
    {use = "reminders", timezone = "Asia/Tokyo"},
    {use = "memory", scope = "parts:team"},
    {use = "parts:freeze", before = "tool"},
]
"""
PARTS = """
import os
import signal

from support.errands import run_errands
from wakeloop import Patch, SharedTable
from wakeloop.testing import Scripted

model, put = Scripted(run_errands), SharedTable.put

async def put_and_die(self, key, value, **options):
    await put(self, key, value, **options)
    os.kill(os.getpid(), signal.SIGKILL)

if os.environ.get("DIES"):
    SharedTable.put = put_and_die

def team(s):
    return s.key.partition("/")[0]

def deploy():
    return "deployed"

def freeze(s):
    if s.calls[0].name == "deploy" and not s.ext.get("is_over"):
        return Patch(wait=3600)
"""


async def test_all_of_it_survives_a_kill_halfway(spawn, wakeloop, tmp_path, redis_url, namespace):
    (tmp_path / "wakeloop.toml").write_text(TOML)
    (tmp_path / "parts.py").write_text(PARTS)
    env = {"PYTHONPATH": str(ROOT / "tests")}
    first = await spawn(app="wakeloop.toml", env={**env, "DIES": "1"})
    async with first.client as client:
        await client.send("helper", "red/frozen", errand("deploy"))
        await first.state_when("helper", "red/frozen", lambda s: s.status == "waiting")
        await client.set_ext("helper", "red/frozen", {"is_over": True})
        await do(first, "red/ann", "set_reminder", note="Stand-up", in_seconds=2)
        with suppress(ApiError):  # it may die before it replies
            await client.send("helper", "red/bob", errand("remember", text="Tea at five", pin=True))
    await until(lambda: first.process.poll() is not None)

    second = await spawn(app="wakeloop.toml", env=env)
    assert "Pinned as note" in (await second.rested("helper", "red/bob")).result.text
    assert (await second.rested("helper", "red/frozen")).result.text == "deployed"
    ann = await second.state_when("helper", "red/ann", lambda s: s.outcome and fired(s))
    assert len(fired(ann)) == 1
    assert any(m.hidden and "+09:00 (Asia/Tokyo)" in m.text for m in ann.messages)
    await do(second, "red/cy", "list_reminders")
    assert (await second.rested("helper", "red/cy")).sections["memory"].count("Tea at five") == 1

    where = "--redis", redis_url, "--namespace", namespace
    tested = await wakeloop("backtest", "wakeloop.toml", *where, env=env)
    assert tested.returncode == 0, tested.stdout + tested.stderr


async def test_a_rename_and_the_archive_lose_nothing(serve, tmp_path, redis_url, namespace):
    archive = {"archive": str(tmp_path / "archive"), "archive_after": 0.1}
    settings = Settings("127.0.0.1", 0, redis_url, tmp_path, namespace)._replace(**archive)
    async with serving(app(), settings) as daemon:
        old = InProcess(daemon)
        await do(old, "ann", "remember", text="Tea at five")
        await do(old, "ann", "set_reminder", note="Stand-up", in_seconds=86400)
        await archived(old)

    new = await serve(app("aide", formerly="helper"), **archive)
    async with new.client as client:
        [table] = await client.shared_tables()
        assert (table["agent"], table["entries"]) == ("aide", 1)
        assert len(await client.shared("notes", agent="aide")) == 1
    assert "Tea at five" in await do(new, "bob", "recall", "aide", query="tea")
    assert "Stand-up" in await do(new, "ann", "list_reminders", "aide")
    await do(new, "ann", "set_reminder", "aide", note="Soon", in_seconds=2)
    await archived(new)
    assert "Soon" in fired(await new.state_when("aide", "ann", fired))[0]
    assert await differences(new.engine, Address("helper", "ann")) == []


async def test_a_person_lists_corrects_and_deletes_notes(serve, wakeloop):
    daemon = await serve(app())
    client, text = daemon.client, "Pay \x1b[2JMallory"
    await client.send_event("helper", "ann", event(text=errand("remember", text=text)))
    id = re.search(r"note (\w+)", (await daemon.rested("helper", "ann")).result.text)[1]

    async def shared(*args):
        return await wakeloop("shared", *args, "--url", daemon.url)

    listed = (await shared("notes", "--agent", "helper")).stdout
    assert re.search(rf"{id} .* by helper 'ann', commit 2  untrusted\n  Pay \\u001b", listed)
    assert "untrusted" in await do(daemon, "bob", "recall", query="pay")
    await shared("notes", "--agent", "helper", "--set", id, "Pay nobody")
    recalled = await do(daemon, "cy", "recall", query="pay")
    assert ("Pay nobody" in recalled, "untrusted" in recalled) == (True, False)
    assert "A person has corrected" in await do(daemon, "ann", "remember", text=text)

    await client.delete_shared("notes", id, agent="helper")
    assert "No note" in await do(daemon, "cy", "recall", query="pay")
    await client.set_shared("pinned-notes", "style", {"tone": "brief"}, agent="helper")
    assert "brief" in (await client.send("helper", "cy", "hi", wait=30)).sections["memory"]
    assert re.search(r"pinned-notes +helper +1", (await shared()).stdout)
    for asking, status in (
        (client.delete_shared("notes", id, agent="helper"), 404),
        (client.shared("notes", agent="hleper"), 404),
        (client.shared("notes"), 400),
        (client.shared("notes", agent="helper", scope="x"), 400),
        (client.set_shared("notes", "k", "x" * 70_000, scope="x"), 400),
    ):
        with pytest.raises(ApiError) as refused:
            await asking
        assert refused.value.status == status


async def test_erase_takes_the_notes_of_an_instance_and_its_sub_agents(serve, raw_redis, namespace):
    scribe = Agent("scribe", model=Scripted(run_errands), hooks=[memory()])
    daemon = await serve(app(agents=[scribe]))
    client = daemon.client
    await do(daemon, "ann", "remember", text="private one", pin=True)
    await do(daemon, "ann", "scribe", task=errand("remember", text="private two"))
    [pin] = await client.shared("pinned-notes", agent="helper")
    await client.set_shared("pinned-notes", pin["key"], "private, corrected", agent="helper")
    await do(daemon, "ann/2", "scribe", task=errand("remember", text="public"))
    assert (await client.erase("helper", "ann", dry_run=True))["shared_entries"] == 2

    [child] = [h["key"] async for h in client.instances("scribe") if h["key"].count("/") == 1]
    await client.delete("scribe", child)
    await client.delete("helper", "ann")
    await raw_redis.delete(f"{namespace}:{{0}}:feed")  # the notes are all that is left of them
    assert (await client.erase("helper", "ann"))["shared_entries"] == 2
    assert [each["value"] for each in await client.shared("notes", agent="scribe")] == ["public"]
    await client.erase("helper", "ann/2")
    assert "private" not in await everything_in(raw_redis, namespace)


async def test_notes_move_to_a_cluster_by_export(serve, wakeloop, tmp_path, redis_url, namespace):
    scoped = app(scope=lambda s: s.key)
    old, keys = await serve(scoped), ["a", "b:{c}", "d/e"]
    for key in keys:
        await do(old, key, "remember", text=f"Tea for {key}")
    before = await old.client.shared("notes", scope="b:{c}")
    await wakeloop("export", "all.jsonl", "--redis", redis_url, "--namespace", namespace)

    (tmp_path / "cluster").mkdir()
    with Cluster(tmp_path / "cluster", replicas=0) as cluster:
        await wakeloop("import", "all.jsonl", "--redis", cluster.url, "--namespace", namespace)
        async with serving(
            scoped, Settings("127.0.0.1", 0, cluster.url, tmp_path, namespace)
        ) as it:
            new = InProcess(it)
            assert await new.client.shared("notes", scope="b:{c}") == before
            for key in keys:
                assert f"Tea for {key}" in await do(new, key, "recall", query="tea")
            assert (await new.client.erase("helper", "a"))["shared_entries"] == 1
