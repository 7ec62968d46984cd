import re
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import ROOT, missing, until
from support.daemons import WAKELOOP
from wakeloop._store.embedded.server import Embedded

DEMO = [*WAKELOOP, "demo", "--port", "0"]
STORY = [
    "model is scripted",
    "workflow_run.completed",
    "read_log starts",
    "issue_comment.created",
    "read_log: FAILED",
    "protect_branches: deny",
    "permissions: hold",
    "killed with SIGKILL",
    "approve",
    "push_fix: Pushed",
    "wait_for_event starts",
    "pull_request.closed",
    "stopped: the pull request is closed",
    "wakeloop stats",
    "merged  1  ",
    "because github delivered issue_comment.created",
    "Your turn",
    "Open the console",
    "curl ",
    "redis-cli -s",
    " why triage ",
]


async def test_the_demo_tells_its_story_and_its_commands_work_as_printed(tmp_path):
    if not shutil.which("curl"):
        missing("curl")
    ours = "WAKELOOP_REDIS_URL=unix:///nowhere\nWAKELOOP_NAMESPACE=mine\nWAKELOOP_ARCHIVE=archive\n"
    (tmp_path / ".env").write_text(ours)  # a user's own, which the demo must not use
    shown, watched = tmp_path / "shown", tmp_path / "watched"
    with shown.open("w") as out:
        demo = subprocess.Popen(DEMO, stdout=out, cwd=tmp_path)
    try:
        await until(lambda: re.search(r" why .*\n$", shown.read_text()), timeout=60)
        assert re.search(".*".join(map(re.escape, STORY)), shown.read_text(), re.DOTALL)
        token = Path(re.search(r"its token is in (.*)\)", shown.read_text())[1]).read_text()
        assert token.strip() not in shown.read_text()
        why = shown.read_text().splitlines()[-1]
        answer = subprocess.run(why, shell=True, cwd="/", capture_output=True, text=True)
        chain = "protect_branches denied.*force_push.*deliver injected.*issue_comment.created"
        assert re.search(chain, answer.stdout, re.DOTALL), answer

        approve = why.replace(" why ", " approve ").replace("#12' 5", "#13'")
        subprocess.run(approve, shell=True, check=True, capture_output=True)
        await until(lambda: re.search(r"shop#13 .*push_fix: Pushed", shown.read_text()))

        curl, redis_cli = re.findall(
            r"^  (\S*(?:curl|redis-cli) .*)", shown.read_text(), re.MULTILINE
        )
        with watched.open("w") as out:
            watcher = subprocess.Popen(shlex.split(redis_cli), stdout=out)

        def pushed_and_seen():
            subprocess.run(shlex.split(curl), check=True, capture_output=True)
            return "The nightly build failed." in watched.read_text()

        try:
            await until(pushed_and_seen)
        finally:
            watcher.kill()
            watcher.wait()
        await until(lambda: "I got your event" in shown.read_text())
    finally:
        demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 0
    assert not (tmp_path / "archive").exists()


async def test_a_signal_while_the_first_daemon_starts_leaves_nothing_running(tmp_path):
    store = Embedded(tmp_path)
    demo = subprocess.Popen([*DEMO, "--data-dir", tmp_path], stdout=subprocess.PIPE, text=True)
    children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children")
    try:
        await until(lambda: store.is_running and len(children.read_text().split()) == 2)
        started = children.read_text().split()
    finally:
        demo.terminate()
    assert "Nothing was lost" not in demo.communicate(timeout=60)[0]
    assert demo.returncode == 0
    assert [pid for pid in started if Path("/proc", pid).exists()] == []


@pytest.mark.timeout(300)
def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    uv = [sys.executable, "-m", "uv"]
    subprocess.run([*uv, "build", "-q", "--wheel", "-o", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert sum(name.endswith("py.typed") for name in names) == 3
    static = ROOT.glob("daemon/wakeloop/_server/console/static/**/*.*")
    assert {str(file.relative_to(ROOT / "daemon")) for file in static} == {
        name for name in names if "/console/static/" in name
    }
    assert "wakeloop/_server/console/static/lib/api.js" in names

    subprocess.run([*uv, "venv", "-q", "-p", sys.executable, tmp_path / "venv"], check=True)
    python, pins = tmp_path / "venv" / "bin" / "python", ROOT / "requirements-dev.txt"
    subprocess.run([*uv, "pip", "install", "-q", "-p", python, "-c", pins, wheel], check=True)
    command = [python.with_name("wakeloop"), "demo", "--once", "--port", "0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "stopped: the pull request" in done.stdout) == (0, True), done.stderr
