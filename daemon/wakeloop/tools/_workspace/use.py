"""One tool call's use of a workspace: restore the files, lend them out, and checkpoint them.

The log says which files an instance has. A call whose result is never committed has its changes
undone by the next, which finds that the folder holds something other than what the log says.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

from ..._core.instance import Instance
from ..._core.messages import ToolCall
from ..._core.records import Checkpoint
from .._storage import Storage
from .._tool import ToolError
from .branch import Branch, conflicts_note
from .checkpoints import Basis, Lost
from .files import WorkspaceFiles
from .folder import LastCall, LocalFolder
from .git import GitError
from .options import Options

log = logging.getLogger("wakeloop")

PUSH = "git_push"
_MAX_CALLERS = 100
_SETUP_OUTPUT_CHARACTERS = 2000

Hold = Callable[[Instance], AbstractAsyncContextManager[Storage]]


class Use:
    """It does nothing until `open` is called. `notes` are for the model."""

    _folder: LocalFolder
    _branch: Branch | None

    def __init__(self, options: Options, hold: Hold, i: Instance, call: ToolCall) -> None:
        self.notes: list[str] = []
        self.is_undone = False
        self._options, self._hold, self._instance, self._call = options, hold, i, call
        self._stack, self._opening = AsyncExitStack(), asyncio.Lock()
        self._storage: Storage | None = None
        self._files: WorkspaceFiles | None = None
        self._replaces: Sequence[str] = ()
        self._is_over = False

    async def open(self) -> WorkspaceFiles:
        async with self._opening:
            if self._is_over:
                raise ToolError("The workspace cannot be used after its tool has returned.")
            try:
                if self._storage is None:
                    self._storage = await self._stack.enter_async_context(
                        self._hold(self._instance)
                    )
                self._files = self._files or await self._prepare(self._storage)
            except OSError as error:
                log.error("%s: its workspace failed: %s", self._instance.address, error)
                raise ToolError(f"The workspace cannot be used: {error}") from None
            return self._files

    async def finish(self) -> Checkpoint | None:
        """Save what the call has changed. The checkpoint must be committed with its result."""
        if self._files is None:
            return None
        i, folder = self._instance, self._folder
        self.is_undone = not await self._save()
        others = [each for each in folder.record.calls.items() if each[0] != i.incarnation]
        last = LastCall(self._call.id, i.seq, folder.at)
        folder.record.calls = dict([*others[-_MAX_CALLERS:], (i.incarnation, last)])
        with suppress(OSError):  # a full disk. The record then says that the files may differ
            folder.write_record()
        replaced = tuple(dict.fromkeys([*i.checkpoints, *self._replaces]))
        return (
            None
            if replaced == i.checkpoints == (folder.at,)
            else Checkpoint((folder.at,), replaced)
        )

    async def _save(self) -> bool:
        try:
            await self._folder.save(self._options.max_change_bytes)
        except (ToolError, OSError) as error:
            self.notes.append(f"The changes to the files cannot be saved, and are undone. {error}")
            with suppress(ToolError, OSError):  # or else the next call does it
                await self._folder.go_to(self._folder.at)
            return False
        return True

    async def close(self) -> None:
        self._is_over = True
        await self._stack.aclose()

    async def _prepare(self, storage: Storage) -> WorkspaceFiles:
        options = self._options
        self._folder = folder = LocalFolder(storage, options.author)
        self._branch = branch = options.locate and Branch(options.locate, storage, folder)
        files = WorkspaceFiles(options, folder, branch, storage.data_dir)
        self._replaces = wanted = self._wanted(storage)
        is_fresh = await self._restore(storage, wanted)
        if branch:
            await self._pull(branch, storage)
            await branch.show()
        if options.setup and folder.record.setup != options.setup:
            await self._set_up(files, keep_changes=is_fresh)
        return files

    def _wanted(self, storage: Storage) -> Sequence[str]:
        """The checkpoints in the log, and that of a parallel call, which is not there yet."""
        i, last = self._instance, self._folder.record.calls.get(self._instance.incarnation)
        if last and last.seq >= i.seq:
            return [last.checkpoint]
        logged = next((each.checkpoints for each in storage.sharers if each.checkpoints), ())
        if last and last.id != self._call.id and i.open_call(last.id) in i.in_flight:
            return list(dict.fromkeys([*logged, last.checkpoint]))
        return logged

    async def _restore(self, storage: Storage, wanted: Sequence[str]) -> bool:
        """Says whether the files had to start from nothing."""
        folder = self._folder
        if folder.exists:
            try:
                return await self._go_to(storage, wanted)
            except (GitError, OSError, ValueError) as error:
                log.warning("%s: its folder is made anew. %s", self._instance.address, error)
        await folder.create()
        if not (is_fresh := await self._go_to(storage, wanted)):
            rebuilt = ", unless the setup command has made them" * bool(self._options.setup)
            self.notes.append(f"The files were restored. Those that git ignores are gone{rebuilt}.")
        return is_fresh

    async def _go_to(self, storage: Storage, wanted: Sequence[str]) -> bool:
        folder, found = self._folder, []
        for id in wanted:
            try:
                await folder.checkpoints.load(id, self._fetch)
                found.append(id)
            except Lost as lost:
                log.error("%s: its files are lost: %s.", self._instance.address, lost)
                self.notes.append(
                    f"Earlier changes to the files are LOST: {lost}. Do not rely on what earlier "
                    "results say of them. Look at the files, and make the changes again."
                )
        if found:
            await self._go_to_all(found)
        elif self._branch:
            await self._branch.check_out()
        else:
            await folder.go_to_new(None, Basis(storage.sharers[-1].key))
        if not found:
            folder.record.setup = None
        return not found

    async def _fetch(self, basis: Basis) -> None:
        if self._branch is None:
            raise Lost("they build on a repository, and the workspace no longer has one")
        await self._branch.fetch(basis)

    async def _go_to_all(self, ids: Sequence[str]) -> None:
        """There are several when sub-agents have worked side by side."""
        folder, checkpoints = self._folder, self._folder.checkpoints
        if len(ids) > 1:
            newest = (await folder.git("merge-base", "--independent", *ids)).split()
            ids = [id for id in ids if id in newest]
        merged, *others = ids
        for other in others:
            tree, conflicts = await checkpoints.merge(merged, other)
            bases = (checkpoints.header(id).basis for id in (merged, other))
            basis = max(bases, key=lambda basis: basis.updates)
            merged = await checkpoints.store(tree, basis, [merged, other])
            if conflicts:
                self.notes.append(f"Two agents changed the same lines.{conflicts_note(conflicts)}")
        await folder.go_to(merged)

    async def _pull(self, branch: Branch, storage: Storage) -> None:
        """Once in each run. A push does its own, and stops if it finds anything."""
        i, record = self._instance, self._folder.record
        is_owner = len(storage.sharers) == 1 and self._folder.basis.key == i.key
        if is_owner and record.pulled_in_run != i.run_number and self._call.name != PUSH:
            try:
                note = await branch.pull()
            except ToolError as error:
                note = f"The branch may have newer commits than these files. {error}"
            self.notes += [note] if note else []
            record.pulled_in_run = i.run_number

    async def _set_up(self, files: WorkspaceFiles, keep_changes: bool) -> None:
        options, folder = self._options, self._folder
        result = await files.run(options.setup, timeout=options.setup_timeout)
        if result.status != 0:
            how = "timed out" if result.status is None else f"failed with status {result.status}"
            output = result.output[-_SETUP_OUTPUT_CHARACTERS:].strip()
            log.warning("%s: the workspace's setup= %s: %r", self._instance.address, how, output)
            self.notes.append(f"The setup command, `{options.setup}`, {how}: {output}")
        await (self._save() if keep_changes else folder.go_to(folder.at))
        folder.record.setup = options.setup
