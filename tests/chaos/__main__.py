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
from math import ceil
from pathlib import Path

import uvloop

from chaos.checks import violations
from chaos.faults import faults_of
from chaos.phase import Plan, run
from chaos.stores import STORES

_SHOWN = 20


def parse():
    parser = argparse.ArgumentParser("chaos", description="Try to break Wakeloop's promises.")
    option = parser.add_argument
    option("--seed", type=int, default=secrets.randbelow(10**6))
    option("--events", type=int, default=100_000, help="at least this many, over all phases")
    option("--faults", type=int, default=500, help="at least this many, over all phases")
    option("--rate", type=int, default=400, help="events a second, at most")
    option("--calm", type=int, default=200, help="events between two faults of a lane")
    option("--minutes", type=float, default=30, help="give up after this long")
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
        "  of which spooled": outcome.accepted["spooled"],
        "deliveries repeated": outcome.repeats,
        "instances": len(e.logs),
        "commits": sum(map(len, e.logs.values())),
        "model requests": outcome.model_requests,
        "tool executions": len(e.executions),
        "idempotent tools started again": sum(bool(record.get("rerun")) for record in records),
        "outcomes reported as unknown": sum(bool(result.get("is_error")) for result in results),
        "sub-agents": kinds["child"],
        "timers fired": kinds["timer"],
        "events emitted": sum(len(e.events(a)) for a in e.logs if a[0] == "archive"),
        "events pulled": sum(e.pulled.values()),
        "faults": outcome.faults.total(),
        **{f"  {name}": count for name, count in sorted(outcome.faults.items())},
    }


def main():
    options, began, broken = parse(), time.monotonic(), 0
    folder = Path(tempfile.mkdtemp(prefix="wakeloop-chaos-"))
    print(f"Seed {options.seed}. Logs, ledgers and stores are in {folder}.", flush=True)
    events, faults = (ceil(n / len(options.on)) for n in (options.events, options.faults))
    for topology in options.on:
        started = time.monotonic()
        seconds = options.minutes * 60 - (started - began)
        plan = Plan(topology, options.seed, events, faults, options.rate, options.calm, seconds)
        lanes = options.only and [{name: faults_of(topology)[name] for name in options.only}]
        outcome = uvloop.run(run(plan, folder / topology, lanes))
        found = violations(outcome.evidence)
        broken += len(found)
        print(f"\n{topology}, {time.monotonic() - started:.0f} s")
        for name, count in {**figures(outcome), "violations": len(found)}.items():
            print(f"  {name:32}{count:>9,}", flush=True)
        for violation in found[:_SHOWN]:
            print(f"  {violation.check}: {violation.detail}", flush=True)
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
