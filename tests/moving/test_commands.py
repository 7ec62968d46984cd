"""`wakeloop export` and `wakeloop import`, as processes."""

import asyncio
import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from support import ROOT
from support.daemons import WAKELOOP
from support.scenario import assert_work_goes_on, make_app, play
from support.topologies import Cluster
from wakeloop._store.embedded.server import Embedded

FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1.jsonl"


async def test_a_pipe_moves_a_namespace_into_the_embedded_store_and_a_file_backs_it_up(
    played, wakeloop, redis_url, mover, tmp_path
):
    out = await wakeloop("export", "--redis", redis_url, "--namespace", played, "--json")
    into = await wakeloop("import", "-", "--json", input=out.stdout)
    assert json.loads(into.stdout) == json.loads(out.stderr)
    assert json.loads(into.stdout)["lines"] == out.stdout.count("\n")

    backup = tmp_path / "backup.jsonl"
    backup.write_text("the last backup")
    misspelt = await wakeloop("export", backup, "--namespace", "wakelop")
    assert (misspelt.returncode, backup.read_text()) == (1, "the last backup")
    assert "no namespace 'wakelop'" in misspelt.stderr

    assert (await wakeloop("export", backup)).stdout.startswith("Exported 19 instance(s)")
    assert mover.content(backup.read_bytes())[0] == mover.content(out.stdout.encode())[0]
    assert backup.stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == [".wakeloop", "backup.jsonl"]
    assert not Embedded(tmp_path / ".wakeloop").is_running


@pytest.fixture
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), replicas=0) as started:
        yield started


async def test_work_moves_from_the_embedded_store_to_a_cluster_and_goes_on(
    cluster, wakeloop, mover, serve, namespace, tmp_path
):
    async with Embedded(tmp_path / ".wakeloop").serving() as url:
        await play(url, "wakeloop", tmp_path)
        exported = await wakeloop("export")  # adopts the store that is running
    there = ["--redis", cluster.url, "--namespace", namespace]
    assert (await wakeloop("import", *there, "--shards", 8, input=exported.stdout)).returncode == 0

    assert all(primary.call("DBSIZE") for primary in cluster.primaries)
    back = await wakeloop("export", *there)
    assert mover.content(back.stdout.encode())[0] == mover.content(exported.stdout.encode())[0]
    await assert_work_goes_on(await serve(make_app(moved=True), redis=cluster.url))


async def test_a_mistake_is_explained_and_makes_no_store(wakeloop, tmp_path):
    mistakes = {
        "There is no embedded store in .wakeloop": wakeloop("export"),
        "Cannot read absent.jsonl: No such file": wakeloop("import", "absent.jsonl"),
        "no such option": wakeloop("export", "--force"),
        "cut short": wakeloop("import", input=FORMAT_1.read_text()[:5000]),
    }
    for complaint, done in zip(mistakes, await asyncio.gather(*mistakes.values()), strict=True):
        assert (done.returncode > 0, done.stdout, complaint in done.stderr) == (True, "", True)
    assert list(tmp_path.iterdir()) == []


def test_a_terminal_shows_progress(redis_url, namespace, tmp_path):
    ours, theirs = pty.openpty()
    command = [*WAKELOOP, "import", FORMAT_1, "--redis", redis_url, "--namespace", namespace]
    env, shown = {**os.environ, "TERM": "xterm"}, b""
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert all(word in shown for word in (b"Checking", b"Importing", b"100%", b"Imported 19"))
