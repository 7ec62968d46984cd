"""A private Valkey or Redis for a daemon that was given none.

File locks tell who is alive, since a process id may be reused and a lock cannot outlive its holder.
The server inherits `server.lock`. Each daemon shares `users.lock`, and the last one out stops the
server; if that daemon is killed instead, the next one finds the server running and adopts it.
"""

import fcntl
import hashlib
import logging
import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

import anyio

from ..._core.errors import SetupError, StoreError
from ..._tasks import background
from ..redis.link import Link
from .install import server_program
from .torn import mend_torn_tail

log = logging.getLogger("wakeloop")

_LONGEST_SOCKET_PATH = 100  # Linux allows 107 bytes and macOS 103
_START_SECONDS = 120  # a large append-only file takes a while to load


def make_data_dir(data_dir: Path) -> Path:
    try:
        if not data_dir.is_dir():
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            (data_dir / ".gitignore").write_text("*\n")
        tempfile.TemporaryFile(dir=data_dir).close()
    except OSError as error:
        raise SetupError(
            f"Cannot write to the data directory {data_dir}: {error.strerror}. "
            "Choose another with --data-dir."
        ) from None
    return data_dir


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Embedded:
    def __init__(self, data_dir: Path) -> None:
        self.folder = data_dir.resolve() / "store"
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def socket(self) -> Path:
        """Beside the data if that path is short enough, else in a private temporary folder."""
        beside = self.folder / "redis.sock"
        if len(bytes(beside)) <= _LONGEST_SOCKET_PATH:
            return beside
        name = hashlib.sha256(bytes(self.folder)).hexdigest()[:16]
        return Path(f"/tmp/wakeloop-{os.getuid()}") / f"{name}.sock"

    @property
    def url(self) -> str:
        return f"unix://{quote(bytes(self.socket))}"

    @property
    def is_running(self) -> bool:
        if not self.folder.is_dir():
            return False
        with self._open("server.lock") as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        with (self.folder / name).open("ab") as file:
            yield file

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """One daemon at a time starts or stops the server."""
        with self._open("turn.lock") as lock:
            while not _try_lock(lock, fcntl.LOCK_EX):
                await anyio.sleep(0.05)
            yield

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        make_data_dir(self.folder.parent)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with self._open("users.lock") as users:
            async with self._turn():
                fcntl.flock(users, fcntl.LOCK_SH)
                await self._ensure()
            try:
                async with background(self._supervise):
                    yield self.url
            finally:
                with anyio.CancelScope(shield=True):
                    async with self._turn():
                        if _try_lock(users, fcntl.LOCK_EX):
                            await self._stop()
                        fcntl.flock(users, fcntl.LOCK_UN)

    async def _supervise(self) -> None:
        while True:
            await anyio.sleep(1)
            try:
                if not (self.is_running and self.socket.exists()):
                    log.warning("The embedded store has stopped; starting it again.")
                    async with self._turn():
                        await self._ensure()
            except (SetupError, OSError) as error:
                log.error("%s", error)

    async def _ensure(self) -> None:
        if self.is_running and not self.socket.exists():
            await self._stop()  # the socket was cleaned away, or the folder has moved
        if not self.is_running:
            program = await server_program()
            await anyio.to_thread.run_sync(mend_torn_tail, program, self.folder)
            self._spawn(program)
        link = Link(self.url)
        try:
            with anyio.move_on_after(_START_SECONDS):
                while self.is_running:
                    with suppress(StoreError):
                        await link.call("PING")
                        return
                    await anyio.sleep(0.02)
        finally:
            await link.close()
        server_log = self.folder / "server.log"
        said = server_log.read_text(errors="replace").strip().splitlines()[-1:] or ["nothing"]
        raise SetupError(
            f"The embedded store did not start. It said: {said[0]}\n"
            f"See {server_log}, or pass --redis URL to use a Redis of your own."
        )

    def _spawn(self, program: Path) -> None:
        self.socket.parent.mkdir(mode=0o700, exist_ok=True)
        found = self.socket.parent.lstat()
        if found.st_uid != os.getuid() or found.st_mode & 0o022:
            raise SetupError(
                f"{self.socket.parent} is not private to this user. Remove it, "
                "or use a --data-dir with a shorter path."
            )
        options = {
            "port": "0",
            "unixsocket": str(self.socket),
            "unixsocketperm": "700",
            "appendonly": "yes",
            "appendfsync": "always",
            "aof-use-rdb-preamble": "no",  # plain commands, which Redis and Valkey both load
            "save": "",
        }
        command = [str(program), *(x for name, v in options.items() for x in (f"--{name}", v))]
        with self._open("server.lock") as lock, (self.folder / "server.log").open("wb") as output:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._child = subprocess.Popen(
                command,
                cwd=self.folder,
                env={"PATH": os.environ.get("PATH", os.defpath)},  # none of the daemon's secrets
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,  # Ctrl-C must not stop it before the daemon has drained
            )
        (self.folder / "server.pid").write_text(str(self._child.pid))

    async def _stop(self) -> None:
        if self.is_running:
            with suppress(OSError, ValueError):
                os.kill(int((self.folder / "server.pid").read_text()), signal.SIGTERM)
        with anyio.move_on_after(10):
            while self.is_running:
                await anyio.sleep(0.02)
        if self._child:
            self._child.poll()
