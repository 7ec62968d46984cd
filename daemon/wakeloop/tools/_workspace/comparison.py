"""What differs between a workspace's checkpoints, for a person to read.

Git runs in a new repository with no files checked out and no index. So no setting, hook or
`.gitattributes` from the workspace has a say, and a call that is at work is not waited for.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal

import anyio
import msgspec

from ..._config import MIB
from .._process import started
from .._storage import Storage
from .branch import Branch
from .checkpoints import Basis, Lost
from .folder import LocalFolder
from .git import GitError, git_program
from .options import Options
from .remote import borrowed

MAX_FILES = 1000
_MAX_DIFF_BYTES = 5 * MIB  # more than one file's can have
_SETTINGS = "[core]\n\tbigFileThreshold = 1m\n"  # a larger file counts as binary
_HUNK = re.compile(r"@@ \S+ \+(\d+)")
_UNUSUAL = re.compile(r"old mode|new mode|(new|deleted) file mode (?!100644)")

Status = Literal["added", "changed", "deleted"]
_STATUSES: dict[str, Status] = {"A": "added", "D": "deleted"}


class ChangedFile(msgspec.Struct):
    """Each line begins with "-", "+" or a space, or with "@" if it is not from the file.

    `added` and `removed` count lines, and are null for a file that is binary or over 1 MiB.
    `lines` is null if the reply had no room for them: ask for this `path` alone.
    """

    path: str
    status: Status
    added: int | None
    removed: int | None
    lines: list[str] | None = None


class ChangedFiles(msgspec.Struct):
    """`commit` is the one of the repository that the files are compared with, if they are."""

    files: list[ChangedFile]
    total: int
    commit: str | None = None


class Comparison:
    """`storage` has an empty folder, and `original` is the one in which the calls work."""

    def __init__(self, storage: Storage, original: Path, options: Options | None) -> None:
        self._storage, self._original = storage, original / "copy"
        self._folder = folder = LocalFolder(storage, "Wakeloop <wakeloop@localhost>")
        self._checkpoints, self._git = folder.checkpoints, folder.git
        self._branch = options and options.locate and Branch(options.locate, storage, folder)

    async def files(self, old: Sequence[str], new: Sequence[str], path: str | None) -> ChangedFiles:
        """With no `old` checkpoints, `new` is compared with what it builds on."""
        await self._folder.create()
        (self._git.path / "config").write_text(_SETTINGS)
        after, basis = await self._merged(new)
        before = (await self._merged(old))[0] if old else basis.commit
        before = before or await self._git("hash-object", "-t", "tree", "--stdin")
        asked = [before, after, "--", *([f":(literal){path}"] if path else [])]
        listing = await self._git.run("diff-tree", "-r", "-z", "--raw", "--numstat", *asked)
        files = list(_listed(listing.decode(errors="replace")))
        for file, lines in zip(files[:MAX_FILES], await self._patches(asked), strict=False):
            file.lines = lines
        return ChangedFiles(files[:MAX_FILES], len(files), None if old else basis.commit)

    async def _merged(self, ids: Sequence[str]) -> tuple[str, Basis]:
        """There are several when sub-agents have worked side by side."""
        checkpoints = self._checkpoints
        for id in ids:
            await self._load(id)
        merged, *others = ids
        for other in others:
            tree, _ = await checkpoints.merge(merged, other)
            merged = await checkpoints.commit(tree, [merged, other])
        bases = (checkpoints.header(id).basis for id in ids)
        return merged, max(bases, key=lambda basis: basis.updates)

    async def _load(self, id: str) -> None:
        """From this disk if it has the checkpoint, and else from the stored ones."""
        try:
            shutil.copy(self._original / "headers" / id, self._folder.files.parent / "headers")
            self._borrow(self._original / "git")
        except FileNotFoundError:
            await self._checkpoints.load(id, self._fetch)

    async def _fetch(self, basis: Basis) -> None:
        if kept := next(self._storage.cache.glob(f"*/refs/kept/{basis.commit}"), None):
            self._borrow(kept.parents[2])
        elif self._branch:
            await self._branch.fetch(basis)
        else:
            raise Lost("they build on a repository, and the workspace no longer has one")

    def _borrow(self, repository: Path) -> None:
        folders = {*borrowed(self._git.path), repository / "objects"}
        listing = "".join(f"{each}\n" for each in folders)
        (self._git.path / "objects/info/alternates").write_text(listing)

    async def _patches(self, asked: Sequence[str]) -> list[list[str]]:
        """The lines of each file in turn, for as many whole files as there is room for."""
        printed = bytearray()
        command = [git_program(), "diff-tree", "-r", "-p", "--no-ext-diff", "--no-textconv", *asked]
        with anyio.CancelScope() as reading:

            def write(chunk: bytes) -> None:
                printed.extend(chunk)
                if len(printed) > _MAX_DIFF_BYTES:
                    reading.cancel()

            options = {"cwd": self._folder.files, "env": self._git.variables()}
            async with started(command, write, **options) as git:
                if await git.wait():
                    said = printed[-500:].decode(errors="replace")
                    raise GitError(f"git diff-tree failed: {said}")
        patches = list(_split(printed.decode(errors="replace")))
        return patches[:-1] if reading.cancel_called else patches


def _listed(listing: str) -> Iterator[ChangedFile]:
    """Git gives a status and a path for each file, and then the counts for each."""
    fields = listing.split("\0")[:-1]
    count = len(fields) // 3
    for number, counts in enumerate(fields[2 * count :]):
        added, removed, path = counts.split("\t", 2)
        status = _STATUSES.get(fields[2 * number][-1], "changed")
        if added == "-":
            yield ChangedFile(path, status, None, None)
        else:
            yield ChangedFile(path, status, int(added), int(removed))


def _split(patch: str) -> Iterator[list[str]]:
    """A file that became a link, or the reverse, has two parts under the same heading."""
    parts = (part.split("\n") for part in f"\n{patch}".removesuffix("\n").split("\ndiff --git "))
    next(parts)
    for _, same in groupby(parts, key=lambda lines: lines[0]):
        yield [line for lines in same for line in _readable(lines)]


def _readable(lines: list[str]) -> Iterator[str]:
    start = next((at for at, line in enumerate(lines) if line.startswith("@@")), len(lines))
    yield from (f"@{line}" for line in lines[:start] if _UNUSUAL.match(line))
    for line in lines[start:]:
        if hunk := _HUNK.match(line):
            yield f"@line {int(hunk[1]) or 1}"
        else:
            yield f"@{line[2:]}" if line.startswith("\\") else line
