import pytest

from support.code_hosts import merge_request, pull_request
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
from wakeloop_sources import Buildkite, CircleCI, GitHub, GitLab

circleci, buildkite = CircleCI(SECRET), Buildkite(SECRET)


def workflow(status="failed", branch="fix", **fields):
    url = "https://github.test/acme/app"
    return {
        "id": "e1",
        "type": "workflow-completed",
        "project": {"slug": "github/acme/app"},
        "workflow": {"id": "w1", "name": "test", "status": status, "url": "https://ci.test/w1"},
        "pipeline": {"vcs": {"target_repository_url": url, "revision": SHA, "branch": branch}},
        **fields,
    }


def build(state="failed", remote="git@github.test:acme/app.git", **fields):
    return {
        "event": "build.finished",
        "pipeline": {"name": "App", "repository": remote},
        "build": {"id": "b1", "state": state, "commit": SHA, "branch": "fix", **fields},
    }


TRIGGER = {
    "git": {"branch": "fix", "checkout_sha": SHA},
    "gitlab": {"web_url": "https://gitlab.test/acme/app", "user_username": "dev"},
}
GITLAB_WORKFLOW = workflow(
    id="e2", project={"slug": "circleci/a1/b2"}, pipeline={"trigger_parameters": TRIGGER}
)


@pytest.mark.parametrize(
    ("host", "opened", "key"),
    [(GitHub, pull_request(), "acme/app#12"), (GitLab, merge_request(), "acme/app!12")],
)
async def test_ci_services_meet_the_code_host_in_one_instance(serve, host, opened, key):
    agent, host = Agent("triage", model=Scripted(lambda _: "ok")), host(SECRET)
    routes = [Route(source, to=agent) for source in (host, circleci, buildkite)]
    daemon = await serve(App([agent], routes=routes))
    await post(daemon, host.name, opened, event="pull_request")
    runs = [("circleci", workflow()), ("circleci", GITLAB_WORKFLOW), ("buildkite", build())]
    for vendor, body in runs:
        assert keys(await post(daemon, vendor, body)) == [key]
        assert (await post(daemon, vendor, body))["status"] == "duplicate"


@pytest.mark.parametrize(
    ("source", "body", "key", "ci"),
    [
        (circleci, workflow(), "acme/app@fix", "failed"),
        (circleci, workflow("success", "pull/12"), "acme/app#12", "passed"),
        (circleci, workflow(None, job={"status": "canceled"}), "acme/app@fix", "cancelled"),
        (circleci, GITLAB_WORKFLOW, "acme/app@fix", "failed"),
        (buildkite, build(pull_request={"id": "12"}), "acme/app#12", "failed"),
        (
            buildkite,
            build("passed", "ssh://git@gitlab.test:22/acme/sub/app.git", pull_request={"id": 12}),
            "acme/sub/app!12",
            "passed",
        ),
        (buildkite, build("passed", blocked=True), "acme/app@fix", "running"),
        (buildkite, build("running") | {"job": {"state": "timed_out"}}, "acme/app@fix", "failed"),
        (buildkite, build("novel", tag="fix"), "acme/app", None),
    ],
)
async def test_a_run_has_the_code_hosts_key_and_facts(source, body, key, ci):
    event = await one(source, body)
    assert (event.key, event.facts["ci"], event.facts["sha"]) == (key, ci, SHA)
    assert event.pinned == key.endswith("12")
    assert list(event.facts) == CODE_FACTS
    await assert_reads_the_same(source, body)
    await assert_survives_any_field(source, body)


async def test_a_build_whose_commit_is_not_yet_known_has_no_alias():
    assert not (await one(buildkite, build("scheduled", commit="HEAD"))).aliases


async def test_a_ping_is_answered_and_an_unknown_event_is_passed_on():
    assert isinstance(await receive(buildkite, {"event": "ping"}), Reply)
    assert isinstance(await receive(circleci, {"type": "ping"}), Reply)
    assert (await one(buildkite, {"event": "agent.lost"})).type == "agent.lost"
    assert (await one(circleci, {"type": "airship"})).type == "airship"
