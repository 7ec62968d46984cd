"""Daemon processes, each kept running as a service manager would."""

import re
import signal
from pathlib import Path

from chaos.model import SILENCE_SECONDS
from support import until
from support.daemons import Process

LEASE_SECONDS = 2
_APP = Path(__file__).with_name("app.py").read_text()
_STARTS = 30
_ENV = {
    "NO_PROXY": "127.0.0.1",
    "WAKELOOP_MAX_MODEL_SILENCE_SECONDS": str(SILENCE_SECONDS),
    "WAKELOOP_MAX_MODEL_RETRIES": "30",  # a call that dies with its daemon counts as a try
}


class Daemon:
    """One place in the fleet. Its folder, and so its data directory, outlives each process."""

    def __init__(self, folder, options, env):
        self.name, self.url, self.release = folder.name, None, 0
        self.crashes = []
        self._folder, self._options, self._env = folder, options, {**_ENV, **env}
        self._running = None
        folder.mkdir()
        self.edit_code()

    def edit_code(self):
        self.release += 1
        code = _APP.replace("RELEASE = 1", f"RELEASE = {self.release}")
        (self._folder / "app.py").write_text(code)

    async def start(self):
        """A daemon exits if Redis is away while it starts, so it gets several tries."""
        for _ in range(_STARTS):
            options = ("--lease", LEASE_SECONDS, *self._options)
            self._running = Process(self._folder, *options, env=self._env)
            await until(lambda: self._has_exited() or self._address(), timeout=120)
            if address := self._address():
                self.url = address[1]
                return
            if "Redis" not in self._running.output:
                break
        raise RuntimeError(f"{self.name} does not start:\n{self._running.output}")

    def _address(self):
        return re.search(r"Serving .* at (http://\S+)", self._running.output)

    def _has_exited(self):
        return self._running.process.poll() is not None

    def signal(self, number):
        self._running.process.send_signal(number)

    async def stop(self, number):
        """Signal it, and note any end but the one that the signal should bring."""
        status = await self._running.stop(number)
        self.url = None
        if status != (-number if number == signal.SIGKILL else 0):
            self.crashes.append(f"{self.name} exited with {status}: {self._running.output[-2000:]}")
        elif traceback := re.search(r".*\nTraceback(?s:.{0,3000})", self._running.output):
            self.crashes.append(f"{self.name} logged: {traceback[0]}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._running:
            self._running.process.kill()
            self._running.process.wait()
