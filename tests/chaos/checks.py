"""The promises, as functions that yield each breach they find in the evidence.

They read the records as plain JSON. Only `transcripts_are_valid` uses the daemon's own fold.
"""

import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from chaos.evidence import AGENTS, NAMESPACE, count_in
from chaos.releases import first_name, forbids
from support import assert_valid
from wakeloop._core import records
from wakeloop._core.fold import fold
from wakeloop._core.instance import Instance

_OF_THE_NAMESPACE = {f"{NAMESPACE}:meta", "feed", "feed-meter", "feed-parts", "sources", "cursors"}
_OF_THE_NAMESPACE |= {"formerly", "awake", "garbage", "removed"}
_OF_AN_AGENT = {"instances", "idle", "usage"}
_OF_AN_INSTANCE = {"log", "head", "ext", "guard", "snapshot"}
_UNDER_A_NEW_NAME = re.compile(r"^\[This call was changed. What ran: [a-z]+_\d+\(.*\)\]\n")


class Violation(NamedTuple):
    check: str
    detail: str


def _repeated(items):
    return [item for item, times in Counter(items).items() if times > 1]


def _all(e, kind):
    return [record for address in e.logs for record in e.records(address, kind)]


def _calls(record):
    return record.get("message", {}).get("tool_calls", [])


def _denied(record):
    return {call for call, ruling in record.get("calls", {}).items() if ruling["type"] == "deny"}


def no_event_is_applied_twice(e):
    for address in e.logs:
        for id in _repeated(event["id"] for event in e.events(address)):
            yield f"{address} applied {id} more than once"


def no_event_is_lost_or_made_up(e):
    for key in e.sent.keys() | {key for agent, key in e.logs if agent == "clerk"}:
        sent = {each.id: (each.type, each.data) for each in e.sent.get(key, ())}
        applied = {x["id"]: (x["type"], x["data"]) for x in e.events(("clerk", key))}
        for id in sent.keys() | applied.keys():
            if sent.get(id) != applied.get(id):
                yield f"{id} was accepted as {sent.get(id)} and applied as {applied.get(id)}"


def events_keep_their_order(e):
    """One that is in Redis precedes all that follow it; one in a spool, those of that daemon."""
    for key, deliveries in e.sent.items():
        places = {event["id"]: at for at, event in enumerate(e.events(("clerk", key)))}
        stored, spooled = -1, defaultdict(lambda: -1)
        for delivery in (each for each in deliveries if each.id in places):
            place, daemon = places[delivery.id], delivery.accepted_by
            if place < stored or (delivery.tried == {daemon} and place < spooled[daemon]):
                yield f"{delivery.id} ({delivery.status}) overtook an event accepted before it"
            if delivery.status == "spooled":
                spooled[daemon] = max(spooled[daemon], place)
            else:
                stored = max(stored, place)


def each_commit_builds_on_the_last(e):
    for address in e.logs:
        patches = e.records(address, "patch")
        tallies = [count_in(patch["ext"]) for patch in patches if patch["hook"] == "tally"]
        if tallies != list(range(1, len(e.events(address)) + 1)):
            yield f"{address} counted its events as {tallies}"


def every_seq_is_there(e):
    for address in e.logs.keys() | e.heads.keys():
        seqs = [commit.seq for commit in e.logs.get(address, ())]
        last = int(e.heads.get(address, {}).get("seq", 0))
        if seqs != list(range(1, last + 1)):
            yield f"{address} is at seq {last}, and its log has {seqs}"


def no_unsafe_tool_runs_twice(e):
    for job in _repeated(run["job"] for run in e.executions if run["tool"] == "pay"):
        yield f"{job} was paid more than once"


def tools_run_only_after_their_start_is_stored(e):
    starts = Counter(record["id"] for record in _all(e, "tool_call"))
    for call, runs in Counter(run["call"] for run in e.executions).items():
        if runs > starts[call]:
            yield f"{call} ran {runs} time(s), and the logs have {starts[call]} start(s)"


def results_are_true(e):
    """A result is that of a real execution. Only a tool that may not run again may lack one."""
    receipts = {(run["call"], run["receipt"]) for run in e.executions}
    for message in (record["message"] for record in _all(e, "tool_result")):
        text, tool = message["content"], first_name(message["tool_name"])
        text = _UNDER_A_NEW_NAME.sub("", text)
        if message.get("is_error"):
            is_true = tool == "pay" and "outcome is unknown" in text
        elif tool == "auditor":
            is_true = text == "Done."
        else:
            is_true = (message["tool_call_id"], text) in receipts
        if not is_true:
            yield f"no execution accounts for {message}"


