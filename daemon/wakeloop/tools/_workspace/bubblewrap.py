"""The default sandbox: Linux namespaces, set up by bubblewrap."""

import logging
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from functools import cached_property, partial
from pathlib import Path

import anyio
import msgspec

from ... import _conda
from ..._config import MIB
from ..._core.errors import SetupError
from ..._tasks import background
from .._bounds import Folder, check_amounts, check_folder
from .._process import Process, run_program, started
from .._tool import ToolError
from .processes import Processes
from .sandbox import Command

log = logging.getLogger("wakeloop")

WORKING_FOLDER = "/workspace"
_HOME = "/home/agent"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "localhost"),
    *("--proc", "/proc", "--dev", "/dev"),
)
_PROGRAMS = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
_FROM_ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "hosts", "localtime", "os-release"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
    *("ca-certificates", "crypto-policies", "java*", "fonts", "mime.types"),
)
# The first process says that it is up, and waits until its limits and its proxy are in place. If
# the daemon has died by then, it reads nothing and exits. All other processes die with it.
_FIRST_PROCESS = 'echo >&0 && read _ && exec </dev/null && /bin/sh -c "$0"; exit $?'
_PROXY_PORT = 3128
_MEASURE_SECONDS, _SECONDS_PER_PROCESS = 0.05, 0.001  # the pause grows with a measurement's cost
_OR_NONE = "To run commands unconfined, pass sandbox=None to the Workspace."


class Bubblewrap:
    """A `Sandbox` whose commands see the workspace and the system's programs, and nothing else.

    Args:
        read_only: More folders to show, at the same paths. The `bin` in each is put on `PATH`.
        max_processes: How many processes and threads a command may have at once.
        max_memory_bytes: How much memory its processes may hold together.
        max_file_bytes: The largest file that it may write.
        max_tmp_bytes: The size of its `/tmp` and of its `/dev/shm`, which are held in memory.
    """

    def __init__(
        self,
        *,
        read_only: Sequence[Folder] = (),
        max_processes: int = 1024,
        max_memory_bytes: int = 4096 * MIB,
        max_file_bytes: int = 4096 * MIB,
        max_tmp_bytes: int = 1024 * MIB,
    ) -> None:
        if not isinstance(read_only, list | tuple):
            raise SetupError('Bubblewrap takes read_only= as a list, such as ["/opt/node"].')
        check_amounts(
            "Bubblewrap",
            max_processes=max_processes,
            max_memory_bytes=max_memory_bytes,
            max_file_bytes=max_file_bytes,
            max_tmp_bytes=max_tmp_bytes,
        )
        self._real = [check_folder("Bubblewrap", each) for each in read_only]
        self._read_only = [Path(each).expanduser().absolute() for each in read_only]
        self._max_processes, self._max_file_bytes = max_processes, max_file_bytes
        self._max_memory_bytes, self._max_tmp_bytes = max_memory_bytes, max_tmp_bytes

    def check(self) -> None:
        """Find bubblewrap, installing it if need be, and see that it works here."""
        _ = self._program

    @cached_property
    def _program(self) -> str:
        if sys.platform != "linux":
            raise SetupError(f"Bubblewrap confines commands only on Linux. {_OR_NONE}")
        program = shutil.which("bwrap")
        if program is None or b"Unknown option" in (said := self._try(program)):  # before 0.8
            said = self._try(program := _install())
        if said:
            raise SetupError(
                f"Commands cannot be confined here: {said.decode(errors='replace').strip()}\n"
                "Let this user make user namespaces: docs/workspace.md says how for Ubuntu, "
                f"systemd, Docker and Kubernetes. {_OR_NONE}"
            )
        return program

    def _try(self, program: str) -> bytes:
        """Its complaint, if it has one."""
        command = [program, *self._options(), "/bin/sh", "-c", ":"]
        done = subprocess.run(command, env={}, capture_output=True, timeout=60, check=False)
        return (done.stderr or b"bwrap failed.") if done.returncode else b""

    @cached_property
    def _system(self) -> list[Path]:
        in_etc = (path for name in _FROM_ETC for path in Path("/etc").glob(name))
        return [path for path in (*(Path("/", n) for n in _PROGRAMS), *in_etc) if path.exists()]

    def _options(self, shown: Iterable[Path] = (), private: Sequence[Path] = ()) -> Iterator[str]:
        yield from _ISOLATION
        for folder in ("/tmp", "/dev/shm"):
            yield from ("--size", str(self._max_tmp_bytes), "--tmpfs", folder)
        visible = dict.fromkeys([*self._system, *self._read_only, *self._real, *shown])
        hidden = [  # as an app in /usr/src/app must be
            path / each.relative_to(real)
            for path, real in ((path, path.resolve()) for path in visible)
            for each in private
            if real in each.parents and not (path.is_symlink() and path.parent == Path("/"))
        ]
        for path in sorted([*visible, *hidden], key=lambda path: len(path.parts)):
            if path not in visible:
                yield from ("--size", "4096", "--tmpfs", str(path))
            elif path.parent == Path("/") and path.is_symlink():
                yield from ("--symlink", str(path.readlink()), str(path))
            else:
                yield from ("--ro-bind", str(path), str(path))

    async def run(self, command: Command) -> int:
        """Run it in namespaces of its own, which end with it."""
        async with AsyncExitStack() as stack:
            gate, their_gate = map(stack.enter_context, socket.socketpair())
            info, their_info = map(stack.enter_context, socket.socketpair())
            starting = started(
                [*self._arguments(command, their_info.fileno()), command.script],
                command.write,
                env=self._variables(command),
                stdin=their_gate.fileno(),
                pass_fds=[their_info.fileno()],
            )
            process = await stack.enter_async_context(starting)
            their_gate.close()
            their_info.close()
            if not await _receive(gate):
                return await process.wait()  # bubblewrap has printed why
            first = msgspec.json.decode(await _receive(info))["child-pid"]
            stack.push_async_callback(_end, process, first)
            self._limit(first)
            if command.network:
                listener = stack.enter_context(await _listen_beside(first))
                await stack.enter_async_context(background(partial(command.proxy, listener)))
            gate.send(b"\n")
            return await self._wait(process, first, command)

    def _arguments(self, command: Command, info: int) -> list[str]:
        return [
            *(self._program, "--info-fd", str(info)),
            *self._options(command.read_only, command.private),
            *("--bind", str(command.folder), WORKING_FOLDER, "--bind", str(command.home), _HOME),
            *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORKING_FOLDER),
            *("/bin/sh", "-c", _FIRST_PROCESS),
        ]

    def _variables(self, command: Command) -> dict[str, str]:
        path = ":".join([*(str(folder / "bin") for folder in self._read_only), _PATH])
        variables = {"PATH": path, "HOME": _HOME, "LANG": "C.UTF-8"}
        if command.network:
            listed = {entry.rpartition(":")[0].strip("[]") or entry for entry in command.network}
            direct = ",".join(h for h in ("localhost", "127.0.0.1", "::1") if h not in listed)
            proxy = f"http://127.0.0.1:{_PROXY_PORT}"
            lower = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct}
            variables |= lower | {name.upper(): value for name, value in lower.items()}
        return variables | dict(command.env)

    def _limit(self, pid: int) -> None:
        for kind, most in (
            (resource.RLIMIT_NPROC, self._max_processes),
            (resource.RLIMIT_FSIZE, self._max_file_bytes),
            (resource.RLIMIT_CORE, 0),
        ):
            _, ceiling = resource.prlimit(pid, kind)
            limit = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
            resource.prlimit(pid, kind, (limit, limit))
        with suppress(OSError):  # when memory runs out, the kernel should kill this first
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")

    async def _wait(self, process: Process, first: int, command: Command) -> int:
        count = 0
        while True:
            with anyio.move_on_after(max(_MEASURE_SECONDS, count * _SECONDS_PER_PROCESS)):
                return await process.wait()
            count = len(processes := Processes(first))
            if excess := await anyio.to_thread.run_sync(self._excess, processes):
                await _end(process, first)
                command.write(f"\n[It had more than {excess}.]".encode())
                return await process.wait()

    def _excess(self, processes: Processes) -> str | None:
        """Without a control group, the kernel bounds neither root's processes nor their sum."""
        if len(processes) > self._max_processes:
            return f"{self._max_processes} processes"
        if processes.hold_more_than(self._max_memory_bytes):
            return f"{self._max_memory_bytes} bytes of memory"
        return None


