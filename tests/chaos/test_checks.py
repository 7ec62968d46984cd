"""The checks can fail: on a daemon that lacks a safeguard, and on evidence that was altered."""

import asyncio
import signal
from copy import deepcopy
from random import Random

import pytest

from chaos import checks, faults
from chaos.api import Stalled
from chaos.evidence import Name, gather
from chaos.phase import Plan, run
from chaos.rig import running
from chaos.stalls import work_goes_on

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize(
    ("safeguard", "fault", "check"),
    [
        ("fencing", faults.freeze_daemon, checks.each_commit_builds_on_the_last),
        ("deduplication", faults.drop_reply, checks.no_event_is_applied_twice),
    ],
)
async def test_a_missing_safeguard_is_caught(tmp_path, safeguard, fault, check):
    random = Random(1)
    async with (
        running(tmp_path, "single", seed=1, rate=200, switch_off=safeguard) as rig,
        asyncio.TaskGroup() as tasks,
    ):
        traffic = tasks.create_task(rig.senders.run())
        while not any(check(await asyncio.to_thread(gather, rig))):
            await rig.senders.store(100)
            await fault(rig, random)
        traffic.cancel()


async def test_a_daemon_that_has_stopped_working_is_noticed(tmp_path):
    async with running(tmp_path, "single", seed=1, rate=200, patience=5) as rig:
        rig.daemons[0].signal(signal.SIGSTOP)
        with pytest.raises(Stalled, match="canary-daemon-0"):
            await work_goes_on(rig)


def commits_with(e, kind, agent="clerk"):
    """Each log that has commits which begin with that record, and their places in it."""
    for address, log in e.logs.items():
        places = [at for at, commit in enumerate(log) if commit.records[0]["type"] == kind]
        if places and address[0] == agent:
            yield log, places


def repeat(kind, agent="clerk"):
    def tamper(e):
        log, places = next(commits_with(e, kind, agent))
        log.insert(places[0], log[places[0]])

    return tamper


def drop(kind, agent="clerk"):
    def tamper(e):
        log, places = next(commits_with(e, kind, agent))
        del log[places[0]]

    return tamper


def swap_events(e):
    def is_stored(commit):
        return commit.records[0]["event"]["id"] in stored

    stored = {each.id for sent in e.sent.values() for each in sent if each.status == "stored"}
    log, places = next(commits_with(e, "event"))
    first, second, *_ = (at for at in places if is_stored(log[at]))
    log[first], log[second] = log[second], log[first]


def pay_again(e):
    e.executions.append(next(each for each in e.executions if each["tool"] == "pay"))


def pause_for_good(e):
    log, _ = next(commits_with(e, "response"))
    log[0].records.insert(0, {"type": "control", "name": "pause"})


TAMPERING = {
    checks.work_goes_on: lambda e: e.stalls.append("waited for a canary"),
    checks.pulled_events_arrive_once_in_order: drop("event", "reader"),
    checks.nothing_starts_while_paused: pause_for_good,
    checks.no_event_is_applied_twice: repeat("event"),
    checks.each_commit_builds_on_the_last: repeat("event"),
    checks.no_unsafe_tool_runs_twice: pay_again,
    checks.tools_run_only_after_their_start_is_stored: pay_again,
    checks.each_call_is_answered_once: drop("tool_result"),
    checks.transcripts_are_valid: drop("tool_result", "auditor"),
    checks.no_event_is_lost_or_made_up: drop("event"),
    checks.events_keep_their_order: swap_events,
    checks.every_seq_is_there: drop("response"),
    checks.results_are_true: lambda e: e.executions.clear(),
    checks.every_job_is_done: drop("response"),
    checks.each_child_gets_one_task: repeat("message", "auditor"),
    checks.emits_arrive_once_in_order: drop("event", "archive"),
    checks.timers_fire_once_when_due: repeat("timer"),
    checks.no_instance_is_stuck: lambda e: next(iter(e.heads.values())).update(status="running"),
    checks.every_key_has_an_owner: lambda e: e.lasting_keys.append(Name("ext", "clerk", "gone")),
    checks.no_daemon_crashes: lambda e: e.crashes.append("daemon-0 exited with 1"),
}


async def test_each_check_passes_a_calm_run_and_fails_once_it_is_tampered_with(tmp_path):
    async def nothing(rig, random):
        pass

    plan = Plan("single", seed=1, events=1000, rate=300)
    evidence = (await run(plan, tmp_path, lanes=[{"nothing": nothing}])).evidence
    assert checks.violations(evidence) == []
    for check in checks.CHECKS:
        tampered = deepcopy(evidence)
        TAMPERING[check](tampered)
        assert any(check(tampered)), check.__name__
