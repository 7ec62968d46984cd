"""What a run was measured on, in words."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from wakeloop._store.embedded.install import server_program

from .stage import TMPFS


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()


async def describe_machine() -> str:
    said = subprocess.check_output([await server_program(), "--version"], text=True)
    server = re.sub(r" server v=(\S+).*", r" \1", said.strip())
    return (
        f"{datetime.now(UTC):%Y-%m-%d}, on {os.cpu_count()} cores ({_processor()}) with "
        f"{platform.system()}, Python {platform.python_version()} and {server}, "
        f"the data on {'tmpfs' if TMPFS.is_dir() else 'disk, for want of a tmpfs'}"
    )
