"""Compressed and checksummed objects, in a folder or on S3. Only this module imports obstore."""

import logging
import math
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import anyio
from anyio.to_thread import run_sync
from obstore import Bytes
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from ..._config import MIB, keep_secret, mask
from ..._core.errors import SetupError
from ..base import ArchiveDown

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

log = logging.getLogger("wakeloop")

MARKER = "wakeloop-archive"  # tells a missing object from a missing archive
_PROBE = "probe"
_CHECK_SECONDS = 5
_REQUEST_SECONDS = 60
_WORTH_A_THREAD = MIB // 16
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 6,
    zstd.CompressionParameter.checksum_flag: 1,
}
_FAILURES = (BaseError, OSError)  # TimeoutError is an OSError


class BadObject(Exception):
    """One object is missing or corrupt, in an archive that works."""


def checked_location(location: str) -> str:
    """An absolute path, or s3://BUCKET/PREFIX."""
    if "://" not in location:
        return str(Path(location).expanduser().absolute())
    scheme, _, rest = location.rstrip("/").partition("://")
    parts = rest.split("/")
    if scheme != "s3" or {"", ".", ".."} & {*parts} or {*"@:?#"} & {*parts[0]}:
        raise SetupError(
            "The archive is a folder or s3://BUCKET/PREFIX. Credentials and another server's "
            "address go in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    return f"s3://{rest}"


def _s3(root: str) -> S3Store:
    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        keep_secret(name, os.environ.get(name, ""))
    bucket, _, prefix = root.removeprefix("s3://").partition("/")
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    try:
        return S3Store(
            bucket,
            prefix=prefix,
            client_options={"allow_http": endpoint.startswith("http://"), "timeout": "60s"},
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=_CHECK_SECONDS)},
        )
    except (BaseError, ValueError) as error:
        raise SetupError(
            f"Cannot use {root} ({_cause(error)}). Check the AWS_ variables."
        ) from None


def _cause(error: Exception) -> str:
    text = "no answer in time" if isinstance(error, TimeoutError) else str(error)
    return mask(" ".join(text.partition("\n\nDebug source")[0].split()))[:400]


