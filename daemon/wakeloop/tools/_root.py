"""Open and replace files without leaving one folder."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ._tool import ToolError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Place(NamedTuple):
    """A name in an open folder. `path` is what the model called it."""

    folder: int
    name: str
    path: str

    def status(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)

    def entries(self) -> list[str]:
        listed = os.open(self.name, _FOLDER, dir_fd=self.folder)
        try:
            with os.scandir(listed) as found:
                return sorted(e.name + "/" * e.is_dir(follow_symlinks=False) for e in found)
        finally:
            os.close(listed)

    def open(self) -> BinaryIO:
        self._regular_file()
        # O_NONBLOCK, or a FIFO that took the file's place just now would hang this thread.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return os.fdopen(os.open(self.name, flags, dir_fd=self.folder), "rb")

    def replace(self, content: bytes) -> None:
        """A reader, or a crash, finds the old content or the new and never a part."""
        try:
            old = self._regular_file()
        except FileNotFoundError:
            old = None
        if old and not old.st_mode & 0o222:  # a rename would pay no heed to that
            raise ToolError(f"{self.path!r} is read-only. Write to another file.")

        draft = f".wakeloop-{secrets.token_hex(6)}.tmp"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=self.folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                if old:
                    with suppress(PermissionError):
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                os.fsync(descriptor)
            os.replace(draft, self.name, src_dir_fd=self.folder, dst_dir_fd=self.folder)
        except BaseException:
            os.unlink(draft, dir_fd=self.folder)
            raise

    def _regular_file(self) -> os.stat_result:
        status = self.status()
        if stat.S_ISDIR(status.st_mode):
            raise ToolError(f"{self.path!r} is a folder. Name a file in it.")
        if not stat.S_ISREG(status.st_mode):
            raise ToolError(
                f"{self.path!r} is a FIFO, a socket, a device or a loop of links. "
                "Name a regular file."
            )
        return status


@contextmanager
def place_under(root: Path, path: str, *, make_folders: bool = False) -> Iterator[Place]:
    """Find a path under `root`. An OSError, here or in the block, becomes a ToolError.

    Links are resolved first. The result is then walked without following any, so that one which
    is planted between the check and the use leads nowhere.
    """
    if not path or "\0" in path:
        raise ToolError(f"{path!r} is not a path. Give one such as 'notes/today.md'.")
    opened: list[int] = []
    try:
        real = Path(os.path.realpath(root / path))
        if not real.is_relative_to(root):
            raise ToolError(
                f"{path!r} leads outside the folder that this tool may use. "
                "Give a path inside it, such as 'notes/today.md'."
            )
        *folders, name = real.relative_to(root).parts or (".",)
        opened.append(os.open(root, _FOLDER))
        for folder in folders:
            if make_folders:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=opened[-1])
            opened.append(os.open(folder, _FOLDER, dir_fd=opened[-1]))
        yield Place(opened[-1], name, path)
    except FileNotFoundError:
        raise ToolError(f"{path!r} does not exist. Check the name and its folder.") from None
    except OSError as error:
        raise ToolError(f"Cannot use {path!r}: {error.strerror}.") from None
    finally:
        for descriptor in opened:
            os.close(descriptor)
