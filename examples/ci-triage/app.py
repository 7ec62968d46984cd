"""Comments on a pull request with the likely cause of its failed CI run, once for each push."""

from wakeloop import Agent, App, Event, Patch, Route, State, env
from wakeloop_hooks import budget, deliver, loop_breaker, reply_once, score
from wakeloop_sources import GitHub

github = GitHub(env("GITHUB_WEBHOOK_SECRET"), token=env("GITHUB_TOKEN"))
CHANGES = [f"pull_request.{action}" for action in ("synchronize", "closed", "reopened")]


def failed_on_a_pull_request(e: Event) -> bool:
    # A fork's run has no number. Its commit leads it to the pull request's instance.
    ours = e.facts["number"] or e.data["workflow_run"].get("event") == "pull_request"
    return ours and e.facts["ci"] == "failed"


def follow_the_pull_request(s: State) -> Patch | None:
    if "pr" in s.ext and s.ext["pr"]["type"] == "pull_request.closed":
        return Patch(stop=True, ext={"inbox": []}, reason="the pull request is closed")
    if s.event and s.event.type in CHANGES:  # drop the work on the old commit, even mid-answer
        return Patch(restart=True, reason="the pull request has moved on")
    return None


def drop_old_news(s: State) -> Patch:
    """Only a failure of the newest commit matters, and only until that commit has its comment."""
    head = s.ext["pr"]["facts"]["sha"] if "pr" in s.ext else None
    done = any(m.tool_name == "github_comment" and not m.is_error for m in s.messages)
    current = [e for e in s.inbox if head in (None, e.facts.get("sha"))]
    return Patch(ext={"inbox": [] if done else current})


def led_to_a_fix(s: State) -> bool | None:
    """The push that follows a comment counts as a fix, until a run of its own fails."""
    if s.event and s.event.type == "pull_request.synchronize":
        return True
    return False if s.event and s.event in s.inbox else None


triage = Agent(
    "triage",
    model=env("MODEL", "claude-opus-5-5"),
    system="A CI run failed. Read its log, then comment with the likely cause and a fix. Be brief.",
    tools=[github.job_log, github.comment],
    hooks=[
        follow_the_pull_request,
        drop_old_news,
        score("fixed", led_to_a_fix, tools=github.comment, per="call"),
        deliver(),
        reply_once(github.comment),
        budget(turns=10),
        # A bot may answer each comment with a push, and each round takes as long as CI does.
        loop_breaker(runs=10, per="1h", long_runs=20, long_per="1d"),
    ],
    retain="30d",
)

routes = [
    Route(github, to=triage, types="workflow_run.completed", when=failed_on_a_pull_request),
    Route(github, to=triage, types=CHANGES, into="pr"),
]
app = App([triage], routes=routes)
