"""Stays with a pull request: fixes its failed runs, answers its reviewers, and pushes."""

from wakeloop import Agent, App, Event, Hold, Patch, Route, State, ToolCall, before, env
from wakeloop.tools import Workspace
from wakeloop_hooks import budget, compact, deliver, loop_breaker, reply_once, score
from wakeloop_sources import Gitea, GitHub

Host = Gitea if env("GITEA_URL", None) else GitHub
host = Host(env("WEBHOOK_SECRET"), token=env("GIT_TOKEN"), trusted=env("TRUSTED", "").split())
CHANGES = [f"pull_request.{each}" for each in ("opened", "synchronize", "closed", "reopened")]
RUNS = ["workflow_run.completed", "status"]
COMMENTS = ["*comment.created", "pull_request_review.submitted"]


def is_a_reviewers_request(e: Event) -> bool:
    return e.trusted and not e.automated and e.facts["review"] != "approved"


def is_closed(s: State) -> bool:
    return "pr" not in s.ext or s.ext["pr"]["type"] == "pull_request.closed"


def follow_the_pull_request(s: State) -> Patch:
    if is_closed(s):
        return Patch(stop=True, ext={"inbox": []}, reason="no pull request is open")
    head = s.ext["pr"]["facts"]["sha"]  # an older commit's failure no longer matters
    return Patch(
        ext={"inbox": [e for e in s.inbox if e.type not in RUNS or e.facts["sha"] == head]}
    )


def count_pushes(s: State) -> Patch | None:
    if s.event and s.event.type not in CHANGES + RUNS:
        return Patch(ext={"pushes": 0})  # a reviewer has spoken
    if (result := s.change.message) and result.tool_name == "git_push" and not result.is_error:
        return Patch(ext={"pushes": s.ext.get("pushes", 0) + 1, "pushed_in": s.run_number})
    return None


def ask_before_pushing(s: State) -> Patch | None:
    if not s.ext["pr"]["trusted"] or "untrusted_read" in s.ext:
        why = "it has read a stranger's text"
    elif s.ext.get("pushes", 0) >= 3:
        why = "it has pushed three times since a reviewer last spoke"
    else:
        return None
    return Patch(calls={call.id: Hold(why) for call in s.calls if call.name == "git_push"})


def say_if_nothing_was_pushed(s: State) -> Patch | None:
    """A model may report on a fix that it never made or never pushed."""
    note = "" if s.ext.get("pushed_in") == s.run_number else "\n\n_Nothing was pushed._"
    for call in s.calls:
        text = str(call.args.get("text", ""))
        if call.name == host.comment.name and text.strip() and not text.endswith(note):
            return Patch(calls={call.id: ToolCall(call.name, args={"text": text + note})})
    return None


def was_merged(s: State) -> bool | None:
    if s.event and s.event.type == "pull_request.closed":
        return s.event.data["pull_request"].get("merged") is True
    return None


fixer = Agent(
    "fixer",
    model=env("MODEL", "claude-opus-5-5"),
    system="You look after a pull request, which is checked out. Events tell you of failed runs, "
    "and of requests from trusted reviewers, which you should carry out. Find the cause, make the "
    "smallest fix, run the tests, and push if they pass. End with one brief comment.",
    workspace=Workspace(
        repo=host,
        setup=env("SETUP", None),
        network=env("NETWORK", "").split(),
        discard_when=is_closed,
    ),
    tools=[host.job_log, host.description, host.diff, host.threads, host.reply, host.comment],
    hooks=[
        follow_the_pull_request,
        count_pushes,
        before("tool", ask_before_pushing),
        before("tool", say_if_nothing_was_pushed),
        deliver(debounce=2, requests=True),  # a review comes as several events
        reply_once(host.comment),
        compact(100_000),
        budget(turns=60),
        loop_breaker(),
        score("merged", was_merged, tools="git_push"),
    ],
    retain="30d",
)

routes = [
    Route(host, to=fixer, types=CHANGES, into="pr"),
    Route(host, to=fixer, types=RUNS, when=lambda e: e.facts["ci"] == "failed"),
    Route(host, to=fixer, types=COMMENTS, when=is_a_reviewers_request),
]
app = App([fixer], routes=routes)
