"""`wakeloop capture`. It reads Redis itself, and needs no daemon."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, quote_plus

from cyclopts import Parameter, validators

from .._agent.compiled import recall_names
from .._app.app import App, compile_app
from .._app.loader import file_of, load_for_tests, split_target
from .._config import Limits, collecting_asked, is_secret, keep_secret, providing
from .._core.errors import SetupError
from .._core.instance import Address
from .._core.spelling import suggest
from .._core.values import clean
from .backtesting import opened_store
from .env_file import load_dotenv
from .logs import log_to_stderr
from .moving import STORED, Stored, require_store
from .options import AgentName, Key
from .serve import AppFile, default_app
from .terminal import say, say_json

if TYPE_CHECKING:
    from ..testing._acts import Acts
    from ..testing._capture.expecting import Expected
    from ..testing._recording import Recording

_COMMIT = validators.Number(gte=1)


def capture(
    agent: AgentName,
    key: Key,
    /,
    *,
    to: Annotated[Path, Parameter(help="The test to write. Its recording goes beside it.")],
    app: AppFile = None,
    first: Annotated[int, Parameter(help="Begin with this commit.", validator=_COMMIT)] = 1,
    last: Annotated[int | None, Parameter(help="End with this commit.", validator=_COMMIT)] = None,
    variables: Annotated[
        list[str] | None, Parameter(name="--env", help="NAME=VALUE, for the test to give the app.")
    ] = None,
    force: Annotated[bool, Parameter(help="Overwrite the test and its recording.")] = False,
    options: Stored = STORED,
) -> None:
    """Write a pytest file that fails when the hooks act otherwise on what an instance went through.

    The test needs no key and no server. Secrets, and what `redact=` finds, are left out of it.

    Example: `wakeloop capture support ticket-7 --app app.py --to test_refund.py`
    """
    from .._app.reloadable import Reloadable
    from ..testing._capture.expecting import expect
    from ..testing._capture.writing import source_of

    log_to_stderr(logging.ERROR)
    target, given = app or default_app(), _given(variables or ())
    app_file = file_of(split_target(target)[0])
    _check_files(to, app_file, force)
    require_store(options)
    if app_file:
        load_dotenv(app_file.parent)
    _note_secrets()

    source = Reloadable(target, load_for_tests, track_reads=False)
    with collecting_asked() as asked:
        real = source.load()

    def load_with(values: Mapping[str, str]) -> App:
        with source.afresh(), providing(**values):
            return source.load()

    async def work() -> "tuple[Recording, Expected]":
        recording = await _read(real, Address(agent, key), first, last, options)
        return recording, await expect(load_with, recording, asked, given)

    recording, expected = asyncio.run(work())
    for line, acts in zip(recording.lines, expected.acts, strict=True):
        line.acts = acts
    logged = _differing_from_the_log(recording, expected)
    test = source_of(to, target, recording.lines, expected, logged)
    _write({to.with_suffix(".jsonl"): recording.dump(), to: test.encode()}, force)
    _report(to, recording, expected, logged, options.json)


def _note_secrets() -> None:
    """Also those that only a model or a tool reads, and as a URL or JSON would spell them."""
    for name in filter(is_secret, os.environ):
        value = clean(os.environ[name].strip())
        for form in (
            value,
            quote(value),
            quote(value, safe=""),
            quote_plus(value),
            dumps(value)[1:-1],
        ):
            keep_secret(name, form)


def _given(variables: Sequence[str]) -> dict[str, str]:
    if not all("=" in each[1:] for each in variables):
        raise SetupError("--env takes NAME=VALUE, such as --env REGION=eu.")
    return dict(each.split("=", 1) for each in variables)


def _check_files(test: Path, app: Path | None, force: bool) -> None:
    if test.suffix != ".py":
        raise SetupError(f"--to names a Python file, such as test_refund.py, not {test}.")
    if app and test.resolve() == app.resolve():
        raise SetupError(f"{test} is the app itself. Choose another name for the test.")
    for file in (test, test.with_suffix(".jsonl")):
        if os.path.lexists(file) and not force:
            raise SetupError(f"{file} exists already. Choose another name, or pass --force.")


async def _read(
    app: App, address: Address, first: int, last: int | None, options: Stored
) -> "Recording":
    from .._store.journal import Journal
    from .._store.names import Names
    from ..testing._capture.reading import Reader
    from ..testing._recording import FORMAT, Header, Recording

    limits, names = Limits.from_env(), Names()
    agents = compile_app(app, limits)
    async with opened_store(options, limits) as store:
        recall_names(agents, former_names := await store.agents.former_names())
        if address.agent not in (family := agents[0].family):
            hint = suggest(address.agent, family)
            raise SetupError(f"The app has no agent {address.agent!r}. {hint}")
        names.replace(each.names for each in agents)
        stored, journal = await names.locate(store, address), Journal(store)
        if not ((origin := await store.origin(stored)) and origin.seq):
            raise SetupError(f"There is no instance {address}. `wakeloop ls` lists them.")
        reader = Reader(journal, app, family)
        lines = [line async for line in reader.lines(stored, first, last)]
        if not lines or (last or 0) > origin.seq:
            raise SetupError(
                f"The log of {address} goes from commit {await journal.first_seq(stored)} to "
                f"{origin.seq}. Choose --first and --last within that, and in that order."
            )
    if lines[0].seq > first:
        _warn(f"The log now begins with commit {lines[0].seq} (max_log=), and so does the test.")
    for child in reader.left_out:
        _warn(f"The sub-agent {child} is gone from the store or the app. Only its answer is kept.")
    return Recording(Header(FORMAT, len(lines), former_names), lines)


def _differing_from_the_log(recording: "Recording", expected: "Expected") -> "dict[int, Acts]":
    logged = recording.logged_acts()
    return {
        number: then
        for number, (then, now) in enumerate(zip(logged, expected.acts, strict=True), 1)
        if then.without(expected.ignore) != now.without(expected.ignore)
    }


def _write(files: Mapping[Path, bytes], force: bool) -> None:
    for file, content in files.items():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb" if force else "xb") as output:
                output.write(content)
        except OSError as error:
            raise SetupError(f"Cannot write {file}: {error.strerror}. Check the path.") from None


def _warn(text: str) -> None:
    say(("Warning: ", "yellow"), text, stderr=True)


def _report(
    test: Path,
    recording: "Recording",
    expected: "Expected",
    logged: "Mapping[int, Acts]",
    json: bool,
) -> None:
    from ..testing._replay import difference

    data, steps = test.with_suffix(".jsonl"), len(recording.lines)
    if expected.needs_deps:
        _warn("A hook calls deps(). The test fails until you set its DEPS to a stand-in.")
    if expected.ignore:
        _warn(f"These differ at each try, so the test ignores them: {', '.join(expected.ignore)}")
    if number := min(logged, default=0):
        _warn(
            f"In {len(logged):,} step(s) the app does not do what the log says. The test expects "
            "what the app does. Its hooks or variables have changed, or they read something that "
            f"was redacted. The first is step {number}:\n"
            + difference(logged[number], expected.acts[number - 1])
        )
    if json:
        files = {"test": str(test), "recording": str(data)}
        return say_json({**files, "steps": steps, "unlike_the_log": list(logged)})
    say(f"Wrote {test} and {data} ({steps:,} step(s), {data.stat().st_size / 1000:,.0f} kB).")
    say(f"Read both before you commit them. Run it with: pytest {test}")
