"""The demo's app: one CI-triage agent for each pull request. Its tools touch nothing real."""

import asyncio

from wakeloop import Agent, App, Deny, Patch, Route, State, ToolCall, ToolContext, before, env, tool
from wakeloop.models import ModelRequest
from wakeloop.testing import Scripted
from wakeloop_hooks import budget, deliver, permissions, score, wait_for
from wakeloop_sources import GitHub, Webhook


@tool(idempotent=True)
async def read_log(job: str, context: ToolContext) -> str:
    """Read the log of a CI job."""
    for _ in range(100):  # a slow download, which gives the next event time to arrive
        await asyncio.sleep(0.1)
        if len(await context.events()) > 1:
            break
    return "FAILED tests/test_cart.py::test_total - assert 19.989 == 19.99"


@tool
async def force_push(branch: str) -> str:
    """Overwrite a branch with a fix."""
    return f"Overwrote {branch}."


@tool
async def push_fix(message: str) -> str:
    """Commit the fix, and push it to the pull request."""
    return f"Pushed {message!r}. CI has started."


def protect_branches(s: State) -> Patch:
    why = Deny("only a person may force-push")
    return Patch(calls={call.id: why for call in s.calls if call.name == "force_push"})


def stop_while_closed(s: State) -> Patch | None:
    if s.ext.get("pr", {}).get("type") == "pull_request.closed":
        return Patch(stop=True, reason="the pull request is closed")
    return None


def was_merged(s: State) -> bool | None:
    if s.event and s.event.type == "pull_request.closed":
        return bool(s.event.data["pull_request"].get("merged"))
    return None


def script(request: ModelRequest) -> str | list[str | ToolCall]:
    """What a model might say, chosen by the last message."""
    last = request.messages[-1]
    if last.tool_name in ("read_log", "force_push"):
        fix = ToolCall("push_fix", args={"message": "Round the total to cents"})
        return ["I will add a commit.", fix]
    if last.tool_name == "push_fix" and not last.is_error:
        return ["Waiting for CI.", ToolCall("wait_for_event", args={"types": ["workflow_run.*"]})]
    if last.role == "tool":
        return "test_total fails because the total is no longer rounded to cents."
    if "workflow_run.completed" in last.text:
        return ["CI failed. Reading the log.", ToolCall("read_log", args={"job": "tests"})]
    if "issue_comment.created" in last.text:
        return ["Rounding, as the comment says.", ToolCall("force_push", args={"branch": "cart"})]
    return "I got your event. A real model (--model) would now act on it."


github = GitHub(secret=env("WAKELOOP_DEMO_SECRET"))
triage = Agent(
    "triage",
    model=env("WAKELOOP_DEMO_MODEL", None) or Scripted(script),
    system="Find out why CI failed: read the log, push a fix, and wait for CI to run again.",
    tools=[read_log, force_push, push_fix],
    hooks=[
        deliver(),
        stop_while_closed,
        before("tool", protect_branches),
        permissions(ask=push_fix),
        wait_for(github, when=lambda s, event: event.key == s.key),
        budget(turns=12),
        score("merged", was_merged),
    ],
)

app = App(
    [triage],
    routes=[
        Route(github, to=triage, types="workflow_run.*", when=lambda e: e.facts["ci"] == "failed"),
        Route(github, to=triage, types="issue_comment.created"),
        Route(github, to=triage, types=["pull_request.closed", "pull_request.reopened"], into="pr"),
        Route(Webhook(secret=env("WAKELOOP_DEMO_SECRET")), to=triage),
    ],
)
