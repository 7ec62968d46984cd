"""Run a program, take what it prints, and leave none of its process group behind."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio

from .._tasks import background, in_thread
from ._tool import ToolError

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
_DRAIN_SECONDS = 1  # a process that left the group may hold the pipe open for ever


def inherited(names: Sequence[str] = _INHERITED) -> dict[str, str]:
    """Those of the daemon's variables that a program gets."""
    return {name: os.environ[name] for name in names if name in os.environ}


class Output:
    """The start and the end of what a program prints."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._kept = bytearray()
        self._dropped = 0

    def write(self, chunk: bytes) -> None:
        middle = self._max_bytes // 2
        self._kept += chunk
        excess = max(0, len(self._kept) - self._max_bytes)
        del self._kept[middle : middle + excess]
        self._dropped += excess

    def text(self) -> str:
        middle = self._max_bytes // 2
        gap = f"\n[{self._dropped} bytes are left out here.]\n".encode() if self._dropped else b""
        return (self._kept[:middle] + gap + self._kept[middle:]).decode(errors="replace")


class Process:
    """Not one of the event loop's: uvloop lets a child have every file that it could inherit."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        child = subprocess.Popen(command, **options)
        self.pid = child.pid
        self._exit = asyncio.ensure_future(in_thread(child.wait))

    @property
    def is_running(self) -> bool:
        return not self._exit.done()

    async def wait(self) -> int:
        return await asyncio.shield(self._exit)


@asynccontextmanager
async def started(
    command: Sequence[str], write: Callable[[bytes], None], **options: Any
) -> AsyncIterator[Process]:
    """Its output and its errors go to `write`. Its group is killed when the block ends."""
    reading, writing = os.pipe()
    try:
        process = _start(command, writing, {"stdin": subprocess.DEVNULL} | options)
        async with background(partial(_collect, reading, write)) as collecting:
            try:
                yield process
            finally:
                _kill_group(process.pid)
                with anyio.move_on_after(_DRAIN_SECONDS, shield=True):
                    await process.wait()
                    await asyncio.shield(collecting.task)
    finally:
        os.close(reading)


async def run_program(
    command: Sequence[str], input: bytes = b"", **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """Run one of the daemon's own. uvloop would start it by a full fork, on the event loop."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    start = partial(subprocess.Popen, command, start_new_session=True, **pipes | options)
    child: subprocess.Popen[Any] = await anyio.to_thread.run_sync(start)
    ending = asyncio.ensure_future(in_thread(partial(child.communicate, input)))
    try:
        printed, complaints = await asyncio.shield(ending)
    except asyncio.CancelledError:
        _kill_group(child.pid)
        with anyio.move_on_after(_DRAIN_SECONDS, shield=True):
            await asyncio.shield(ending)
        raise
    return subprocess.CompletedProcess(command, child.returncode, printed, complaints)


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _start(command: Sequence[str], pipe: int, options: dict[str, Any]) -> Process:
    try:
        return Process(command, stdout=pipe, stderr=pipe, start_new_session=True, **options)
    except (OSError, ValueError) as error:
        raise ToolError(f"The command could not start: {error}.") from None
    finally:
        os.close(pipe)


async def _collect(pipe: int, write: Callable[[bytes], None]) -> None:
    while True:
        await anyio.wait_readable(pipe)
        if not (chunk := os.read(pipe, 65536)):
            return
        write(chunk)
