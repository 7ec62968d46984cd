"""Daemon processes, each kept running as a service manager would."""

import math
import re
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import anyio

from chaos.model import SILENCE_SECONDS
from support import until
from support.daemons import Process

LEASE_SECONDS = 2
ACTIVE_INSTANCES = 50  # few, so that a fault can ask for all of them
_APP = Path(__file__).with_name("app.py").read_text()
_STARTS = 30
_STOP_SECONDS = 40
# A line of the log, and all up to the next line that begins with a time.
_TRACEBACK = re.compile(r".*\n[ +]*(?:Exception Group )?Traceback(?:.*\n(?!\d))*.*")
_OF_A_FAULT = re.compile("on purpose|Not reloaded.*Too many open files", re.DOTALL)
_ENV = {
    "NO_PROXY": "127.0.0.1",
    "WAKELOOP_MAX_MODEL_SILENCE_SECONDS": str(SILENCE_SECONDS),
    "WAKELOOP_MAX_MODEL_RETRIES": "30",  # a call that dies with its daemon counts as a try
    "WAKELOOP_MAX_MODEL_SECONDS": "8",
    "WAKELOOP_MAX_DRAIN_SECONDS": "5",
    "WAKELOOP_MAX_ACTIVE_INSTANCES": str(ACTIVE_INSTANCES),
    "CHAOS_BLOCK_SECONDS": str(LEASE_SECONDS + 0.5),
}


class Daemon:
    """One place in the fleet. Its folder, and so its data directory, outlives each process."""

    def __init__(self, folder, options, env):
        self.name, self.url, self.release = folder.name, None, 0
        self.crashes = []
        self.folder, self._options, self._env = folder, options, {**_ENV, **env}
        self._env["CHAOS_DAEMON"] = self.name
        self._running = None
        folder.mkdir()
        for module in ("internals.py", "releases.py", "rogue.py"):
            shutil.copy(Path(__file__).with_name(module), folder)
        self.edit_code()

    def edit_code(self):
        self.release += 1
        code = _APP.replace("RELEASE = 1", f"RELEASE = {self.release}")
        (self.folder / "app.py").write_text(code)

    async def start(self):
        """It gets several tries, since it exits if Redis or the archive is away as it starts."""
        for _ in range(_STARTS):
            options = ("--lease", LEASE_SECONDS, *self._options)
            self._running = Process(self.folder, *options, env=self._env)
            await until(lambda: self._has_exited() or self._address(), timeout=120)
            if address := self._address():
                self.url = address[1]
                return
            if not re.search("Redis|Mount it", self._running.output):
                break
        raise RuntimeError(f"{self.name} does not start:\n{self._running.output}")

    async def reload(self):
        """It is asked again if another fault has left it no file to open."""

        def outcomes():
            return re.findall("Reloaded|Not reloaded", self._running.output)

        for _ in range(_STARTS):
            before = len(outcomes())
            self.signal(signal.SIGHUP)
            await until(lambda before=before: outcomes()[before:], timeout=150)
            if outcomes()[-1] == "Reloaded":
                return
            await anyio.sleep(0.5)
        raise RuntimeError(f"{self.name} does not reload:\n{self._running.output}")

    def _address(self):
        return re.search(r"Serving .* at (http://\S+)", self._running.output)

    def _has_exited(self):
        return self._running.process.poll() is not None

    def signal(self, number):
        self._running.process.send_signal(number)

    @contextmanager
    def limited(self, what, most):
        """Lower a limit of the process that is serving now, if there is one."""
        process = self._running.process
        is_serving = self.url and process.poll() is None
        if usual := is_serving and resource.prlimit(process.pid, what):
            resource.prlimit(process.pid, what, (most, usual[1]))
        try:
            yield
        finally:
            if usual and process.poll() is None:
                resource.prlimit(process.pid, what, usual)

    async def stop(self, number):
        """Signal it, and note any end but the one that the signal should bring."""
        self.signal(number)
        with anyio.move_on_after(_STOP_SECONDS):
            await until(self._has_exited, timeout=math.inf)
        self.signal(signal.SIGKILL)
        status, output = self._running.process.wait(), self._running.output
        self.url = None
        if status != (-number if number == signal.SIGKILL else 0):
            self.crashes.append(f"{self.name} exited with {status}: {output[-2000:]}")
        for traceback in _TRACEBACK.findall(output):
            if not _OF_A_FAULT.search(traceback):
                self.crashes.append(f"{self.name} logged: {traceback[-3000:]}")
                break

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._running:
            self._running.process.kill()
            self._running.process.wait()