class Objects:
    """The objects under `root`. Methods raise `ArchiveDown`, and at once if that is known."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._folder = None if root.startswith("s3://") else Path(root)
        self._opened: LocalStore | S3Store | None = None if self._folder else _s3(root)
        self._problems: dict[str, str] = {}  # by "read" or "write"
        self._is_checking = False

    @property
    def problem(self) -> str | None:
        return self._problems.get("read") or self._problems.get("write")

    @property
    def _store(self) -> LocalStore | S3Store:
        self._opened = self._opened or LocalStore(self._folder)
        return self._opened

    @contextmanager
    def _trying(self, verb: str, seconds: float = _REQUEST_SECONDS) -> Iterator[None]:
        try:
            with anyio.fail_after(seconds):
                yield
        except _FAILURES as error:
            raise ArchiveDown(f"Cannot {verb} the archive {self.root}: {_cause(error)}.") from error

    @contextmanager
    def _noting(self, verb: str) -> Iterator[None]:
        """Keep `problem` up to date, and log each change of it."""
        try:
            yield
        except ArchiveDown as error:
            self.note_outage(error, verb)
            raise
        if self._problems.pop(verb, None) and not self.problem:
            log.info("The archive %s is back.", self.root)

    def note_outage(self, error: ArchiveDown, verb: str = "read") -> None:
        if not self.problem:
            log.warning("%s Instances stay where they are until it is back.", error)
        self._problems[verb] = str(error)

    async def create(self) -> None:
        with self._trying("write to", 3 * _CHECK_SECONDS):
            if self._folder:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            await self._store.put_async(MARKER, b"Only Wakeloop may change these objects.\n")
            if self._folder:
                await run_sync(_sync, self._folder / MARKER, self._folder.parent)

    async def exists(self) -> bool:
        with self._trying("read", _CHECK_SECONDS), suppress(FileNotFoundError):
            if self._folder:
                return await anyio.Path(self._folder / MARKER).exists()
            return bool(await self._store.head_async(MARKER))
        return False

    async def check(self) -> None:
        """Find out whether it is there, and whether a problem has passed."""
        self._is_checking = True
        try:
            with self._noting("read"):
                if not await self.exists():
                    raise ArchiveDown(f"The archive {self.root} is not there. Is it mounted?")
        finally:
            self._is_checking = False

    async def check_writing(self) -> None:
        if "write" in self._problems:
            await self.put(_PROBE, b"")

    async def _require_up(self) -> None:
        """One caller at a time waits to see whether an outage is over."""
        if problem := self._problems.get("read"):
            if self._is_checking:
                raise ArchiveDown(problem)
            await self.check()

    async def put(self, name: str, data: bytes) -> None:
        """It is durable on return."""
        await self._require_up()
        packed = await run_sync(zstd.compress, data, None, _COMPRESSION)
        if self._folder:
            await self.check()  # a write would make the folders of a volume that is not mounted
        with self._noting("write"), self._trying("write to"):
            await self._store.put_async(name, packed, use_multipart=False)
            if self._folder:
                await run_sync(_sync, self._folder / name, self._folder, abandon_on_cancel=True)
        if self._folder:  # the volume may have gone meanwhile, or have gone and come back
            await self.check()
            with self._trying("write to"):
                await self._store.head_async(name)

    async def get(self, name: str) -> bytes:
        packed = await self._fetch(name)
        if packed is None:  # the archive may have been away for just that moment
            packed = await self._fetch(name)
        if packed is None:
            raise BadObject(f"{self.root}/{name} is missing")
        try:
            if len(packed) < _WORTH_A_THREAD:
                return zstd.decompress(packed)
            return await run_sync(zstd.decompress, packed)
        except zstd.ZstdError as error:
            raise BadObject(f"{self.root}/{name} is corrupt ({error})") from None

    async def _fetch(self, name: str) -> Bytes | None:
        await self._require_up()
        try:
            with self._trying("read", 2 * _CHECK_SECONDS):
                reply = await self._store.get_async(name)
            with self._trying("read"):
                return await reply.bytes_async()
        except ArchiveDown as error:
            await self.check()
            if not isinstance(error.__cause__, FileNotFoundError):
                raise
        return None

    async def under(self, folder: str) -> AsyncIterator[tuple[str, int]]:
        """The name of each object at any depth, and when it was written."""
        await self.check()  # an archive that is not there would seem empty
        with self._trying("list"):
            pages = self._store.list(folder, chunk_size=1000)
        while True:
            with self._trying("list"):
                page = await anext(pages, None)
            if page is None:
                return
            for each in page:
                yield each["path"], int(each["last_modified"].timestamp() * 1000)

    async def delete(self, name: str) -> None:
        await self._require_up()
        with self._noting("write"), self._trying("delete from"), suppress(FileNotFoundError):
            await self._store.delete_async(name)

    async def delete_drafts(self, folder: str, written_before: int) -> None:
        """A write to a folder that is killed leaves a file NAME#1, which no listing shows."""
        if self._folder:
            with self._trying("delete from", math.inf):
                await run_sync(
                    _delete_drafts,
                    self._folder / folder,
                    written_before / 1000,
                    abandon_on_cancel=True,
                )

    async def delete_folder(self, folder: str) -> None:
        if not self._folder:
            for name in [name async for name, _ in self.under(folder)]:
                await self.delete(name)
            return
        await self.check()
        # A listing leaves out the drafts of writes that were killed.
        with self._noting("write"), self._trying("delete from"), suppress(FileNotFoundError):
            await run_sync(shutil.rmtree, self._folder / folder, abandon_on_cancel=True)


def _delete_drafts(folder: Path, written_before: float) -> None:
    for parent, _, names in os.walk(folder):
        for draft in (Path(parent, name) for name in names if "#" in name):
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < written_before:
                    draft.unlink()


def _sync(file: Path, top: Path) -> None:
    """obstore never syncs a file, nor the folders that it has made for it."""
    for path in (file, *(each for each in file.parents if each.is_relative_to(top))):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
