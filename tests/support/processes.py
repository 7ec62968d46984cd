"""Look at processes that a test started."""

import subprocess


def is_running(pid):
    """A zombie, which only waits to be collected, is not."""
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return status.stdout.strip()[:1] not in ("", "Z")
