"""Repair an append-only file that a crash cut in the middle of a script's writes.

Redis 7.0 and Valkey 9.1 trim such a file only to its last whole command, which leaves a transaction
open. At the start after that, the half transaction runs with the next one, and displaces writes
that were acknowledged. Their own checker cuts back to before it.
"""

import logging
import re
import subprocess
from pathlib import Path

log = logging.getLogger("wakeloop")

_END_OF_SCRIPT = b"*1\r\n$4\r\nEXEC\r\n"


def mend_torn_tail(server: Path, folder: Path) -> None:
    """Any other damage is left for the server to refuse, since repairing it would lose data."""
    files = folder.glob("appendonlydir/*.incr.aof")
    last = max(files, key=lambda file: int(file.name.split(".")[-3]), default=None)

    def check(*options: str) -> bytes:  # the server is its own checker, under another name
        name = server.name.replace("server", "check-aof")
        command = [name, *options, str(last)]
        return subprocess.run(command, executable=server, input=b"y\n", capture_output=True).stdout

    if last and (sound := re.search(rb"ok_up_to=(\d+)", check())):
        with last.open("rb") as file:
            file.seek(int(sound[1]))
            rest = file.read()
        if rest and _END_OF_SCRIPT not in rest:
            log.warning("The embedded store's last write was cut short, and is dropped.")
            check("--fix")
