"""`wakeloop export` and `wakeloop import`, as processes."""

import json
import os
import pty
import subprocess
from contextlib import suppress

from support import ROOT
from support.daemons import WAKELOOP
from wakeloop._store.embedded import Embedded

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


async def test_a_mistake_is_explained_and_makes_no_store(wakeloop, tmp_path):
    cut = FORMAT_1.read_text()[:5000]
    for done, complaint in [
        (await wakeloop("export"), "There is no embedded store in .wakeloop"),
        (await wakeloop("import", "absent.jsonl"), "Cannot read absent.jsonl: No such file"),
        (await wakeloop("export", "--force"), "no such option"),
        (await wakeloop("import", input=cut), "cut short"),
    ]:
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
