"""A workspace as one tool call has it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import anyio

from ..._tasks import background
from .._files import write_under
from .._process import Output
from .._root import place_under
from .._tool import ToolError
from .branch import Branch
from .bubblewrap import WORKING_FOLDER
from .disk import DiskReserve
from .folder import LocalFolder
from .options import Options
from .proxy import Proxy
from .remote import borrowed
from .sandbox import Command

_DISK_IS_FULL = (
    b"\n[It failed because the disk is nearly full. To make room, this call's changes are undone, "
    b"and $HOME and the files that git ignores are deleted.]"
)


@dataclass(frozen=True)
class CommandResult:
    """How a command ended. `status` is None if it ran out of time."""

    status: int | None
    output: str


def relative(path: str, *, to_write: bool = False) -> str:
    """A path as commands see it, made relative to the working folder."""
    if to_write and ".git" in PurePosixPath(path).parts:
        raise ToolError(f"{path!r} is git's own, and cannot be changed.")
    if path == WORKING_FOLDER or path.startswith(f"{WORKING_FOLDER}/"):
        return path.removeprefix(WORKING_FOLDER).lstrip("/") or "."
    return path


class WorkspaceFiles:
    """What `ToolContext.workspace()` returns. Use it only until the tool returns."""

    def __init__(
        self, options: Options, folder: LocalFolder, branch: Branch | None, data_dir: Path
    ) -> None:
        self._options, self._folder, self._branch = options, folder, branch
        self._data_dir = data_dir

    @property
    def path(self) -> Path:
        """The folder itself. The model wrote what is in it, so run nothing and follow no link."""
        self._folder.will_change()
        return self._folder.files

    async def read(self, path: str) -> bytes:
        """A file's content. Raises `ToolError` if it is missing, or if the path leads outside."""

        def read() -> bytes:
            with place_under(self._folder.files, relative(path)) as place, place.open() as file:
                content = file.read((most := self._options.max_change_bytes) + 1)
            if len(content) > most:
                raise ToolError(f"{path!r} is over the limit of {most} bytes.")
            return content

        return await anyio.to_thread.run_sync(read)

    async def write(self, path: str, content: str | bytes) -> None:
        """Create or replace a file, and its folders. Raises `ToolError` as `read` does."""
        data = content.encode() if isinstance(content, str) else content
        path, most = relative(path, to_write=True), self._options.max_change_bytes
        await anyio.to_thread.run_sync(write_under, self.path, path, data, most)

    async def run(self, command: str, *, timeout: float | None = None) -> CommandResult:
        """Run a shell command in the sandbox, for `timeout` seconds or else the workspace's."""
        options, folder = self._options, self._folder
        output, proxy, status = Output(options.max_output_bytes), Proxy(options.hosts), None
        for_git = [folder.view, folder.git.path / "objects", *borrowed(folder.git.path)]
        given = Command(
            script=command,
            folder=self.path,
            home=folder.home,
            read_only=[each for each in for_git if each.exists()] if self._branch else [],
            private=[Path.cwd(), self._data_dir],
            env=options.env,
            network=options.hosts.listed,
            proxy=proxy.serve,
            write=output.write,
        )
        reserve = DiskReserve(self._data_dir, options.min_free_bytes)
        with anyio.move_on_after(timeout or options.timeout), anyio.CancelScope() as disk_is_full:
            async with background(partial(reserve.enforce, disk_is_full)):
                status = await options.sandbox.run(given)
        if disk_is_full.cancelled_caught or reserve.is_breached:  # it may end between two looks
            status = -9
            output.write(_DISK_IS_FULL)
            await folder.reset()
            if self._branch:
                await self._branch.show()
        if proxy.refused:
            refused, listed = ", ".join(sorted(proxy.refused)), ", ".join(options.hosts.listed)
            output.write(f"\n[Not allowed: {refused}. Commands reach only {listed}.]".encode())
        return CommandResult(status, output.text())
