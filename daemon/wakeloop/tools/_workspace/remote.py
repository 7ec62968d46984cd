"""Fetch from a repository into a mirror that all instances share, and push to it."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._storage import locked
from .checkpoints import IGNORED, Lost
from .git import Git, GitError, make_repository
from .repository import Repository

_GONE = ("not our ref", "unadvertised object", "couldn't find remote ref")


class Tips(NamedTuple):
    branch: str | None
    base: str | None


class Remote:
    """`git` is the instance's own repository, which borrows the mirror's objects."""

    def __init__(self, repository: Repository, cache: Path, git: Git) -> None:
        self.repository, self._git = repository, git
        self._mirror = Git(cache / hashlib.sha256(repository.url.encode()).hexdigest()[:32])

    async def tips(self) -> Tips:
        """Ask where the branch and its base are now, and fetch them."""
        repository = self.repository
        names = (
            repository.ref or f"refs/heads/{repository.branch}",
            f"refs/heads/{repository.base}",
        )
        asked = names if repository.base else names[:1]
        listing = await self._git("ls-remote", "--", repository.url, *asked, remote=repository)
        found = {name: id for id, name in (line.split("\t") for line in listing.splitlines())}
        tips = Tips(*map(found.get, names))
        await self._fetch([tip for tip in tips if tip])
        return tips

    async def fetch_old(self, commit: str) -> None:
        try:
            await self._fetch([commit])
        except GitError as error:
            if any(words in str(error) for words in _GONE):
                raise Lost(f"the repository no longer has their commit, {commit[:12]}") from None
            raise

    async def _fetch(self, commits: Sequence[str]) -> None:
        mirror = self._mirror.path
        if not (mirror / "refs/kept").exists():
            async with locked(mirror):  # so that only one instance downloads the whole history
                make_repository(mirror)
                if not (mirror / "refs/kept").exists():
                    await self._fetch_missing(commits)
        await self._fetch_missing(commits)
        if (objects := mirror / "objects") not in (known := borrowed(self._git.path)):
            _borrow(self._git.path, [*known, objects])

    async def _fetch_missing(self, commits: Sequence[str]) -> None:
        """Each gets a ref for good, so that the mirror never drops what a workspace builds on.

        The refs are written here, since git fails if two fetches make the same one at once.
        """
        mirror, repository = self._mirror, self.repository
        kept, draft = mirror.path / "refs/kept", mirror.path / f"draft-{os.getpid()}"
        if missing := [commit for commit in commits if not (kept / commit).exists()]:
            flags = ("--quiet", "--no-tags", "--no-write-fetch-head")
            await mirror("fetch", *flags, "--", repository.url, *missing, remote=repository)
        for commit in missing:
            kept.mkdir(exist_ok=True)
            draft.write_text(f"{commit}\n")
            draft.replace(kept / commit)

    async def push(self, commit: str) -> None:
        repository = self.repository
        target = f"{commit}:refs/heads/{repository.branch}"
        await self._git("push", "--quiet", "--", repository.url, target, remote=repository)


def borrowed(repository: Path) -> list[Path]:
    """The other repositories' object folders that it reads."""
    listing = repository / "objects/info/alternates"
    return list(map(Path, listing.read_text().splitlines())) if listing.exists() else []


def _borrow(repository: Path, folders: Sequence[Path]) -> None:
    (repository / "objects/info/alternates").write_text("".join(f"{each}\n" for each in folders))


async def make_view(view: Path, git: Git, files: Path, branch: str, refs: dict[str, str]) -> None:
    """The repository that `git` finds in the sandbox. The daemon's git never runs in it."""
    shutil.rmtree(view, ignore_errors=True)
    make_repository(view)
    _borrow(view, [git.path / "objects"])
    (view / "HEAD").write_text(f"ref: refs/heads/{branch}\n")
    (view / "info/exclude").write_text(IGNORED)
    for name, id in refs.items():
        (view / name).parent.mkdir(parents=True, exist_ok=True)
        (view / name).write_text(f"{id}\n")
    shutil.copy2(
        git.path / "index", view / "index"
    )  # with it, `git status` need not read each file
    index = {"GIT_INDEX_FILE": str(view / "index")}
    await git.run("read-tree", "--reset", refs[f"refs/heads/{branch}"], env=index)
    link = files / ".git"
    if link.is_symlink() or not link.is_dir():
        link.unlink(missing_ok=True)
        with link.open("x") as file:
            file.write(f"gitdir: {view}\n")
