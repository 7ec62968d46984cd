"""The checks can fail: on a daemon that lacks a safeguard, and on evidence that was altered."""

import asyncio
import signal
from copy import deepcopy
from itertools import pairwise
from random import Random

import pytest

from chaos import archiving, checks, faults
from chaos.api import Stalled
from chaos.evidence import Name, gather
from chaos.phase import Plan, run
from chaos.rig import running
from chaos.stalls import work_goes_on

pytestmark = pytest.mark.timeout(600)


def has_lost_a_commit(e):
    """As `every_seq_is_there`, for a store in use. An archived log is read after its head."""
    for address, head in e.heads.items():
        seqs = {commit.seq for commit in e.logs.get(address, ())}
        yield "archived" in head and not seqs >= set(range(1, int(head["seq"]) + 1))


async def deploy_to_one_daemon(rig, random):
    rig.daemons[0].edit_code()
    await rig.daemons[0].reload()


@pytest.mark.parametrize(
    ("safeguard", "fault", "check"),
    [
        ("fencing", faults.freeze_daemon, checks.each_commit_builds_on_the_last),
        ("deduplication", faults.drop_reply, checks.no_event_is_applied_twice),
        ("moving only what is unchanged", archiving.slow_down, has_lost_a_commit),
        ("versions", deploy_to_one_daemon, checks.no_release_follows_a_later_one),
    ],
)
async def test_a_missing_safeguard_is_caught(tmp_path, safeguard, fault, check):
    topology = "single" if fault is archiving.slow_down else "no-archive"
    random = Random(1)
    async with (
        running(tmp_path, topology, seed=1, rate=100, switch_off=safeguard) as rig,
        asyncio.TaskGroup() as tasks,
    ):
        traffic = tasks.create_task(rig.senders.run())
        while not any(check(await gather(rig))):
            await rig.senders.store(100)
            await fault(rig, random)
        traffic.cancel()


async def test_a_daemon_that_has_stopped_working_is_noticed(tmp_path):
    async with running(tmp_path, "no-archive", seed=1, rate=200, patience=5) as rig:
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
    for log, places in commits_with(e, "event"):
        for first, second in pairwise(at for at in places if is_stored(log[at])):
            log[first], log[second] = log[second], log[first]


def pay_again(e):
    e.executions.append(next(each for each in e.executions if each["tool"] == "pay"))


def pause_for_good(e):
    log, _ = next(commits_with(e, "response"))
    log[0].records.insert(0, {"type": "control", "name": "pause"})


def first_record(e, kind, having="type"):
    """The records of the first commit that has one, and the record itself."""
    records = (commit.records for log in e.logs.values() for commit in log)
    return next((of, x) for of in records for x in of if x["type"] == kind and having in x)


def pay_what_is_denied(e):
    """By a daemon of the release that allowed it, for an instance that a later one has run."""
    next(run for run in e.executions if run["job"].startswith("until-2")).update(
        job="until-1-case", release=1
    )


def deny_what_is_allowed(e):
    *_, call = (run["call"] for run in e.executions if run["job"].startswith("until-"))
    first_record(e, "patch")[1]["calls"] = {call: {"type": "deny"}}


def go_back_a_release(e):
    records, _ = first_record(e, "migration", "name")
    log = next(log for log in e.logs.values() if any(each.records is records for each in log))
    log.append(log[0])


def migrate_again(e):
    records, migration = first_record(e, "migration", "name")
    records.append(migration)


def skip_a_migration(e):
    for commit in (commit for log in e.logs.values() for commit in log):
        commit.records[:] = [each for each in commit.records if each["type"] != "migration"]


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
    checks.emits_arrive_once_in_order: drop("event", "filer"),
    checks.timers_fire_once_when_due: repeat("timer"),
    checks.no_instance_is_stuck: lambda e: next(iter(e.heads.values())).update(status="running"),
    checks.every_key_has_an_owner: lambda e: e.lasting_keys.append(Name("ext", "clerk", "gone")),
    checks.no_forbidden_call_runs: pay_what_is_denied,
    checks.only_forbidden_calls_are_denied: deny_what_is_allowed,
    checks.no_release_follows_a_later_one: go_back_a_release,
    checks.each_migration_runs_once_before_any_hook: (migrate_again, skip_a_migration),
    checks.the_archive_has_what_is_needed_and_no_more: (
        lambda e: e.archive.stored.pop(),
        lambda e: e.archive.needed.pop(),
    ),
    checks.all_that_rests_leaves_redis: (
        lambda e: next(iter(e.heads.values())).pop("archived"),
        lambda e: e.lasting_keys.append(Name("ext", *next(iter(e.heads)))),
    ),
    checks.every_fault_has_struck: lambda e: e.missed_faults.append("kill -9"),
    checks.no_daemon_crashes: lambda e: e.crashes.append("daemon-0 exited with 1"),
}


async def test_each_check_passes_a_run_with_a_deploy_and_fails_once_it_is_tampered_with(tmp_path):
    plan = Plan("single", seed=1, events=400, rate=100, calm=200)
    lane = {"deploy": faults.DEPLOYS["deploy by reloads"]}
    evidence = (await run(plan, tmp_path, [lane])).evidence
    assert checks.violations(evidence) == []
    for check in checks.CHECKS:
        ways = TAMPERING[check]
        for tamper in ways if isinstance(ways, tuple) else [ways]:
            tampered = deepcopy(evidence)
            tamper(tampered)
            assert any(check(tampered)), check.__name__
