"""Run a row's trials in turn, each in a fresh process on a fresh stage."""

import asyncio
import json
import os
import pstats
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile

import anyio

from .commits import ROOT
from .figures import Results
from .peer_environment import peers_python
from .processes import bare_environment
from .row import Trial
from .shares import shares
from .stage import fresh_stage
from .stopwatch import PROFILE
from .trial import BenchError, Sample, Stage

_TRIAL_SECONDS = 600


async def run_trials(
    row: str, trials: Sequence[Trial], pythons: Mapping[str, str], repeats: int, profile: bool
) -> dict[str, Results]:
    """The results of each version of Wakeloop in `pythons`, which gives its interpreter.

    Every side takes its turn before any repeats, so that a noisy minute falls on them all, and the
    versions take turns to go first.
    """
    results = {version: Results() for version in pythons}
    for repeat in range(repeats):
        for trial in trials:
            if trial.most is not None and repeat >= trial.most:
                continue
            for version in list(pythons)[:: -1 if repeat % 2 else 1]:
                python = peers_python() if trial.side == "peer" else pythons[version]
                label = f"{row}: {trial.name}" + (f" ({version})" if len(pythons) > 1 else "")
                samples = await _run_on_fresh_stage(label, python, trial, profile)
                results[version].setdefault(trial.name, []).extend(samples)
    return results


async def _run_on_fresh_stage(label: str, python: str, trial: Trial, profile: bool) -> list[Sample]:
    print(f"{label} ...", end=" ", file=sys.stderr, flush=True)
    async with fresh_stage() as stage:
        began, file = time.monotonic(), Path(stage.folder) / "profile"
        samples, said = await _run(python, trial, stage, file if profile else None)
        print(f"{time.monotonic() - began:.1f} s", file=sys.stderr)
        if profile:
            _print_profile(file, said)
    return samples


async def _run(
    python: str, trial: Trial, stage: Stage, profile: Path | None
) -> tuple[list[Sample], str]:
    """Its samples, and what it and its servers wrote to stderr."""
    function = f"{trial.function.__module__}:{trial.function.__name__}"
    with TemporaryFile("w+") as output, TemporaryFile("w+", errors="replace") as errors:
        process = await asyncio.create_subprocess_exec(
            *(python, "-m", "bench.trial", function),
            *(json.dumps(stage), json.dumps(trial.arguments)),
            env={**bare_environment(), "PYTHONPATH": str(ROOT), PROFILE: str(profile or "")},
            cwd=stage.folder,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        try:
            with anyio.move_on_after(_TRIAL_SECONDS):
                await process.wait()
        finally:
            if (status := process.returncode) is None:
                os.killpg(process.pid, signal.SIGKILL)  # with any server that it started
                await process.wait()
        output.seek(0)
        errors.seek(0)
        if status != 0:
            fate = f"took over {_TRIAL_SECONDS} s" if status is None else "failed"
            raise BenchError(f"The trial {trial.name!r} {fate}:\n{errors.read()[-4000:]}")
        return json.loads(output.readlines()[-1]), errors.read()


def _print_profile(file: Path, said: str) -> None:
    print(said, file=sys.stderr)
    if file.exists():
        stats = pstats.Stats(str(file), stream=sys.stderr).strip_dirs()
        stats.sort_stats("tottime").print_stats(45).sort_stats("cumtime").print_stats(60)
        print(f"By part:\n{shares(str(file))}\n", file=sys.stderr)
