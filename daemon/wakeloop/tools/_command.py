"""A tool that runs a shell command."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import Process

from ._bounds import Folder, check_amounts, check_folder, check_texts
from ._tool import Tool, ToolError

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
_DRAIN_SECONDS = 1  # a process that left the group may hold the pipe open for ever
_SPARE_SECONDS = 10  # so that our timeout, which has the output, comes before the engine's


def run_command(
    cwd: Folder = ".",
    *,
    timeout: float = 120,
    max_bytes: int = 64 * 1024,
    env: Mapping[str, str] | None = None,
) -> Tool:
    """A tool that runs a command with `/bin/sh`, as the daemon's user. It is not a sandbox.

    Args:
        cwd: The folder in which each command starts.
        timeout: Seconds after which the command's process group is killed.
        max_bytes: How much output is kept: half from its start, and half from its end.
        env: Variables to set. Of the daemon's own, only PATH, HOME and the like are passed on.
    """
    folder = check_folder("run_command", cwd)
    check_amounts("run_command", timeout=timeout, max_bytes=max_bytes)
    given = check_texts("run_command", "env", env)

    async def run(command: str) -> str:
        """Run a shell command, and get what it prints.

        Each call has a new shell and no input. What it leaves in the background is killed.

        Args:
            command: The command line, for /bin/sh.
        """
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        output = _Output(max_bytes)
        status = await _run(command, folder, inherited | given, timeout, output)
        if status == 0:
            return output.text() or "[It succeeded, and printed nothing.]"
        raise ToolError(f"{_failure(status, timeout)}\n{output.text()}".rstrip())

    return Tool(run, name="run_command", timeout=timeout + _SPARE_SECONDS)


class _Output:
    """The start and the end of what comes through a pipe."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._kept = bytearray()
        self._dropped = 0

    async def collect(self, pipe: int) -> None:
        middle = self._max_bytes // 2
        while True:
            await anyio.wait_readable(pipe)
            if not (chunk := os.read(pipe, 65536)):
                return
            self._kept += chunk
            excess = max(0, len(self._kept) - self._max_bytes)
            del self._kept[middle : middle + excess]
            self._dropped += excess

    def text(self) -> str:
        middle = self._max_bytes // 2
        gap = f"\n[{self._dropped} bytes are left out here.]\n".encode() if self._dropped else b""
        return (self._kept[:middle] + gap + self._kept[middle:]).decode(errors="replace")


async def _run(
    command: str, folder: Path, env: Mapping[str, str], timeout: float, output: _Output
) -> int | None:
    """The exit status, or None after a timeout."""
    # Our own pipe: with one of asyncio's, `wait` would also wait for background processes.
    reading, writing = os.pipe()
    status = None
    try:
        with anyio.CancelScope(shield=True):  # or we might never learn which group to kill
            process = await _start(command, folder, env, writing)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(output.collect, reading)
            try:
                with anyio.move_on_after(timeout):
                    status = await process.wait()
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                tasks.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS
                with anyio.move_on_after(_DRAIN_SECONDS, shield=True):
                    await process.wait()
    finally:
        os.close(reading)
    return status


async def _start(command: str, folder: Path, env: Mapping[str, str], pipe: int) -> Process:
    try:
        return await anyio.open_process(
            ["/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            cwd=folder,
            env=env,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The command could not start: {error}.") from None
    finally:
        os.close(pipe)


def _failure(status: int | None, timeout: float) -> str:
    if status is None:
        return f"The command timed out after {timeout:g} s and was killed. Try a smaller step."
    if status < 0:
        return f"The command was killed by signal {-status}."
    return f"The command failed with exit status {status}."
