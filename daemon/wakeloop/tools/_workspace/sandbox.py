"""What a workspace asks of whatever runs its commands."""

import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from .._process import inherited, started


@dataclass(frozen=True, kw_only=True)
class Command:
    """What a `Sandbox` is to run.

    Attributes:
        script: The command line, for `/bin/sh -c`.
        folder: The working folder. What is in it after the command is checkpointed.
        home: A second folder to write in, for `$HOME`. It lasts until the first leaves this disk.
        read_only: Folders that `git` needs, to be shown at the same paths.
        private: Folders of the daemon's, to be hidden even if they lie within one that is shown.
        env: Variables to set.
        network: The hosts that it may reach.
        proxy: Serves HTTP proxy requests for those hosts on a listening socket, until cancelled.
        write: Takes its output and its errors, as they come.
    """

    script: str
    folder: Path
    home: Path
    read_only: Sequence[Path]
    private: Sequence[Path]
    env: Mapping[str, str]
    network: Sequence[str]
    proxy: Callable[[socket.socket], Awaitable[None]]
    write: Callable[[bytes], None]


@runtime_checkable
class Sandbox(Protocol):
    """Runs a workspace's commands. Write one to use a container, or a hosted sandbox."""

    def check(self) -> None:
        """Called at start-up. Raise `SetupError`, naming the fix, if it cannot confine them."""

    async def run(self, command: Command) -> int:
        """Return the exit status. Leave no process running, also when this is cancelled."""


class Unconfined:
    """What `sandbox=None` stands for."""

    def check(self) -> None:
        pass

    async def run(self, command: Command) -> int:
        env = inherited() | {"HOME": str(command.home), **command.env}
        shell = ["/bin/sh", "-c", command.script]
        async with started(shell, command.write, cwd=command.folder, env=env) as process:
            return await process.wait()