def _install() -> str:
    import platformdirs

    cache = platformdirs.user_cache_path("wakeloop") / "bubblewrap"
    if not _conda.installed(cache, "bwrap"):
        log.info("Installing bubblewrap from conda-forge into %s (once).", cache)
    try:
        return str(_conda.install(cache, "bwrap", "bubblewrap>=0.8"))
    except _conda.InstallError as error:
        raise SetupError(
            f"Could not install bubblewrap from conda-forge: {error}\n"
            f"Put bwrap 0.8+ on PATH, as `apt-get install bubblewrap` does. {_OR_NONE}"
        ) from None


async def _receive(connection: socket.socket) -> bytes:
    await anyio.wait_readable(connection)
    return connection.recv(65536)


async def _end(bubblewrap: Process, first: int) -> None:
    """Bubblewrap exits only after every process inside has, so no file changes after this."""
    if bubblewrap.is_running:
        with suppress(ProcessLookupError):
            os.kill(first, signal.SIGKILL)
        with anyio.move_on_after(10, shield=True):
            await bubblewrap.wait()


async def _listen_beside(pid: int) -> socket.socket:
    """A socket that listens in that process's network, which has no other way out."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        script = Path(__file__).with_name("listen.py")
        arguments = map(str, (script, pid, _PROXY_PORT, theirs.fileno()))
        helper = await run_program(
            [sys.executable, "-I", "-S", *arguments], pass_fds=[theirs.fileno()]
        )
        if helper.returncode:
            why = helper.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ToolError(f"The sandbox's proxy could not start: {why}")
        listener = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        listener.set_inheritable(False)
        return listener
