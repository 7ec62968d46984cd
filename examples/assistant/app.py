"""Lives in Slack: sets reminders, waits for CI, remembers, and asks before it deploys."""

from wakeloop import Agent, App, Route, env, tool
from wakeloop_hooks import (
    approvals,
    ask_human,
    budget,
    clock,
    compact,
    deliver,
    memory,
    permissions,
    reminders,
    reply_once,
    score,
    wait_for,
)
from wakeloop_sources import GitHub, Slack

TEAM = env("SLACK_TEAM_MEMBERS").replace(",", " ").split()  # member IDs, such as U012AB3CD
ZONE = env("TIMEZONE", "UTC")
slack = Slack(env("SLACK_SIGNING_SECRET"), token=env("SLACK_TOKEN"), trusted=TEAM, per_person=True)
github = GitHub(env("GITHUB_WEBHOOK_SECRET"))


@tool
async def deploy(service: str, sha: str) -> str:
    """Deploy a commit of a service to production."""
    return f"This template only pretends: {service} is not at {sha}."  # call your own system here


assistant = Agent(
    "assistant",
    system="You are a team's assistant in Slack. Be brief. Recall your notes before you ask. "
    "slack_reply ends your turn, so do the work first. To wait for CI, wait for "
    "workflow_run.completed with the fact sha, and deploy only if its ci is passed.",
    tools=[slack.reply, deploy],
    hooks=[
        deliver(requests=True),  # the team's words are requests; anything else is only data
        reply_once(slack.reply),
        clock(ZONE),
        reminders(ZONE),
        memory(),  # the whole team shares these notes
        wait_for(github),
        ask_human(via=slack),
        permissions(ask=deploy),
        approvals(via=slack, approvers=TEAM, expires="1d"),
        score("approved", on={"call.approved": 1, "call.*": 0}, tools=deploy, per="call"),
        compact(100_000),
        budget(turns=30),
    ],
)

from_team = Route(slack, to=assistant, types=["message", "app_mention"], when=lambda e: e.trusted)
app = App([assistant], routes=[from_team], model=env("MODEL", "claude-opus-5-5"))
