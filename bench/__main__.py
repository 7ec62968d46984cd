"""The command line of `./dev bench`."""

import argparse
import asyncio
import json
import shutil
import signal
import sys
from pathlib import Path

from . import commits, comparison, report
from .comparison import WORKING_TREE
from .figures import Results, Run
from .machine import describe_machine
from .page import PAGE, write_page
from .rows import ROWS
from .runner import run_trials
from .sizes import FULL, QUICK, Size
from .trial import BenchError


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench", description="See docs/performance.md.")
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default all")
    add("--ours", action="store_true", help="leave out the peers, the floors and the plain calls")
    add("--against", metavar="COMMIT", help="compare the working tree with that commit")
    add("--repeats", type=int, default=3, metavar="N", help="fresh processes for each side (3)")
    add("--quick", action="store_true", help="tiny sizes, which show only that it works")
    add("--json", action="store_true", help="print the table's lines and every sample as JSON")
    add("--profile", action="store_true", help="run our side once, and print its profile")
    add("--reuse", type=Path, metavar="FILE", help="take the rows not named from earlier --json")
    add("--write", action="store_true", help="put the figures and the plot into the docs")
    options = parser.parse_args()
    for row in set(options.rows) - ROWS.keys():
        parser.error(f"There is no row {row!r}. Choose from {', '.join(ROWS)}.")
    if options.repeats < 1:
        parser.error("--repeats is 1 or more.")
    if options.write and (options.ours or options.quick or options.profile):
        parser.error("--write needs a whole run. Leave out --ours, --quick and --profile.")
    if options.against is not None:
        if options.write or options.reuse:
            parser.error("--against measures both sides in one run. Leave out --write and --reuse.")
        options.ours = True
    if options.profile:
        options.ours, options.repeats = True, 1
    return options


def _kind(options: argparse.Namespace) -> dict[str, bool]:
    return {flag: getattr(options, flag) for flag in ("ours", "quick", "profile")}


def _reused(options: argparse.Namespace) -> tuple[dict[str, Results], str]:
    """Its rows, and when and on what they were measured."""
    try:
        saved = json.loads(options.reuse.read_text())
        kind, samples, machine = saved["flags"], saved["samples"], saved["machine"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise BenchError(
            f"Cannot reuse {options.reuse} ({error}). Give what --json printed."
        ) from None
    if kind != _kind(options):
        raise BenchError(f"{options.reuse} is from a run with other flags, {kind}. Use the same.")
    return {row: Results(samples[row]) for row in samples if row not in options.rows}, machine


async def _measure(
    name: str, size: Size, pythons: dict[str, str], options: argparse.Namespace
) -> dict[str, Results]:
    row = ROWS[name]
    if row.needs and not shutil.which(row.needs):
        raise BenchError(f"It needs {row.needs}. On Debian: apt install {row.needs}")
    trials = [each for each in row.trials(size) if each.side == "ours" or not options.ours]
    return await run_trials(name, trials, pythons, options.repeats, options.profile)


def _print(run: Run, size: Size, machine: str, options: argparse.Namespace) -> None:
    lines = report.lines_of(run, size)
    if options.json:
        about = {"machine": machine, "flags": _kind(options)}
        print(json.dumps({**about, "lines": [line.as_json() for line in lines], "samples": run}))
    elif lines:
        print(f"Measured {machine}.\n\n{report.table(lines)}")
        if run.keys() & {"long", "many"}:
            print(f"\n{report.runtimes_table(run)}")


def _print_comparison(
    now: Run, before: Run, commit: str, size: Size, machine: str, options: argparse.Namespace
) -> None:
    lines = comparison.compare(now, before, size)
    if options.json:
        about = {"machine": machine, "against": commit}
        samples = {"now": now, "before": before}
        print(json.dumps({**about, "lines": [line.as_json() for line in lines], **samples}))
    elif lines:
        print(f"Measured {machine}.\n\n{comparison.table(lines, commit)}")


async def main(options: argparse.Namespace) -> None:
    """A missed target is a result. A row that fails is an error, once the others are printed."""
    if task := asyncio.current_task():
        for number in (signal.SIGTERM, signal.SIGHUP):  # like Ctrl-C, these end its servers too
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    size = QUICK if options.quick else FULL
    here = await describe_machine()
    run, machine = _reused(options) if options.reuse else ({}, here)
    wanted = [row for row in ROWS if row in (options.rows or ROWS) and row not in run]
    if options.write and (missing := [row for row in ROWS if row not in (*run, *wanted)]):
        raise BenchError(f"--write also needs {', '.join(missing)}. Name no row, or use --reuse.")
    if wanted and machine != here:
        machine += f"; {', '.join(wanted)} again {here}"

    pythons = {WORKING_TREE: sys.executable}
    earlier = None if options.against is None else commits.install(options.against)
    if earlier:
        pythons[earlier.name] = str(earlier.python)
    runs: dict[str, dict[str, Results]] = {version: {} for version in pythons}
    runs[WORKING_TREE] = run

    failures = []
    for name in wanted:
        try:
            for version, results in (await _measure(name, size, pythons, options)).items():
                runs[version][name] = results
        except BenchError as error:
            failures.append(f"The row {name} was not measured. {error}")
    if earlier:
        _print_comparison(run, runs[earlier.name], earlier.name, size, machine, options)
    else:
        _print(run, size, machine, options)
    if failures:
        raise BenchError("\n".join(failures))
    if options.write:
        write_page(PAGE, run, size, machine)


if __name__ == "__main__":
    try:
        asyncio.run(main(_options()))
    except BenchError as error:
        sys.exit(str(error))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit(130)
