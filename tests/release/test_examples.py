"""The release's examples and templates, unchanged, on the current code."""

import os
import shutil
import subprocess
import sys

import anyio
import pytest

from support import until
from support.providers import KEY, Say
from wakeloop import Agent, App
from wakeloop.testing import Scripted

TEMPLATES = "daemon/wakeloop/_cli/templates"


@pytest.mark.parametrize(
    "folder",
    ["examples/ci-triage", "examples/on-call", "examples/support-inbox", f"{TEMPLATES}/starter"],
)
def test_an_app_passes_its_own_tests(release, folder, tmp_path):
    shutil.copytree(release.source / folder, copy := tmp_path / "app")
    env = {"PATH": os.environ["PATH"], "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "anyio.pytest_plugin"]
    done = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_ask_reads_a_file_and_answers(release, providers, tmp_path):
    (tmp_path / "notes.txt").write_text("The answer is 42.")
    providers.script(Say(calls=[("read_file", {"path": "notes.txt"})]), "It is 42.")
    env = {"MODEL": "", "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": providers.url}

    command = [sys.executable, release.source / "examples" / "ask.py", "What is the answer?"]
    done = await anyio.run_process(command, cwd=tmp_path, env=os.environ | env)

    assert done.stdout == b"It is 42.\n"
    assert "The answer is 42." in str(providers.requests[1])


async def test_the_dashboard_reads_the_public_keys(release, serve, redis_url, namespace, tmp_path):
    def rows():
        assert process.poll() is None, screen.read_text()
        return [row.split()[:3] for row in screen.read_text().splitlines()]

    daemon = await serve(App([Agent("a", model=Scripted(lambda _: "ok"))]), shards=2)
    command = [sys.executable, release.source / "examples" / "dashboard.py", redis_url, namespace]
    screen = tmp_path / "screen"
    with screen.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            async with daemon.client as client:
                await client.send("a", "k", "hi")
            await until(lambda: ["a", "'k'", "idle"] in rows())
        finally:
            process.kill()
