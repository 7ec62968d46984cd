"""A folder and blobs for each instance whose tools keep state outside the log."""

import asyncio
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import anyio
import msgspec

from .._agent.compiled import CompiledAgent
from .._core.errors import WakeloopError
from .._core.instance import Address, Instance
from .._store.base import Blobs, Owner, Store, Unreadable
from .._store.journal import Journal
from .._tasks import Bell
from ..tools import ToolError
from ..tools._storage import locked, remove_folder

log = logging.getLogger("wakeloop")

Persist = Callable[..., Awaitable[Any]]

_SWEEP_SECONDS = 600  # word of a departure can be lost
_SCRATCH_FOLDERS = 4


def _owner(i: Instance) -> Owner:
    return Owner(i.address, i.incarnation)


class Storages:
    """Until `keep_in` is called, the folders are temporary, and go with `close`."""

    def __init__(
        self, store: Store, journal: Journal, agents: Mapping[str, CompiledAgent], persist: Persist
    ) -> None:
        self._store, self._journal, self._agents, self._persist = store, journal, agents, persist
        self._data_dir: Path | None = None
        self._namespace, self._is_temporary = "", False
        self._turns: WeakValueDictionary[Address, asyncio.Lock] = WeakValueDictionary()
        self._to_tidy: set[Path] = set()
        self._bell = Bell()

    def keep_in(self, data_dir: Path, namespace: str) -> None:
        self._data_dir, self._namespace = data_dir.resolve(), namespace

    @property
    def data_dir(self) -> Path:
        if self._data_dir is None:
            self.keep_in(Path(tempfile.mkdtemp(prefix="wakeloop-")), "")
            self._is_temporary = True
        return cast(Path, self._data_dir)

    async def close(self) -> None:
        if self._is_temporary:
            with anyio.CancelScope(shield=True):
                await remove_folder(self.data_dir)

    @property
    def _folders(self) -> Path:
        return self.data_dir / "workspaces" / _hashed(self._namespace)[:8]

    def _folder(self, owner: Owner) -> Path:
        return self._folders / _hashed(owner)

    @asynccontextmanager
    async def hold(self, i: Instance) -> AsyncIterator["HeldStorage"]:
        """An instance's calls get it in the order in which they ask."""
        async with self._turns.setdefault(i.address, asyncio.Lock()):
            sharers = await self._sharers(i)
            async with self._hold(_owner(sharers[-1]), sharers) as storage:
                yield storage

    @asynccontextmanager
    async def _hold(
        self, owner: Owner, sharers: Sequence[Instance] = ()
    ) -> AsyncIterator["HeldStorage"]:
        folder = self._folder(owner)
        async with locked(folder):
            if not (label := folder / "owner.json").exists():
                _write(label, msgspec.json.encode(owner))
            storage = HeldStorage(
                self._store.blobs, self._persist, owner, sharers, folder, self.data_dir
            )
            await storage.move_to_archive()
            yield storage

    @asynccontextmanager
    async def read(self, i: Instance) -> AsyncIterator[tuple["HeldStorage", Path]]:
        """Its blobs with an empty folder, and the path of its own, which a call may be using.

        This waits for no call, and raises while the archive is down.
        """
        sharers = await self._sharers(i)
        owner = _owner(sharers[-1])
        own = self._folder(owner)
        storage = HeldStorage(self._store.blobs, _once, owner, sharers, own, self.data_dir)
        storage.folder = self._folders / f"scratch-{int(own.name, 16) % _SCRATCH_FOLDERS}"
        async with _emptied(storage.folder):
            yield storage, own

    async def _sharers(self, i: Instance) -> list[Instance]:
        sharers = [i]
        while i.parent and (agent := self._agents.get(i.agent)) and agent.shares_with_parent(i):
            above = Address(i.parent.agent, i.parent.key)
            loaded = await self._persist(self._journal.load, above)
            if not loaded or loaded.instance.incarnation != i.parent.incarnation:
                raise ToolError("The agent whose files this one shares has been removed.")
            sharers.append(i := loaded.instance)
        return sharers

    async def copy(self, original: Instance, fork: Address) -> None:
        """Give a new fork the blobs that its checkpoints name."""
        store = self._store
        if not (original.checkpoints and (origin := await store.origin(fork))):
            return
        try:
            source = _owner((await self._sharers(original))[-1])
        except ToolError:  # they went with their owner, as the fork's first call will say
            return
        target = Owner(fork, origin.incarnation)
        if (local := self._folder(source) / "blobs").exists():
            async with self._hold(target) as held:
                await anyio.to_thread.run_sync(_link_all, local, held.folder / "blobs")
                await held.move_to_archive()
        if store.blobs:
            await store.blobs.copy(source, target, await store.blobs.names(source))

    def tidy_soon(self, owner: Owner) -> None:
        if self._data_dir and (folder := self._folder(owner)).exists():
            self._to_tidy.add(folder)
            self._bell.ring()

    def rested(self, i: Instance) -> None:
        if (is_done := self._is_done(i.agent)) and is_done(i):
            self.tidy_soon(_owner(i))

    def _is_done(self, agent: str) -> Callable[[Instance], bool] | None:
        """The agent's own test of whether an instance has no more use for its folder."""
        compiled = self._agents.get(agent)
        resource = compiled.agent.workspace if compiled else None
        return resource._is_unwanted if resource and resource._discard_when else None

    async def keep_tidy(self) -> None:
        """Remove the folders of instances that are archived, removed, or done with them."""
        self._store.on_departure.append(self.tidy_soon)
        sweep_at = anyio.current_time()
        try:
            while True:
                folders, self._to_tidy = self._to_tidy, set()
                if self._data_dir and anyio.current_time() >= sweep_at:
                    sweep_at = anyio.current_time() + _SWEEP_SECONDS
                    folders |= {label.parent for label in self._folders.glob("*/owner.json")}
                    for scratch in self._folders.glob("scratch-*"):  # a kill may have left files
                        with suppress(OSError):
                            async with _emptied(scratch):
                                pass
                for folder in folders:
                    try:
                        with suppress(FileNotFoundError):
                            await self._tidy(folder)
                    except (WakeloopError, OSError, ValueError) as error:
                        log.warning("Cannot tidy %s now: %s", folder, error)
                await self._bell.wait(_SWEEP_SECONDS)
        finally:
            self._store.on_departure.remove(self.tidy_soon)

    async def _tidy(self, folder: Path) -> None:
        owner = msgspec.json.decode((folder / "owner.json").read_bytes(), type=Owner)
        origin, blobs = await self._store.origin(owner.address), self._store.blobs
        exists = origin is not None and origin.incarnation == owner.incarnation
        if exists and origin and not origin.is_archived:
            if not (is_done := self._is_done(owner.address.agent)):
                return
            if not (
                (loaded := await self._journal.load(owner.address)) and is_done(loaded.instance)
            ):
                return
        async with self._hold(owner):
            if blobs and not exists:  # a call may have put some since the removal
                for name in await blobs.names(owner):
                    await blobs.delete(owner, name)
            for part in folder.iterdir():
                if part.is_dir() and not (exists and part.name == "blobs"):
                    await remove_folder(part)
            if not (folder / "blobs").exists():  # the label goes last, in case of a crash
                shutil.rmtree(folder)


