import json
from urllib.parse import urlencode

import pytest

from support import samples
from support.code_hosts import github, github_run, issue_comment, pull_request
from support.daemons import SECRET
from support.deliveries import (
    CODE_FACTS,
    SHA,
    assert_reads_the_same,
    assert_survives_any_field,
    keys,
    one,
    post,
    receive,
)
from wakeloop import Agent, App, Reply, Route
from wakeloop.testing import Scripted
from wakeloop_sources import GitHub

source = GitHub(SECRET)
RUNS = ["workflow_run", "workflow_job", "check_run", "check_suite", "status"]
PUSH = github(ref="refs/heads/main", after=SHA, commits=[{"id": SHA, "message": "Fix"}])


@pytest.mark.parametrize("path", samples("github/*.json"))
async def test_a_real_delivery_has_the_right_facts(path):
    name, variant, _ = path.name.split(".")
    body = json.loads(path.read_bytes())
    if name == "ping":
        assert isinstance(await receive(source, body, event=name), Reply)
        return
    event = await one(source, path.read_bytes(), event=name)
    facts, repo = event.facts, body["repository"]["full_name"]
    assert list(facts) == CODE_FACTS
    assert (facts["repo"], facts["actor"]) == (repo, body["sender"]["login"])
    assert event.automated == ("bot" in variant)
    assert repo in event.text
    if topic := body.get("pull_request") or body.get("issue"):
        assert (event.key, event.pinned) == (f"{repo}#{topic['number']}", True)
    if name in RUNS:
        results = {"failure": "failed", "success": "passed", "requested": "running"}
        assert facts["ci"] == results[variant.partition("-")[0]]
        assert event.aliases == [f"{repo}@{body.get('sha') or body[name]['head_sha']}"]
    else:
        assert facts["ci"] is None
    await assert_reads_the_same(source, body, event=name)


async def test_ci_that_names_no_pull_request_finds_it_by_the_head_commit(serve):
    agent = Agent("triage", model=Scripted(lambda _: "ok"))
    daemon = await serve(App([agent], routes=[Route(source, to=agent)]))
    await post(daemon, "github", pull_request(), event="pull_request")
    for name in RUNS:
        assert keys(await post(daemon, "github", github_run(name), event=name)) == ["acme/app#12"]
    other = github_run(head_sha="f" * 40)
    assert keys(await post(daemon, "github", other, event="workflow_run")) == ["acme/app@fix"]


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"pull_requests": [{"number": 3}]}, "acme/app#3"),
        ({"head_repository": {"full_name": "fork/app"}}, "acme/app@fork:fix"),
        ({"head_branch": f"gh-readonly-queue/main/pr-9-{SHA}"}, "acme/app#9"),
        ({"head_branch": None}, "acme/app"),
    ],
)
async def test_a_run_is_keyed_by_its_pull_request_or_else_its_branch(fields, key):
    assert (await one(source, github_run(**fields), event="workflow_run")).key == key


@pytest.mark.parametrize(
    ("conclusion", "ci"),
    [("timed_out", "failed"), ("cancelled", "cancelled"), (None, "running"), ("novel", None)],
)
async def test_a_conclusion_is_kept_and_translated(conclusion, ci):
    facts = (await one(source, github_run(conclusion=conclusion), event="workflow_run")).facts
    assert (facts["conclusion"], facts["ci"], facts["run_id"]) == (conclusion, ci, 77)


async def test_a_check_of_an_actions_job_names_its_run():
    url = "https://github.test/acme/app/actions/runs/55/job/77"
    body = github_run("check_run", app={"slug": "github-actions"}, details_url=url)
    assert (await one(source, body, event="check_run")).facts["run_id"] == 55


async def test_trust_follows_the_commenter_and_not_the_owner_of_the_issue():
    assert (await one(source, issue_comment(), event="issue_comment")).trusted
    assert not (await one(source, issue_comment(association="NONE"), event="issue_comment")).trusted


async def test_a_private_member_is_trusted_by_login_for_what_that_member_wrote():
    async def is_trusted(trusted, body):
        return (await one(GitHub(SECRET, trusted=trusted), body, event="issue_comment")).trusted

    own = issue_comment(association="NONE")
    others = issue_comment(association="NONE") | {"action": "edited"}
    others["comment"]["user"] = {"login": "stranger"}
    assert await is_trusted(["Dev"], own)
    assert await is_trusted(True, own)
    assert await is_trusted(["lead"], issue_comment(association="MEMBER"))
    assert not await is_trusted(["lead"], own)
    assert not await is_trusted(["dev"], others)


async def test_a_form_reads_as_its_json_and_the_delivery_is_the_id():
    form = urlencode({"payload": json.dumps(PUSH)}).encode()
    headers = {"Content-Type": "application/x-www-form-urlencoded", "X-GitHub-Delivery": "d1"}
    event = await one(source, form, headers)
    assert (event.id, event.key, event.data) == ("d1", "acme/app@main", PUSH)


async def test_an_unknown_event_is_passed_on():
    event = await one(source, github("boarded", novel=1), event="airship")
    assert (event.type, event.key, event.data["novel"]) == ("airship.boarded", "acme/app", 1)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("pull_request", pull_request()),
        ("issue_comment", issue_comment()),
        ("push", PUSH),
        *((name, github_run(name)) for name in RUNS),
    ],
)
async def test_any_field_may_be_null_or_retyped(name, body):
    await assert_survives_any_field(source, body, event=name)
    await assert_reads_the_same(source, body, event=name)
