"""A folder's checkpoints: commits in a repository beside it, each stored as a thin pack.

A checkpoint's parents are earlier checkpoints, or else the branch's commit that it builds on. So
a push or a pull starts a new chain, and a restore needs only the checkpoints since then.

The blob named after a checkpoint is a line of JSON, its `Header`, and then the pack. A large pack
goes on in the blobs `ID.1`, `ID.2` and so on.
"""

import os
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from email.utils import parseaddr
from pathlib import Path

import msgspec

from ..._config import MIB
from .._storage import Storage
from .._tool import ToolError
from .git import Git, make_repository

IGNORED = ".venv/\nnode_modules/\n__pycache__/\n.pytest_cache/\n.mypy_cache/\n.ruff_cache/\n"
CONFLICT_MARKER = "<<<<<<< yours"
_BYTE_FOR_BYTE = "* -text -ident -filter -working-tree-encoding\n"
_PART_BYTES = 8 * MIB
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_EMPTY_FILE = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


class Basis(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the files have to do with a repository."""

    key: str  # of the instance whose branch it is. A fork has another
    commit: str | None = None  # the branch's newest that the files include
    branch: str | None = None  # None until the branch exists
    updates: int = 0  # how many pushes and pulls there have been


class Header(msgspec.Struct, frozen=True, omit_defaults=True):
    basis: Basis
    parents: tuple[str, ...] = ()
    parts: int = 1


class Lost(Exception):
    """A checkpoint, or the commit that it builds on, cannot be had any more."""


class Checkpoints:
    def __init__(self, storage: Storage, root: Path, author: str) -> None:
        self.files = root / "files"
        self.git = Git(root / "git", self.files)
        self._storage, self._headers = storage, root / "headers"  # of those that git has in full
        name, address = parseaddr(author)
        self._author = {
            f"GIT_{role}_{field}": value
            for role in ("AUTHOR", "COMMITTER")
            for field, value in (("NAME", name), ("EMAIL", address))
        }

    def create(self) -> None:
        make_repository(self.git.path)
        (self.git.path / "info/exclude").write_text(IGNORED)
        (self.git.path / "info/attributes").write_text(_BYTE_FOR_BYTE)
        self.files.mkdir()
        self._headers.mkdir()

    def header(self, id: str) -> Header:
        return msgspec.json.decode((self._headers / id).read_bytes(), type=Header)

    async def commit(self, tree: str, parents: Sequence[str], message: str = "Checkpoint") -> str:
        flags = (part for parent in parents for part in ("-p", parent))
        text = f"{message}\n".encode()
        made = await self.git.run("commit-tree", tree, *flags, input=text, env=self._author)
        return made.decode().strip()

    async def store(self, tree: str | None, basis: Basis, parents: Sequence[str] = ()) -> str:
        """Make a checkpoint of a tree. It is durable when this returns."""
        built_on = parents or ([basis.commit] if basis.commit else [])
        id = await self.commit(tree or _EMPTY_TREE, built_on, msgspec.json.encode(basis).decode())
        wanted = "".join([f"{id}\n", *(f"^{each}\n" for each in built_on)]).encode()
        pack = await self.git.run("pack-objects", "--revs", "--thin", "--stdout", input=wanted)
        first, *rest = (pack[at : at + _PART_BYTES] for at in range(0, len(pack), _PART_BYTES))
        for number, part in enumerate(rest, 1):
            await self._storage.put(f"{id}.{number}", part)
        header = msgspec.json.encode(Header(basis, tuple(parents), 1 + len(rest)))
        await self._storage.put(id, header + b"\n" + first)
        (self._headers / id).write_bytes(header)
        return id

    async def load(self, id: str, fetch: Callable[[Basis], Awaitable[None]]) -> None:
        """Have git hold it. `fetch` gets the branch's commit that a chain starts from."""
        wanted = [id]
        while wanted:
            if (self._headers / (id := wanted[-1])).exists():
                wanted.pop()
                continue
            if not (waiting := self._headers / f"{id}.pack").exists():
                await self._download(id, waiting)
            with waiting.open("rb") as file:
                header = msgspec.json.decode(line := file.readline(), type=Header)
                if missing := [p for p in header.parents if not (self._headers / p).exists()]:
                    wanted += missing
                    continue
                if header.basis.commit and not header.parents:
                    await fetch(header.basis)
                await self.git.run("unpack-objects", "-q", input=file.read())
            (self._headers / id).write_bytes(line)
            waiting.unlink()

    async def _download(self, id: str, to: Path) -> None:
        parts = [await self._get(id)]
        header = msgspec.json.decode(parts[0].partition(b"\n")[0], type=Header)
        parts += [await self._get(f"{id}.{number}") for number in range(1, header.parts)]
        (draft := self._headers / "draft").write_bytes(b"".join(parts))
        draft.replace(to)

    async def _get(self, name: str) -> bytes:
        if (blob := await self._storage.get(name)) is None:
            raise Lost("they were kept on a disk or in an archive that no longer has them")
        return blob

    async def check_out(self, id: str) -> None:
        """Make the folder hold exactly that, ignored files aside."""
        (self.git.path / "index.lock").unlink(missing_ok=True)  # left by a kill
        await self.git("read-tree", "--reset", "-u", id)
        await self.git("clean", "-ffdq")
        self.mark(id)

    def mark(self, id: str) -> None:
        """The folder holds this."""
        (self.git.path / "HEAD").write_text(f"{id}\n")

    async def changed_tree(self, max_bytes: int) -> str | None:
        """The folder's tree, if it has changed. `git add` would run git in nested repositories."""
        changes = await self._changes()
        opened: set[bytes] = set()
        while nested := {path for path in changes if path.endswith(b"/")} - opened:
            # Git looks into a nested repository only if the index has a file in it.
            entry = b"100644 " + _EMPTY_FILE.encode() + b"\t%s.wakeloop-placeholder"
            await self._update_index([entry % folder for folder in nested], "--index-info")
            opened |= nested
            changes = await self._changes()
        if not changes:
            return None
        sizes = {path: self._size(path) for path, is_there in changes.items() if is_there}
        if (total := sum(sizes.values())) > max_bytes:
            largest = os.fsdecode(max(sizes, key=sizes.__getitem__))
            raise ToolError(
                f"They come to {total} bytes, and the limit is {max_bytes}. The largest is "
                f"{largest!r}. List large outputs in .gitignore, or write them to /tmp."
            )
        await self._update_index(changes.keys() - sizes.keys(), "--force-remove", "--stdin")
        await self._update_index(sizes, "--add", "--replace", "--stdin")
        return await self.git("write-tree")

    async def _changes(self) -> dict[bytes, bool]:
        """Each path that differs from the checkpoint, and whether it is still there."""
        flags = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=all")
        lines = (await self.git.run("status", *flags)).split(b"\0")
        return {line[3:]: b"D" not in line[:2] for line in lines if line}

    async def _update_index(self, lines: Collection[bytes], *flags: str) -> None:
        if lines:
            await self.git.run("update-index", "-z", *flags, input=b"\0".join([*lines, b""]))

    def _size(self, path: bytes) -> int:
        with suppress(OSError):
            return (self.files / os.fsdecode(path)).lstat().st_size
        return 0

    async def merge(self, yours: str, theirs: str) -> tuple[str, list[str]]:
        """The merged tree, and the files in it that have conflicts."""
        for name, id in (("yours", yours), ("theirs", theirs)):  # the markers show these names
            (self.git.path / "refs/heads" / name).write_text(f"{id}\n")
        flags = ("--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories")
        merged = await self.git.run("merge-tree", *flags, "yours", "theirs", ok=(0, 1))
        tree, *conflicts = merged.decode(errors="replace").strip().split("\n")
        return tree, conflicts

    async def rebase(self, id: str, old: str | None, new: str) -> tuple[str, list[str]]:
        """Merge what changed from `old` to `new` into it, however those two are related."""
        base = await self.commit(f"{old}^{{tree}}" if old else _EMPTY_TREE, ())
        yours, theirs = [await self.commit(f"{each}^{{tree}}", [base]) for each in (id, new)]
        return await self.merge(yours, theirs)
