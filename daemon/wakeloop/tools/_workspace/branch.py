"""Keep a folder in step with its branch: check it out, pull it, and push to it."""

import logging
import os
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from ... import _usercode as usercode
from .._storage import Storage
from .._tool import ToolError
from .checkpoints import CONFLICT_MARKER, Basis
from .folder import LocalFolder
from .git import GitError
from .remote import Remote, Tips, make_view
from .repository import Locator, Repository

log = logging.getLogger("wakeloop")

_LOCATE_SECONDS = 120
_MAX_NAMED = 30


def named(paths: Sequence[str]) -> str:
    more = len(paths) - _MAX_NAMED
    return ", ".join(paths[:_MAX_NAMED]) + f" and {more} more" * (more > 0)


def conflicts_note(paths: Sequence[str]) -> str:
    note = f" Resolve the conflicts in {named(paths)}. In text, look for {CONFLICT_MARKER!r}."
    return note if paths else ""


class Branch:
    def __init__(self, locate: Locator, storage: Storage, folder: LocalFolder) -> None:
        self._locate, self._storage, self._folder = locate, storage, folder
        self._owner = storage.sharers[-1]

    async def _remote(self, key: str) -> Remote:
        state = replace(self._owner.view(), key=key)
        try:
            found = await usercode.call(partial(self._locate, state), _LOCATE_SECONDS, "repo=")
        except usercode.TimedOut:
            raise ToolError(f"The repository was not found in {_LOCATE_SECONDS} s.") from None
        except usercode.Raised as raised:
            if isinstance(raised.error, ToolError):
                raise raised.error from None
            traceback = usercode.users_traceback(raised.error).rstrip()
            log.warning("%s: repo= raised.\n%s", self._owner.address, traceback)
            raise ToolError(f"The repository was not found: {raised}") from None
        if not isinstance(found, Repository):
            raise ToolError(f"repo= must return a Repository, not a {type(found).__name__}.")
        return Remote(found, self._storage.cache, self._folder.git)

    async def _tips(self, remote: Remote) -> Tips:
        tips, repository, record = await remote.tips(), remote.repository, self._folder.record
        record.branch = repository.branch
        record.base = {f"refs/remotes/origin/{repository.base}": tips.base} if tips.base else {}
        return tips

    async def check_out(self) -> None:
        remote = await self._remote(self._owner.key)
        tips, repository = await self._tips(remote), remote.repository
        if not (commit := tips.branch or (not repository.ref and tips.base)):
            name = repository.ref or repository.branch
            raise ToolError(f"{repository.url} has no {name!r}, and no base to start it from.")
        basis = Basis(self._owner.key, commit, repository.branch if tips.branch else None)
        await self._folder.go_to_new(f"{commit}^{{tree}}", basis)
        self._folder.record.pulled_in_run = self._owner.run_number

    async def fetch(self, basis: Basis) -> None:
        remote = await self._remote(basis.key)
        await self._tips(remote)
        await remote.fetch_old(basis.commit or "")

    async def pull(self) -> str | None:
        """Merge in what others have pushed. Returns what the model must know of it."""
        remote = await self._remote(self._owner.key)
        tip = (await self._tips(remote)).branch
        return await self._merge(tip, remote) if tip and tip != self._folder.basis.commit else None

    async def _merge(self, tip: str, remote: Remote) -> str:
        folder, before = self._folder, self._folder.at
        tree, conflicts = await folder.checkpoints.rebase(before, folder.basis.commit, tip)
        await folder.go_to_new(tree, self._next_basis(tip, remote))
        return (
            f"The branch has moved to {tip[:12]}, and your files now include that. "
            f"It changed {named(await self._changed(before, tree)) or 'none of them'}."
            f"{conflicts_note(conflicts)}"
        )

    def _next_basis(self, commit: str, remote: Remote) -> Basis:
        basis = self._folder.basis
        return Basis(basis.key, commit, remote.repository.branch, basis.updates + 1)

    async def _changed(self, old: str, new: str, *filters: str) -> list[str]:
        listing = await self._folder.git("diff-tree", "-r", "--name-only", *filters, old, new)
        return listing.splitlines()

    async def push(self, message: str) -> str:
        folder, basis = self._folder, self._folder.basis
        if len(self._storage.sharers) > 1:
            raise ToolError("A sub-agent cannot push. Finish, and your parent has your changes.")
        if basis.key != self._owner.key:
            raise ToolError(f"This is a fork of {basis.key!r}, and only that one may push.")
        remote = await self._remote(basis.key)
        if remote.repository.ref:
            raise ToolError("This branch is read-only for you. Describe the change instead.")
        if not basis.commit or not (changed := await self._changed(basis.commit, folder.at)):
            raise ToolError("There is nothing to push: no file differs from the branch.")
        if unresolved := await self._changed(basis.commit, folder.at, f"-G^{CONFLICT_MARKER}$"):
            raise ToolError(f"Nothing was pushed.{conflicts_note(unresolved)}")

        tree = await folder.git("rev-parse", f"{folder.at}^{{tree}}")
        if not (commit := await self._already_pushed(remote, tree)):
            commit = await folder.checkpoints.commit(tree, [basis.commit], message)
            try:
                await remote.push(commit)
            except GitError:  # the branch has just moved, or only the answer was lost
                if not (commit := await self._already_pushed(remote, tree)):
                    raise
        folder.at = await folder.checkpoints.store(tree, self._next_basis(commit, remote))
        folder.checkpoints.mark(folder.at)
        folder.record.holds = folder.at
        return f"Pushed {commit} to {remote.repository.branch}. It changes {named(changed)}."

    async def _already_pushed(self, remote: Remote, tree: str) -> str | None:
        """The branch's commit of these very changes. Raises if they cannot be pushed now."""
        basis, name = self._folder.basis, remote.repository.branch
        tip = (await self._tips(remote)).branch
        if tip is None and basis.branch == name:
            raise ToolError(f"Nothing was pushed: the branch {name} has been deleted.")
        if tip is None or tip == basis.commit:
            return None
        since = await self._folder.git("log", "--format=%H %T %P", f"{basis.commit}..{tip}")
        for commit, *rest in map(str.split, since.splitlines()):
            if rest == [tree, basis.commit]:
                return commit
        merged = await self._merge(tip, remote)
        raise ToolError(f"Nothing was pushed. {merged} Check the result, and push again.")

    async def show(self) -> None:
        """Bring the repository that commands see up to date."""
        folder, record = self._folder, self._folder.record
        if not os.path.lexists(folder.files / ".git"):  # a command has deleted it
            record.shown = None
        if (commit := folder.basis.commit) and record.shown != (commit, record.branch, record.base):
            refs = {f"refs/heads/{record.branch}": commit, **record.base}
            await make_view(folder.view, folder.git, folder.files, record.branch, refs)
            record.shown = (commit, record.branch, record.base)
