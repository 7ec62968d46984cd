import asyncio
import os
import signal
import sys

import pytest

from support import until
from support.agents import call, harness
from support.processes import is_running
from wakeloop import SetupError, ToolError
from wakeloop.tools import run_command

WITH_A_CHILD = "sleep 300 & echo $! > pid; echo begun; wait"


async def child_in(folder):
    return await until(lambda: (folder / "pid").exists() and (folder / "pid").read_text().strip())


async def test_output_and_errors_come_in_order_from_the_given_folder(tmp_path):
    assert await run_command(tmp_path)("pwd; echo two >&2; cat") == f"{tmp_path}\ntwo\n"


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("printf 'no\\377'; exit 3", "The command failed with exit status 3.\nno\ufffd"),
        ("kill -9 $$", "The command was killed by signal 9."),
        ("echo \0", "The command could not start: embedded null byte."),
    ],
)
async def test_a_failure_is_an_error_result_with_the_output(command, text, tmp_path):
    h = harness([call("run_command", command=command), "ok"], tools=[run_command(tmp_path)])
    result = (await h.send("go")).messages[2]
    assert (result.is_error, result.text) == (True, text)


async def test_a_timeout_kills_the_whole_group_and_keeps_the_output(tmp_path):
    with pytest.raises(ToolError, match=r"timed out after 0.5 s.*\nbegun"):
        await run_command(tmp_path, timeout=0.5)(WITH_A_CHILD)
    pid = await child_in(tmp_path)
    await until(lambda: not is_running(pid))


async def test_an_interrupt_kills_the_whole_group(tmp_path):
    h = harness([call("run_command", command=WITH_A_CHILD)], tools=[run_command(tmp_path)])
    await h.send("go", wait=False)
    pid = await child_in(tmp_path)
    assert is_running(pid)
    await h.interrupt()
    await until(lambda: not is_running(pid))


async def test_cancelling_the_task_kills_the_whole_group(tmp_path):
    task = asyncio.create_task(run_command(tmp_path)(WITH_A_CHILD))
    pid = await child_in(tmp_path)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await until(lambda: not is_running(pid))


async def test_what_is_left_in_the_background_is_killed_and_not_waited_for(tmp_path):
    pid = await run_command(tmp_path)("sleep 300 & echo $!")
    await until(lambda: not is_running(int(pid)))


async def test_a_process_that_left_the_group_does_not_hold_up_the_result(tmp_path):
    code = "import subprocess as s; print(s.Popen(['sleep', '300'], start_new_session=True).pid)"
    pid = int(await run_command(tmp_path)(f'{sys.executable} -c "{code}"'))
    assert is_running(pid)
    os.kill(pid, signal.SIGKILL)


async def test_long_output_keeps_its_start_and_its_end(tmp_path):
    run = run_command(tmp_path, max_bytes=10)
    text = await run("printf start; head -c 5000000 /dev/zero; printf 'end.\n'")
    assert text == "start\n[5000000 bytes are left out here.]\nend.\n"


async def test_the_daemons_variables_are_not_inherited(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hunter2@db")
    text = await run_command(tmp_path, env={"CI": "1"})("env")
    assert "hunter2" not in text
    assert {"CI=1", f"PATH={os.environ['PATH']}"} <= set(text.splitlines())


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"timeout": 0}, "above 0"), ({"cwd": "/no/such"}, "no folder"), ({"env": ["A"]}, "NAME")],
)
def test_wrong_bounds_are_refused_at_once(options, complaint):
    with pytest.raises(SetupError, match=complaint):
        run_command(**options)