def every_job_is_done(e):
    for key, deliveries in e.sent.items():
        address = ("clerk", key)
        wanted = Counter((x.id, name) for x in deliveries for name in x.data.get("tools", ()))
        called = Counter(
            (
                call["args"].get("job") or call["args"]["task"].partition("/")[0],
                first_name(call["name"]),
            )
            for response in e.records(address, "response")
            for call in _calls(response)
        )
        if called != wanted:
            yield f"{address} left out {wanted - called} and added {called - wanted}"


def each_child_gets_one_task(e):
    children = {(child["agent"], child["key"]) for child in _all(e, "child")}
    for address in children | {address for address in e.logs if address[0] == "auditor"}:
        if (tasks := len(e.records(address, "message"))) != 1 or address not in children:
            yield f"{address} has {tasks} task(s); a parent started it: {address in children}"


def emits_arrive_once_in_order(e):
    for key in {key for agent, key in e.logs if agent != "auditor"}:
        emitted = [x["id"] for x in e.events(("clerk", key)) if x["type"] == "forward"]
        if (arrived := [x["id"] for x in e.events(("filer", key))]) != emitted:
            yield f"{key} emitted {emitted}, and {arrived} arrived"


def timers_fire_once_when_due(e):
    for address, log in e.logs.items():
        due = {}
        for commit in log:
            match commit.records[0]:
                case {"type": "timer", "name": name}:
                    if name not in due or commit.time < due.pop(name):
                        yield f"{address} fired {name!r} at seq {commit.seq}, when it was not due"
                case {"event": {"data": {"timer": name, "seconds": None}}}:
                    due.pop(name, None)
                case {"event": {"data": {"timer": name, "seconds": seconds}}}:
                    due[name] = commit.time + seconds * 1000
        if due:
            yield f"{address} never fired {list(due)}"


def each_call_is_answered_once(e):
    for address, log in e.logs.items():
        unanswered, asking = set(), False
        for seq, record in ((commit.seq, record) for commit in log for record in commit.records):
            match record["type"]:
                case "model_call":
                    sound, asking = not (asking or unanswered), True
                case "response" | "retry" | "error":
                    sound, asking = asking, False
                    unanswered |= {call["id"] for call in _calls(record)}
                case "tool_result":
                    sound = record["message"]["tool_call_id"] in unanswered
                    unanswered.discard(record["message"]["tool_call_id"])
                case "patch":
                    sound = (denied := _denied(record)) <= unanswered
                    unanswered -= denied
                case "rest":
                    sound = not (asking or unanswered)
                case _:
                    sound = True
            if not sound:
                yield f"{address} has a {record['type']} out of turn at seq {seq}"


def transcripts_are_valid(e):
    yield from (f"the model refused a request: {why}" for why in e.refused_requests)
    for address, log in e.logs.items():
        instance = Instance(*address, "")
        try:
            for commit in log:
                decoded = records.decode(json.dumps(commit.records).encode())
                instance = fold(instance, records.Commit(commit.seq, commit.time, decoded))
                if any(record["type"] == "rest" for record in commit.records):
                    assert not assert_valid(instance.messages), "a call has no result"
        except Exception as error:
            yield f"{address} at seq {commit.seq}: {error!r}"


def no_instance_is_stuck(e):
    for address, head in e.heads.items():
        if head["status"] != "idle" or head["inbox"] != "0" or head["outcome"] == "stopped":
            yield f"{address} ended as {head}"
    for name, keys in e.indexes.items():
        if name.kind == "due":
            yield f"{name.agent} still has work due for {keys}"


def every_key_has_an_owner(e):
    """At rest nothing is pending, leased or due, so those keys have no owner either."""
    for name in e.lasting_keys:
        if not (
            (name.kind in _OF_THE_NAMESPACE and not name.agent)
            or (name.kind in _OF_AN_AGENT and name.agent in AGENTS and not name.key)
            or (name.kind in _OF_AN_INSTANCE and name[1:] in e.logs)
        ):
            yield f"nothing owns {name}"
    for index in ("instances", "idle"):
        listed = {(a, key) for a in AGENTS for key in e.indexes.get((index, a, None), ())}
        for address in listed ^ e.logs.keys():
            yield f"the index {index!r} and the logs disagree about {address}"


def pulled_events_arrive_once_in_order(e):
    """A source may have sent one more than it was told is stored."""
    for source, last in e.pulled.items():
        arrived = [int(event["id"]) for event in e.events(("reader", source))]
        if arrived != list(range(1, max(last, len(arrived)) + 1)):
            yield f"{source} sent 1 to {last}, and {arrived} arrived"


def nothing_starts_while_paused(e):
    for address, log in e.logs.items():
        is_paused = False
        for seq, record in ((commit.seq, record) for commit in log for record in commit.records):
            if record["type"] == "control" and record["name"] in ("pause", "resume"):
                is_paused = record["name"] == "pause"
            elif is_paused and record["type"] in ("model_call", "tool_call"):
                yield f"{address} has a {record['type']} at seq {seq}, while it is paused"


