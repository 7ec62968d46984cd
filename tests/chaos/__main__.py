"""The long run: `./dev chaos`. It exits with 1 if a promise was broken."""

import argparse
import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from itertools import groupby, islice
from math import ceil
from pathlib import Path

import uvloop

from chaos.checks import violations
from chaos.faults import DEPLOYS, KILLS_IN_MOVES, faults_of
from chaos.phase import Plan, run
from chaos.stores import STORES

_SHOWN = 5  # violations of each check


def parse():
    parser = argparse.ArgumentParser("chaos", description="Try to break Wakeloop's promises.")
    option = parser.add_argument
    option("--seed", type=int, default=secrets.randbelow(10**6))
    option("--events", type=int, default=100_000, help="at least this many, over all phases")
    option("--faults", type=int, default=500, help="at least this many, over all phases")
    option("--rate", type=int, default=400, help="events a second, at most")
    option("--calm", type=int, default=200, help="events between two faults of a lane")
    option("--minutes", type=float, default=28, help="begin no fault after this long")
    option("--on", nargs="+", choices=STORES, default=list(STORES), help="one phase on each")
    option("--only", nargs="+", metavar="FAULT", help="only these faults, one after another")
    options = parser.parse_args()
    for topology in options.on:
        if unknown := set(options.only or ()) - faults_of(topology).keys():
            known = ", ".join(map(repr, faults_of(topology)))
            parser.error(f"{topology} has no fault {unknown.pop()!r}. Choose from {known}.")
    return options


def figures(outcome):
    e = outcome.evidence
    records = [record for log in e.logs.values() for commit in log for record in commit.records]
    kinds = Counter(record["type"] for record in records)
    results = [record["message"] for record in records if record["type"] == "tool_result"]
    return {
        "events accepted": outcome.accepted.total(),
        "of which spooled": outcome.accepted["spooled"],
        "deliveries repeated": outcome.repeats,
        "instances": len(e.logs),
        "commits": sum(map(len, e.logs.values())),
        "model requests": outcome.model_requests,
        "tool executions": len(e.executions),
        "idempotent tools started again": sum(bool(record.get("rerun")) for record in records),
        "outcomes reported as unknown": sum(bool(result.get("is_error")) for result in results),
        "sub-agents": kinds["child"],
        "timers fired": kinds["timer"],
        "events emitted": sum(len(e.events(a)) for a in e.logs if a[0] == "filer"),
        "events pulled": sum(e.pulled.values()),
        **_of_deploys(e, records),
        **(_of_the_archive(e) if e.archive else {}),
        "faults": outcome.faults.total(),
        "of which kills at a step of a move": sum(outcome.faults[x] for x in KILLS_IN_MOVES),
        "of which deploys": sum(outcome.faults[name] for name in DEPLOYS),
    }


def _of_deploys(e, records):
    denials = (x for record in records for x in record.get("calls", {}).values())
    return {
        "migrations run": sum(x["type"] == "migration" and "name" in x for x in records),
        "open calls renamed": sum(record["type"] == "renamed" for record in records),
        "calls denied": sum(ruling["type"] == "deny" for ruling in denials),
    }


def _of_the_archive(e):
    return {
        "moves of an instance to the archive, tried": e.archive.moves["an instance"],
        "moves of the old part of a log, tried": e.archive.moves["the old part of a log"],
        "moves back": e.archive.moves["back"],
        "objects left in the archive": len(e.archive.stored),
        "objects collected at the end": e.archive.orphans,
    }


def print_table(phases):
    """As docs/chaos.md has it, with a column for each phase."""
    names = dict.fromkeys(name for each in phases.values() for name in each)
    print(f"\n| | {' | '.join(phases)} | all |\n|---|{'--:|' * (len(phases) + 1)}")
    for name in names:
        counts = [each.get(name, 0) for each in phases.values()]
        print(f"| {name} | {' | '.join(f'{n:,}' for n in (*counts, sum(counts)))} |")


def main():
    options, began, broken, phases = parse(), time.monotonic(), 0, {}
    folder = Path(tempfile.mkdtemp(prefix="wakeloop-chaos-"))
    print(f"Seed {options.seed}. Logs, ledgers and stores are in {folder}.", flush=True)
    events, faults = (ceil(n / len(options.on)) for n in (options.events, options.faults))
    for number, topology in enumerate(options.on):
        started = time.monotonic()
        seconds = (options.minutes * 60 - (started - began)) / len(options.on[number:])
        plan = Plan(topology, options.seed, events, faults, options.rate, options.calm, seconds)
        lanes = options.only and [{name: faults_of(topology)[name] for name in options.only}]
        outcome = uvloop.run(run(plan, folder / topology, lanes))
        found = violations(outcome.evidence)
        broken += len(found)
        took = round(time.monotonic() - started)
        phases[topology] = {**figures(outcome), "seconds": took, "violations": len(found)}
        print(f"\n{topology}: {len(found)} violation(s) in {took} s", flush=True)
        for name, count in sorted(outcome.faults.items()):
            print(f"  {name:56}{count:>5,}", flush=True)
        for check, of_a_check in groupby(found, lambda violation: violation.check):
            for violation in islice(of_a_check, _SHOWN):
                print(f"  {check}: {violation.detail}", flush=True)
    print_table(phases)
    print(f"\n{broken} violation(s) in {time.monotonic() - began:.0f} s.")
    if not broken:
        shutil.rmtree(folder)
    return bool(broken)


if __name__ == "__main__":
    for name in list(os.environ):  # the daemons inherit it, and must reach nothing real
        if name.startswith(("ANTHROPIC_", "OPENAI_", "OPENROUTER_", "OLLAMA_", "WAKELOOP_")):
            del os.environ[name]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    sys.exit(main())
