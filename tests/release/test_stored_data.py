"""The current code opens what the release stored or exported, and carries every instance on."""

import os
import sys
from types import SimpleNamespace

import anyio
import pytest

from release import dump
from release.waiting import APP, Receiver, assert_each_goes_on, fill, states
from support import ROOT
from support.daemons import WAKELOOP
from support.redis_server import RedisServer

FIXTURE = ROOT / "tests" / "fixtures" / "format-1-store.jsonl"


@pytest.fixture(scope="module")
async def filled(release, tmp_path_factory):
    """A store that the release has filled, and the release's export of it."""
    folder = tmp_path_factory.mktemp("release")
    with RedisServer(folder) as server:
        async with Receiver().serving() as receiver:
            expected = await fill(release, folder, server.url, receiver.url)
            command = [
                *WAKELOOP,
                "export",
                export := folder / "export.jsonl",
                "--redis",
                server.url,
            ]
            await anyio.run_process(command, env=os.environ | release.env)
            yield SimpleNamespace(url=server.url, export=export, states=expected, receiver=receiver)


@pytest.fixture
def empty_store(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("valkey")) as server:
        yield server.url


def without_new_fields(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_new_fields(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_fields, now, then))
    return now


async def assert_opens_and_goes_on(spawn, url, expected, receiver):
    def serve(role, **env):
        options = ("--redis", url, "--role", role)
        return spawn(*options, redis=None, app=APP, env={"CARRY_ON": "1", **env}, lease=2)

    reader = await serve("ingest")  # which runs no agent, so nothing has changed yet
    found = await states(reader)
    await reader.kill()
    assert found.keys() == expected.keys()
    assert without_new_fields(found, expected) == expected

    receiver.accepted = []
    await assert_each_goes_on(await serve("all", PULL="1"), receiver)


async def test_the_release_is_what_runs_with_its_variables(release):
    command = [sys.executable, "-c", "import wakeloop as a, wakeloop_hooks as b; print(a, b)"]
    done = await anyio.run_process(command, env=os.environ | release.env)
    assert done.stdout.decode().count(release.env["PYTHONPATH"]) == 2


async def test_the_releases_store_opens_and_every_instance_goes_on(filled, spawn):
    await assert_opens_and_goes_on(spawn, filled.url, filled.states, filled.receiver)


async def test_the_releases_export_opens_and_every_instance_goes_on(
    filled, spawn, wakeloop, empty_store
):
    done = await wakeloop("import", filled.export, "--redis", empty_store)
    assert done.returncode == 0, done.stderr
    await assert_opens_and_goes_on(spawn, empty_store, filled.states, filled.receiver)


async def test_the_format_1_store_opens_and_every_instance_goes_on(spawn, empty_store):
    async with Receiver().serving() as receiver:
        expected = dump.load(FIXTURE.read_text(), empty_store, receiver.url)
        statuses = {state["status"] for state in expected.values()}
        assert statuses == {"running", "waiting", "idle", "paused", "failed"}
        await assert_opens_and_goes_on(spawn, empty_store, expected, receiver)
