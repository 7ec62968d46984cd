"""Which of an instance's events, given newest first, a code host's tool is about."""

from collections.abc import Sequence

from wakeloop import Event, State

from .._payload import Payload


def subject_of(events: Sequence[Event]) -> Event | None:
    """The latest event that names a pull request or an issue, or a commit to find one by."""
    for event in events:
        if event.facts.get("repo") and event.facts.get("number"):
            return event
        if all(_commit(event)) and event.facts.get("ci"):
            numbered = (each for each in events if each.facts.get("number"))
            return next((each for each in numbered if _commit(each) == _commit(event)), event)
    return None


def request_of(events: Sequence[Event], state: State) -> Event | None:
    """The event that this run answers: the last comment, unless other news began the run.

    Other news that came during the run, such as of the agent's own push, does not count. Nor does
    a review, which arrives in any order with the comments that it has.
    """
    for event in events:
        is_during = event.time and state.run_started and event.time > state.run_started
        is_review = event.type.startswith("pull_request_review.")
        if not event.echo_of and (event.facts.get("comment_id") or not (is_during or is_review)):
            return event
        if is_review and not is_during and not _has_comments(event, events):
            return event
    return None


def _has_comments(review: Event, events: Sequence[Event]) -> bool:
    id = Payload(review.data)["review"]["id"].serial
    comments = (Payload(event.data)["comment"] for event in events)
    return bool(id) and any(each["pull_request_review_id"].serial == id for each in comments)


def latest_runs(events: Sequence[Event]) -> list[Event]:
    """An event for each run that failed on the commit that failed last, else for the last run."""
    runs = [event for event in events if event.facts.get("run_id") and event.facts.get("repo")]
    failed = [run for run in runs if run.facts.get("ci") == "failed"] or runs[:1]
    same = (run for run in failed if _commit(run) == _commit(failed[0]))
    return list({run.facts["run_id"]: run for run in same}.values())


def _commit(event: Event) -> tuple[object, object]:
    return event.facts.get("repo"), event.facts.get("sha")
