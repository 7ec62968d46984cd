"""An instance's folder on this disk, and the checkpoint that it holds."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec

from .._storage import Storage, remove_folder
from .checkpoints import Basis, Checkpoints


class LastCall(msgspec.Struct, frozen=True):
    """An instance's latest call here. Its result may not be committed yet."""

    id: str
    seq: int  # of the state that it began with
    checkpoint: str


class Record(msgspec.Struct):
    """What is known of a folder between calls."""

    path: str  # a folder that was moved has wrong paths in it
    boot: str  # a power cut may have lost writes
    holds: str | None = None  # None while the files may differ from every checkpoint
    setup: str | None = None  # the command that has been run in it
    pulled_in_run: int = 0
    branch: str = ""
    base: dict[str, str] = {}  # its ref and commit, for the sandbox's git
    shown: tuple[str, str, dict[str, str]] | None = None  # what the sandbox's git has been given
    calls: dict[str, LastCall] = {}  # by incarnation


@cache
def _boot() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text() if boot.exists() else ""


class LocalFolder:
    """`at` is the checkpoint that the call has got to. Each method leaves the files at it."""

    at: str

    def __init__(self, storage: Storage, author: str) -> None:
        self._root = root = storage.folder / "copy"
        self.checkpoints = Checkpoints(storage, root, author)
        self.files, self.git = self.checkpoints.files, self.checkpoints.git
        self.home, self.view = root / "home", root / "view"
        self.record = Record("", _boot())
        try:
            self.record = msgspec.json.decode((root / "record.json").read_bytes(), type=Record)
        except (OSError, ValueError):
            return
        if self.record.boot != _boot():
            self.record.boot, self.record.holds = _boot(), None

    @property
    def exists(self) -> bool:
        return self.record.path == str(self._root) and self.files.is_dir()

    @property
    def basis(self) -> Basis:
        return self.checkpoints.header(self.at).basis

    async def create(self) -> None:
        await remove_folder(self._root)
        self.checkpoints.create()
        self.home.mkdir()
        self.record = Record(str(self._root), _boot(), calls=self.record.calls)

    def write_record(self) -> None:
        (draft := self._root / "record.draft").write_bytes(msgspec.json.encode(self.record))
        draft.replace(self._root / "record.json")

    def will_change(self) -> None:
        if self.record.holds:
            self.record.holds = None
            self.write_record()

    def _unlock(self) -> None:
        """A command that took away access to these could not even start to give it back."""
        for folder in (self.files, self.home):
            folder.chmod(0o755)

    async def go_to(self, checkpoint: str) -> None:
        if self.record.holds != checkpoint:
            self.will_change()
            self._unlock()
            await self.checkpoints.check_out(checkpoint)
        self.at = self.record.holds = checkpoint

    async def reset(self) -> None:
        """Delete all that the checkpoint lacks, ignored files too."""
        self.record.holds = self.record.setup = None
        for folder in (self.files, self.home):
            await remove_folder(folder)
            folder.mkdir()
        self.write_record()
        await self.go_to(self.at)

    async def go_to_new(self, tree: str | None, basis: Basis, parents: Sequence[str] = ()) -> None:
        await self.go_to(await self.checkpoints.store(tree, basis, parents))

    async def save(self, max_bytes: int) -> None:
        """Make a checkpoint of what has changed."""
        if self.record.holds is None:
            self._unlock()
            if tree := await self.checkpoints.changed_tree(max_bytes):
                self.at = await self.checkpoints.store(tree, self.basis, [self.at])
                self.checkpoints.mark(self.at)
            self.record.holds = self.at
