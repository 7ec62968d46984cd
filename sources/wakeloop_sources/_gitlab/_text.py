"""A GitLab delivery in the few lines that a model needs."""

from .._code import LONGEST_BODY, describe_commits, describe_run, ref_in_words
from .._payload import clip, first_line, lines, words
from .._replies.marks import unmarked
from .._replies.review import describe_place
from ._delivery import Delivery

_VERBS = {
    "open": "opened",
    "close": "closed",
    "reopen": "reopened",
    "update": "updated",
    "merge": "merged",
    "approval": "approved",
    "unapproval": "unapproved",
}


def describe(d: Delivery, hunk: str | None) -> str:
    if d.is_run:
        return lines(_run(d), d.facts.url)
    if d.note:
        return lines(_note(d, hunk), d.facts.url)
    if d.topic and d.topic is d.details:
        return lines(_topic(d), d.facts.url)
    if d.kind in ("push", "tag_push"):
        return _push(d)
    repo, actor = d.facts.repo, d.facts.actor
    name = d.details["title"] or d.details["name"] or d.payload["name"] or d.payload["environment"]
    return lines(
        words(d.type, first_line(name.text), repo and f"in {repo}", actor and f"by {actor}"),
        clip(d.payload["description"].text, LONGEST_BODY),
        d.facts.url,
    )


def _run(d: Delivery) -> str:
    payload = d.payload
    name = (payload["build_name"] or d.details["name"]).text
    jobs = payload["builds"].items
    failed = [job["name"].text or "?" for job in jobs if job["status"].text == "failed"]
    reason = d.status == "failed" and payload["build_failure_reason"].text
    return lines(
        describe_run(d.kind.title(), name, d.facts, payload["commit"]["message"].text, d.sign),
        failed and f"Failed jobs: {clip(', '.join(failed), 300)}",
        reason and f"Reason: {first_line(reason)}",
        reason and payload["build_allow_failure"].value is True and "It is allowed to fail.",
    )


def _subject(d: Delivery) -> str:
    facts = d.facts
    if not d.topic:
        kind = (d.note["noteable_type"].text or "something").lower()
        return words(kind, (facts.sha or "")[:10], facts.repo and f"in {facts.repo}")
    noun = "merge request" if d.merge_request else "issue"
    return f'{noun} {facts.key(d.sign)} "{first_line(d.topic["title"].text)}"'


def _note(d: Delivery, hunk: str | None) -> str:
    position = d.note["position"]
    line = (position["new_line"] or position["old_line"]).number
    return lines(
        words(d.facts.actor, "commented on", _subject(d), d.action == "update" and "(edited)"),
        describe_place(d.facts.thread_id, position["new_path"].text, line, hunk),
        clip(unmarked(d.note["note"].text), LONGEST_BODY),
    )


def _topic(d: Delivery) -> str:
    verb = "pushed to" if d.topic["oldrev"] else _VERBS.get(d.action or "update", d.action)
    is_new = d.action == "open" or d.payload["changes"]["description"]
    return lines(
        words(d.facts.actor, verb, _subject(d)),
        d.facts.sha and words("Branch", d.facts.branch, "at", d.facts.sha[:10]),
        is_new and clip(d.topic["description"].text, LONGEST_BODY),
    )


def _push(d: Delivery) -> str:
    commits, facts = d.payload["commits"].items, d.facts
    place = words(ref_in_words(d.payload["ref"].text), "in", facts.repo)
    if not facts.sha:
        return words(facts.actor, "deleted", place)
    count = d.payload["total_commits_count"].number or len(commits)
    pushed = words(facts.actor, "pushed", count and f"{count} commit(s) to", place)
    return lines(pushed, describe_commits(commits))
