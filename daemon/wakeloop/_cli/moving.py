"""Back a namespace up, and move it to another Redis."""

import asyncio
import os
import shutil
import signal
import stat
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, TypeVar

from cyclopts import Parameter, validators

from .._core.errors import SetupError
from .._core.values import encode
from .options import DATA_DIR, Archive, DataDir, Json
from .terminal import console, say, say_json

if TYPE_CHECKING:
    from .._store.export.lines import Tally
    from .._store.redis.link import Link

T = TypeVar("T")
STANDARD = "-"


def _no_option(_: type, file: str) -> None:
    if file.startswith("-") and file != STANDARD:
        raise ValueError(f"There is no such option. For a file of that name, write ./{file}.")


File = Annotated[str, Parameter(allow_leading_hyphen=True, validator=_no_option)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Stored:
    redis: Annotated[
        str | None,
        Parameter(
            env_var="WAKELOOP_REDIS_URL", help="A Redis URL. Without it, the embedded store."
        ),
    ] = None
    data_dir: DataDir = DATA_DIR
    namespace: Annotated[
        str, Parameter(env_var="WAKELOOP_NAMESPACE", help="The prefix of every Redis key.")
    ] = "wakeloop"
    archive: Archive = None
    json: Json = False


STORED = Stored()


def export(
    file: Annotated[File, Parameter(help="Where to write; - is standard output.")] = STANDARD,
    /,
    *,
    options: Stored = STORED,
) -> None:
    """Write all that a namespace holds as JSON Lines. Daemons may keep running.

    Example: `wakeloop export backup.jsonl`
    """
    from .._store.redis import exporting

    require_store(options)

    async def work(output: IO[bytes]) -> "Tally":
        async with _connected(options) as link:
            with progress_bar("Exporting", hidden=output.isatty()) as progress:
                return await exporting.export(
                    link, options.namespace, output, progress, options.archive
                )

    with _writing(file) as output:
        tally = run_interruptibly(work(output))
    _report("Exported", tally, options, stderr=file == STANDARD)


def import_(
    file: Annotated[File, Parameter(help="An export; - is standard input.")] = STANDARD,
    /,
    *,
    shards: Annotated[
        int | None,
        Parameter(help="Shards of a new namespace.", validator=validators.Number(gte=1, lte=1024)),
    ] = None,
    options: Stored = STORED,
) -> None:
    """Read an export into a namespace that has no instances. If it is interrupted, run it again.

    Start daemons only after it has finished.

    Example: `wakeloop import backup.jsonl --redis redis://localhost --shards 16`
    """
    from .._store.export.reading import Export
    from .._store.redis import importing

    async def work(export: Export) -> "Tally":
        with progress_bar("Checking") as progress:
            tally = await importing.check(export, progress)
        async with _connected(options) as link:
            with progress_bar("Importing") as progress:
                warnings = await importing.restore(
                    link, options.namespace, shards, export, progress, options.archive
                )
        for warning in warnings:
            say(("Warning: ", "yellow"), warning, stderr=True)
        return tally

    with reading_file(file) as source:
        tally = run_interruptibly(
            work(Export(source, "Standard input" if file == STANDARD else file))
        )
    _report("Imported", tally, options)


def run_interruptibly(work: Coroutine[Any, Any, T]) -> T:
    # SIGTERM unwinds as Ctrl-C does, so that no store and no half-written file is left behind.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    return asyncio.run(work)


def require_store(options: Stored) -> None:
    from .._store.embedded.server import Embedded

    if not (options.redis or Embedded(options.data_dir).folder.is_dir()):
        raise SetupError(
            f"There is no embedded store in {options.data_dir}. "
            "Pass the daemon's --data-dir, or its --redis."
        )


def store_url(options: Stored) -> AbstractAsyncContextManager[str]:
    from .._store.embedded.server import Embedded

    return nullcontext(options.redis) if options.redis else Embedded(options.data_dir).serving()


@asynccontextmanager
async def _connected(options: Stored) -> AsyncIterator["Link"]:
    from .._store.redis.link import Link

    async with store_url(options) as url:
        link = Link(url)
        try:
            yield link
        finally:
            await link.close()


@contextmanager
def _writing(file: str) -> Iterator[IO[bytes]]:
    try:
        if file == STANDARD:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif (path := Path(file)).exists() and not path.is_file():  # a pipe or a device
            with path.open("wb") as output:
                yield output
        else:
            with _replacing(path.resolve()) as output:
                yield output
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SetupError(
            f"Cannot write the export to {'standard output' if file == STANDARD else file}: "
            f"{error.strerror}. Check the path, and that it and the temporary folder have room."
        ) from None


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """The last backup stays until the new one is whole and on disk. Only its owner can read it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as output:
            yield output
            output.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def reading_file(file: str) -> Iterator[IO[bytes]]:
    """A pipe is copied to a temporary file, so that all of it is checked before any is written."""
    if file == STANDARD and sys.stdin.isatty():
        raise SetupError("There is nothing to import. Name a file, or pipe an export in.")
    with ExitStack() as stack:
        try:
            source: IO[bytes] = sys.stdin.buffer
            if file != STANDARD:
                source = stack.enter_context(Path(file).open("rb"))
            if not stat.S_ISREG(os.fstat(source.fileno()).st_mode):
                pipe, source = source, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, source)
        except OSError as error:
            raise SetupError(
                f"Cannot read {file}: {error.strerror}. "
                "Check the path, and for a pipe that the temporary folder has room."
            ) from None
        yield source


@contextmanager
def progress_bar(title: str, hidden: bool = False) -> Iterator[Callable[[int, int], None]]:
    from rich.progress import Progress

    with Progress(
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=hidden or not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _report(verb: str, tally: "Tally", options: Stored, stderr: bool = False) -> None:
    if not options.json:
        counts = f"{tally.commits:,} commit(s) and {tally.inputs:,} pending input(s)"
        say(f"{verb} {tally.instances:,} instance(s), with {counts}.", stderr=stderr)
    elif stderr:
        say(encode(tally).decode(), stderr=True)
    else:
        say_json(tally)