class HeldStorage:
    """A `Storage`. While the archive is down, it waits."""

    def __init__(
        self,
        blobs: Blobs | None,
        persist: Persist,
        owner: Owner,
        sharers: Sequence[Instance],
        folder: Path,
        data_dir: Path,
    ) -> None:
        self.sharers, self.folder, self.data_dir = sharers, folder, data_dir
        self.cache = folder.parent / "cache"
        self._owner, self._local = owner, folder / "blobs"
        self._blobs, self._persist = blobs, persist

    async def put(self, name: str, data: bytes) -> None:
        if self._blobs:
            await self._persist(self._blobs.put, self._owner, name, data)
        else:
            await anyio.to_thread.run_sync(_write, self._local / name, data)

    async def get(self, name: str) -> bytes | None:
        try:
            if self._blobs:
                return bytes(await self._persist(self._blobs.get, self._owner, name))
            return await anyio.Path(self._local / name).read_bytes()
        except (Unreadable, FileNotFoundError) as error:
            log.error("%s has lost a checkpoint: %s", self._owner.address, error)
            return None

    async def move_to_archive(self) -> None:
        """What was put before there was an archive."""
        if self._blobs and self._local.exists():
            for file in self._local.glob("[!.]*"):
                await self.put(file.name, await anyio.Path(file).read_bytes())
            await remove_folder(self._local)


async def _once(operation: Callable[..., Awaitable[Any]], *args: object) -> Any:
    return await operation(*args)


@asynccontextmanager
async def _emptied(folder: Path) -> AsyncIterator[None]:
    """Have the folder to oneself, and remove it afterwards."""
    async with locked(folder):
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await remove_folder(folder)


def _hashed(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with (draft := path.with_name(".draft")).open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _link_all(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for file in source.glob("[!.]*"):
        (target / file.name).hardlink_to(file)
