"""Run with `pytest`. The real engine runs in memory, with a scripted model and no GitHub."""

import asyncio
from pathlib import Path

import pytest

from wakeloop import Event, ToolCall
from wakeloop.testing import Harness, Scripted

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

CAUSE = "The import of yaml fails."
TRIAGE = [ToolCall("github_job_log"), ToolCall("github_comment", args={"text": CAUSE})]


def start(script, job_log="ModuleNotFoundError: yaml"):
    comments, app = [], Path(__file__).with_name("app.py")
    tools = {"github_job_log": job_log, "github_comment": lambda text: comments.append(text)}
    return Harness(app, model=Scripted(script), tools=tools), comments


def github(type, sha="a1", ci=None):
    facts = {"number": 12, "sha": sha, "ci": ci}
    return Event(type, source="github", key="acme/app#12", text=f"{type} at {sha}", facts=facts)


def failure(sha="a1"):
    return github("workflow_run.completed", sha, ci="failed")


async def test_each_push_gets_one_comment():
    harness, comments = start(TRIAGE * 2)

    await harness.route(failure())
    await harness.route(failure())
    assert comments == [CAUSE]

    await harness.route(github("pull_request.synchronize", "b2"))
    await harness.route(failure("b2"))
    assert comments == [CAUSE, CAUSE]


async def test_a_push_drops_the_work_on_the_old_commit():
    async def slow_log():
        await asyncio.Event().wait()

    harness, comments = start(TRIAGE, job_log=slow_log)
    await harness.route(failure(), wait=False)

    await harness.route(github("pull_request.synchronize", "b2"))
    state = await harness.route(failure("a1"))

    assert (state.reason, state.messages, comments) == ("the pull request has moved on", [], [])


async def test_it_sleeps_while_the_pull_request_is_closed():
    harness, comments = start(TRIAGE)

    await harness.route(github("pull_request.closed"))
    await harness.route(failure())
    assert comments == []

    await harness.route(github("pull_request.reopened"))
    await harness.route(failure())
    assert comments == [CAUSE]


async def test_comments_and_passing_runs_do_not_wake_it():
    harness, _ = start([])

    assert await harness.route(github("issue_comment.created")) is None
    assert await harness.route(github("workflow_run.completed", ci="passed")) is None


@pytest.mark.parametrize(("ci_seconds", "most"), [(1, 10), (600, 20)])
async def test_a_bot_that_answers_each_comment_with_a_push_pauses_it(ci_seconds, most):
    harness, comments = start(lambda request: CAUSE)

    for sha in map(str, range(25)):
        await harness.route(github("pull_request.synchronize", sha))
        await harness.advance(ci_seconds)
        await harness.route(failure(sha))

    assert (harness.state.status, len(comments)) == ("paused", most)


async def test_a_comment_scores_if_the_next_push_does_not_fail():
    harness, _ = start(TRIAGE * 2)
    grades = []

    push = github("pull_request.synchronize", "b2")
    for event in (failure(), failure(), push, failure("a1"), failure("b2")):
        grades.append((await harness.route(event)).ext["score:fixed"]["value"])

    assert grades == [None, None, 1, 1, 0]
