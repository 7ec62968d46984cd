import json

import pytest

from support import samples
from support.code_hosts import MERGE_REQUEST, gitlab, gitlab_job, merge_request, note, pipeline
from support.daemons import SECRET
from support.deliveries import (
    CODE_FACTS,
    SHA,
    assert_reads_the_same,
    assert_survives_any_field,
    keys,
    one,
    post,
)
from support.vendor_api import API_TOKEN, speaker, status, use
from wakeloop import App, Route
from wakeloop_sources import GitLab

PROJECT = "/api/v4/projects/acme%2Fapp"
NOTES = f"{PROJECT}/merge_requests/12/notes"
PUSH = gitlab("push", ref="refs/heads/main", after=SHA, commits=[{"id": SHA, "message": "Fix"}])
FORK_PIPELINE = pipeline(
    project={"id": 2, "path_with_namespace": "fork/app", "web_url": "https://git.test/fork/app"},
    merge_request=MERGE_REQUEST
    | {"target_project_id": 1, "url": "https://git.test/acme/app/-/merge_requests/12"},
)
plain = GitLab(SECRET)


@pytest.fixture
def source(api):
    return GitLab(SECRET, token=API_TOKEN, base_url=api.url)


@pytest.mark.parametrize("path", samples("gitlab/*.json"))
async def test_a_real_delivery_has_the_right_facts(path):
    kind, variant, _ = path.name.split(".")
    body, event = json.loads(path.read_bytes()), await one(plain, path.read_bytes())
    repo = body["project"]["path_with_namespace"] if "project" in body else body["project_name"]
    named = {**body, kind: body.get("object_attributes")}
    if "merge_request" in named:
        assert event.key == f"{repo}!{named['merge_request']['iid']}"
    elif "issue" in named:
        assert event.key == f"{repo}#{named['issue']['iid']}"
    else:
        branch = body["ref"].removeprefix("refs/heads/")
        assert event.key == (repo if kind == "tag_push" else f"{repo}@{branch}")
    results = {"failed": "failed", "success": "passed", "created": "running"}
    assert event.facts["ci"] == (results[variant] if kind in ("pipeline", "build") else None)
    assert (list(event.facts), event.facts["repo"]) == (CODE_FACTS, repo)
    assert event.facts["actor"]
    await assert_reads_the_same(plain, body)


@pytest.mark.parametrize(
    ("body", "type", "key", "ci"),
    [
        (merge_request(), "merge_request.open", "acme/app!12", None),
        (merge_request(iid=12.0), "merge_request.open", "acme/app!12", None),
        (note(on="issue"), "note.create", "acme/app#12", None),
        (pipeline("canceled"), "pipeline.canceled", "acme/app@fix", "cancelled"),
        (FORK_PIPELINE, "pipeline.failed", "acme/app!12", "failed"),
        (gitlab_job(ref="refs/merge-requests/12/head"), "job.failed", "acme/app!12", "failed"),
        (gitlab("deployment", status="failed"), "deployment.failed", "acme/app", None),
        (PUSH, "push", "acme/app@main", None),
        (gitlab("airship"), "airship", "acme/app", None),
    ],
)
async def test_each_kind_has_its_type_and_key_and_any_field_may_be_retyped(body, type, key, ci):
    event = await one(plain, body)
    assert (event.type, event.key, event.facts["ci"]) == (type, key, ci)
    await assert_survives_any_field(plain, body)


async def test_a_retry_keeps_its_id_and_an_event_uuid_is_not_one():
    assert (await one(plain, note(), {"Idempotency-Key": "k"})).id == "k"
    shared = {"X-Gitlab-Event-UUID": "u"}
    assert (await one(plain, note("a"), shared)).id != (await one(plain, note("b"), shared)).id


async def test_only_what_a_named_user_wrote_is_trusted():
    source = GitLab(SECRET, trusted=["dev"])
    assert (await one(source, note())).trusted
    assert not (await one(plain, note())).trusted
    assert not (await one(source, note() | {"user": {"name": "dev"}})).trusted
    assert not (await one(source, merge_request("update", author_id=6))).trusted


async def test_an_access_tokens_user_is_automated():
    assert (await one(plain, note() | {"user": {"username": "project_1_bot_ab"}})).automated
    assert not (await one(plain, note())).automated


