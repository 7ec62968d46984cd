"""A GitHub delivery in the few lines that a model needs."""

from .._code import LONGEST_BODY, describe_commits, describe_run, ref_in_words
from .._payload import clip, first_line, lines, words
from .._replies.marks import unmarked
from .._replies.review import describe_place
from ._delivery import Delivery


def describe(d: Delivery) -> str:
    if d.run:
        return lines(_run(d), d.url)
    if d.topic:
        return lines(_topic(d), d.url)
    if d.name == "push":
        return lines(_push(d), d.url)
    subject = d.payload[d.name]
    name = first_line((subject["tag_name"] or subject["name"] or d.payload["ref"]).text)
    state = subject["state"].text
    heading = words(
        d.type, name, state and f"({state})", d.repo and f"in {d.repo}", d.actor and f"by {d.actor}"
    )
    return lines(heading, clip((subject["body"] or d.remark["body"]).text, LONGEST_BODY), d.url)


def _run(d: Delivery) -> str:
    run = d.run
    name = run["context"] or run["name"] or run["app"]["name"] or d.payload["workflow"]["name"]
    kind = {"workflow_run": "Workflow", "workflow_job": "Job"}.get(d.name, "Check")
    commit = (
        run["display_title"] or run["head_commit"]["message"] or run["commit"]["commit"]["message"]
    )
    failed = [
        s["name"].text or "?" for s in run["steps"].items if s["conclusion"].text == "failure"
    ]
    return lines(
        describe_run(kind, name.text, d.facts, commit.text),
        failed and f"Failed steps: {clip(', '.join(failed), 300)}",
        clip(
            lines(
                (run["output"]["title"] or run["description"]).text, run["output"]["summary"].text
            ),
            600,
        ),
        d.run_id and f"Run {d.run_id}",
    )


def _topic(d: Delivery) -> str:
    topic, payload = d.topic, d.payload
    is_pull = payload["pull_request"] or topic["pull_request"]
    noun = "pull request" if is_pull else "issue" if payload["issue"] else "discussion"
    what = f'{noun} {d.repo}#{d.number} "{first_line(topic["title"].text)}"'
    if d.remark:
        verb = "reviewed" if payload["review"] else "commented on"
        notes = [d.action not in ("created", "submitted") and d.action, d.remark["state"].text]
        line = (d.remark["line"] or d.remark["original_line"]).number
        return lines(
            words(d.actor, verb, what, any(notes) and f"({words(*notes)})"),
            describe_place(d.thread_id, d.remark["path"].text, line, d.remark["diff_hunk"].text),
            clip(unmarked(d.remark["body"].text), LONGEST_BODY),
        )
    merged = d.action == "closed" and topic["merged"].value is True
    verb = (
        "merged" if merged else "pushed to" if d.action == "synchronize" else d.action or "changed"
    )
    detail = payload["label"]["name"] or payload["assignee"]["login"]
    return lines(
        words(d.actor, verb.replace("_", " "), what, detail and f"({detail.text})"),
        d.sha and words("Branch", d.branch, "at", d.sha[:10]),
        d.action in ("opened", "edited", "created") and clip(topic["body"].text, LONGEST_BODY),
    )


def _push(d: Delivery) -> str:
    payload, commits = d.payload, d.payload["commits"].items
    ref = ref_in_words(payload["ref"].text)
    if payload["deleted"].value:
        return words(d.actor, "deleted", ref, "in", d.repo)
    verb = "force-pushed" if payload["forced"].value else "pushed"
    return lines(
        words(d.actor, verb, f"{len(commits)} commit(s) to", ref, "in", d.repo),
        describe_commits(commits),
    )
