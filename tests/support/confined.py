"""Run commands in a workspace, in a process of their own, so that another user can run them.

`python -m support.confined` reads a job as JSON, and prints each command's result by its name.
"""

import json
import os
import sys
from pathlib import Path

import uvloop

from wakeloop.tools import Bubblewrap

from .workspaces import driven, sh, write

NOBODY = "65534"


def as_an_ordinary_user(*needed):
    """What to put before a command, as root, to have it run as nobody.

    Python or the project may lie in a folder that only root may enter. So the command gets its own
    view of the files, in which such a folder holds only what is `needed`.
    """
    needed = [Path(each).resolve() for each in needed]
    closed = {up for each in needed for up in each.parents if not up.stat().st_mode & 0o001}
    outermost = [folder for folder in closed if not closed & set(folder.parents)]
    options = [word for folder in outermost for word in ("--tmpfs", folder)]
    for each in needed:
        options += [word for up in reversed(each.parents) for word in ("--dir", up)]
        options += ["--bind", each, each]
    become = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]
    return [Bubblewrap()._program, "--die-with-parent", "--dev-bind", "/", "/", *options, *become]


async def _run(commands, network, is_confined):
    sandbox = Bubblewrap(
        max_processes=20, max_memory_bytes=50 * 10**6, max_file_bytes=10**6, max_tmp_bytes=2 * 10**6
    )
    options = {"sandbox": sandbox, "network": network} if is_confined else {"sandbox": None}
    async with driven(**options) as h:
        await h.do(write("theirs", "reached"))
        (neighbour,) = h.data_dir.glob("**/theirs")
        h.select("agent", "another")
        with neighbour.open() as file:  # as a library written in C, or systemd, may leave one
            os.dup2(file.fileno(), 99)
        start = f"NEIGHBOUR={neighbour} DAEMON={os.getpid()}; "
        told = await h.do(*(sh(start + command) for command in commands.values()))
    return dict(zip(commands, told, strict=True))


if __name__ == "__main__":
    runs = {name: uvloop.run(_run(**job)) for name, job in json.load(sys.stdin).items()}
    json.dump({"uid": os.getuid(), **runs}, sys.stdout)