async def test_an_agent_sleeps_through_its_own_note_and_wakes_on_a_job(api, source, serve):
    agent = speaker("triage", source.comment, "Looks fine.\n/merge\n/usr/bin is full")
    daemon = await serve(App([agent], routes=[Route(source, to=agent)]))
    receipts = []

    async def echo_before_answering(body):
        receipts.append(await post(daemon, "gitlab", note(body["body"])))
        return {"id": 1}

    api.on(NOTES, echo_before_answering)
    await post(daemon, "gitlab", merge_request())
    await daemon.rested("triage", "acme/app!12")
    assert keys(await post(daemon, "gitlab", gitlab_job())) == ["acme/app!12"]
    await daemon.rested("triage", "acme/app!12", run=2)
    assert [receipt["status"] for receipt in receipts] == ["ignored", "ignored"]
    assert api.posted[0]["body"].startswith("Looks fine.\n\\/merge\n/usr/bin is full\n")


async def test_an_internal_note_on_an_issue_is_answered_in_kind(api, source):
    api.on(f"{PROJECT}/issues/12/notes", {"id": 1})
    asked = await one(source, note(on="issue", internal=True))
    assert not (await use(source.comment, [asked], text="Hello")).is_error
    assert api.posted[0]["internal"] is True


async def test_a_branch_pipeline_is_answered_on_its_open_merge_request(api, source):
    found = [{"iid": 3, "state": "closed", "sha": SHA}, {"iid": 12, "state": "opened", "sha": SHA}]
    api.on(f"{PROJECT}/repository/commits/{SHA}/merge_requests?per_page=100", found)
    api.on(NOTES, {"id": 1})
    assert (await use(source.comment, [await one(source, pipeline())], text="Hi")).text == "Posted."


async def test_a_trace_is_read_from_the_project_that_ran_it(api, source):
    fork = "/api/v4/projects/fork%2Fapp"
    listed = [{"id": 7, "status": "success"}, {"id": 8, "name": "unit", "status": "failed"}]
    api.on(f"{fork}/pipelines/77/jobs?per_page=100", listed)
    trace = (
        b"section_start:1:script\r\x1b[0K$ make\n10%\r100%\nsection_end:2:script\r\x1b[0K\n"
        b"\x1b[31;1mERROR: Job failed: exit code 1\x1b[0;m\n"
    )
    api.on(f"{fork}/jobs/8/trace", trace)
    result = await use(source.job_log, [await one(source, FORK_PIPELINE)])
    assert result.text == "== unit ==\n$ make\n100%\nERROR: Job failed: exit code 1"


async def test_a_distant_reset_of_the_rate_limit_is_reported_not_awaited(api, source):
    api.on(NOTES, status(429, {}, {"RateLimit-Reset": "9999999999"}))
    assert "rate limit" in (await use(source.comment, [await one(source, note())], text="Hi")).text
    assert len(api.seen) == 1


async def test_the_servers_address_may_come_from_the_environment(api, monkeypatch):
    monkeypatch.setenv("GITLAB_URL", api.url)
    source = GitLab(SECRET, token=API_TOKEN)
    await use(source.comment, [await one(source, merge_request())], text="Hello.")
    assert [seen.path[:17] for seen in api.seen] == ["/api/v4/projects/"]


@pytest.mark.parametrize("listing", ["bridges", "trigger_jobs"])
async def test_trigger_jobs_are_followed_to_the_jobs_that_failed(api, source, listing):
    def trigger(name, id, project=None, status="failed"):
        started = id and {"id": id, "project_id": project, "status": "failed"}
        return {"name": name, "status": status, "downstream_pipeline": started}

    other = "/api/v4/projects/2"
    broken = trigger("docs", None) | {"failure_reason": "downstream_pipeline_creation_failed"}
    triggers = [trigger("child", 78, status="success"), broken, trigger("private", 80, 3)]
    api.on(f"{PROJECT}/pipelines/77/{listing}?per_page=100", triggers)
    api.on(f"{PROJECT}/pipelines/78/{listing}?per_page=100", [trigger("deploy", 79, 2)])
    for id in (77, 78):
        api.on(f"{PROJECT}/pipelines/{id}/jobs?per_page=100", [{"id": 7, "status": "success"}])
    api.on(
        f"{other}/pipelines/79/jobs?per_page=100", [{"id": 8, "name": "e2e", "status": "failed"}]
    )
    api.on(f"{other}/jobs/8/trace", b"ERROR: no browser")

    text = (await use(source.job_log, [await one(source, pipeline())])).text
    assert "== child > deploy > e2e ==\nERROR: no browser" in text
    assert "started no pipeline: downstream_pipeline_creation_failed" in text
    assert "== private ==\nIt started pipeline 80. GitLab answered 404" in text