def _releases(log):
    """Each record, with the release that made its commit. The system prompt says which."""
    release = 0
    for commit in log:
        for record in (each for each in commit.records if each["type"] == "definition"):
            release = int(re.search(r"release (\d+)", record["system"])[1])
        yield from ((release, record) for record in commit.records)


def _rules_in_force(e):
    """Each record, with the latest release that had run its instance, or had started it."""
    started_by = {
        (record["agent"], record["key"]): release
        for log in e.logs.values()
        for release, record in _releases(log)
        if record["type"] == "child"
    }
    for address, log in e.logs.items():
        latest = started_by.get(address, 0)
        for release, record in _releases(log):
            latest = max(latest, release)
            yield address, record, release, latest


def no_release_follows_a_later_one(e):
    for address, record, release, latest in _rules_in_force(e):
        if record["type"] == "definition" and release < latest:
            yield f"{address} was run by release {release} after release {latest}"


def no_forbidden_call_runs(e):
    """Neither by the rules in force when it started, nor by those of the code that ran it."""
    rules = {x["id"]: latest for _, x, _, latest in _rules_in_force(e) if x["type"] == "tool_call"}
    for run in (run for run in e.executions if run["tool"] == "pay"):
        if forbids(release := max(run["release"], rules.get(run["call"], 0)), run["job"]):
            yield f"{run['job']} was paid under release {release}, which forbids that"


def only_forbidden_calls_are_denied(e):
    jobs = {call["id"]: call["args"].get("job") for x in _all(e, "response") for call in _calls(x)}
    for address, record, release, _ in _rules_in_force(e):
        for call in _denied(record) if record["type"] == "patch" else ():
            if not forbids(release, jobs.get(call) or ""):
                yield f"{address} denied {jobs.get(call)} under release {release}, which allows it"


def each_migration_runs_once_before_any_hook(e):
    """Release N has N - 1 of them, and each adds its release to the list `migrated`."""
    for address, log in e.logs.items():
        shape, migrated = None, []  # the release that `ext` is made for
        for release, record in _releases(log):
            shape = shape or release
            if record["type"] == "migration" and "name" in record:
                shape += 1
                migrated.append(shape)
                if (record["number"], record["ext"].get("migrated")) != (shape - 1, migrated):
                    yield f"{address} has {record} in place of the migration to release {shape}"
            elif record["type"] == "patch" and shape != release:
                yield f"a hook of release {release} saw {address} as release {shape} left it"


def all_that_rests_leaves_redis(e):
    for address, head in e.heads.items() if e.archive else ():
        if head.get("archived") != head["seq"]:
            yield f"{address} is archived up to {head.get('archived')} of {head['seq']} commits"
    for name in e.lasting_keys if e.archive else ():
        if name.kind in ("log", "ext", "snapshot"):
            yield f"Redis still has {name}"


def the_archive_has_what_is_needed_and_no_more(e):
    yield from e.unreadable
    if e.archive:
        yield from (f"{name} is missing" for name in e.archive.needed - e.archive.stored)
        yield from (f"nothing needs {name}" for name in e.archive.stored - e.archive.needed)


def work_goes_on(e):
    yield from e.stalls


def every_fault_has_struck(e):
    if e.missed_faults:
        yield f"the time ran out before: {', '.join(e.missed_faults)}"


def no_daemon_crashes(e):
    yield from e.crashes


CHECKS = (
    work_goes_on,
    no_event_is_applied_twice,
    each_commit_builds_on_the_last,
    no_unsafe_tool_runs_twice,
    tools_run_only_after_their_start_is_stored,
    each_call_is_answered_once,
    transcripts_are_valid,
    no_event_is_lost_or_made_up,
    events_keep_their_order,
    every_seq_is_there,
    results_are_true,
    every_job_is_done,
    each_child_gets_one_task,
    emits_arrive_once_in_order,
    timers_fire_once_when_due,
    pulled_events_arrive_once_in_order,
    nothing_starts_while_paused,
    no_forbidden_call_runs,
    only_forbidden_calls_are_denied,
    no_release_follows_a_later_one,
    each_migration_runs_once_before_any_hook,
    the_archive_has_what_is_needed_and_no_more,
    all_that_rests_leaves_redis,
    no_instance_is_stuck,
    every_key_has_an_owner,
    no_daemon_crashes,
    every_fault_has_struck,
)


def violations(evidence):
    """A stall ends the run with work open, which most checks would take for lost."""
    checks = (work_goes_on, no_daemon_crashes) if evidence.stalls else CHECKS
    return [Violation(check.__name__, detail) for check in checks for detail in check(evidence)]
