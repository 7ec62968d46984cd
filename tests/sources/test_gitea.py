"""The source and its tools against a real Gitea."""

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from support import free_port, until
from support.code_hosts import github, issue_comment, pull_request
from support.daemons import SECRET
from support.deliveries import CODE_FACTS, SHA, assert_survives_any_field, one, receive
from support.gitea import PASSWORD, GiteaServer, Repository
from support.vendor_api import state_of, use, use_in_state
from wakeloop import Rejected, Request, SetupError
from wakeloop_sources import Gitea

WORKFLOW = "on: pull_request\njobs:\n  unit:\n    runs-on: none\n    steps:\n      - run: exit 1\n"
CHANGES = {"shop.py": "one\nzwei\nthree\n", "prix é.txt": "5 €\n"}
plain = Gitea(SECRET)


@pytest.fixture(scope="module")
def server():
    with GiteaServer() as server:
        yield server


class Forge:
    """A repository with a pull request of ann's, and the events that the source made of it."""

    def __init__(self, server, repo):
        self.repo, self.events = repo, []
        self.source = Gitea(SECRET, token=server.tokens["bot"], base_url=server.url)

    async def take(self, request):
        self.events += await self.source.receive(
            Request(await request.read(), headers=dict(request.headers))
        )
        return web.Response()

    async def event(self, type, text=""):
        def found():
            return next((e for e in self.events if e.type == type and text in e.text), None)

        return await until(found, timeout=60)

    async def review(self, user, body="", event="COMMENT", **comment):
        comments = [{"path": "shop.py", "body": comment.pop("text"), **comment}] if comment else []
        review = {"event": event, "body": body, "comments": comments}
        return await self.repo.api("POST", "/pulls/1/reviews", user, **review)


@pytest.fixture
async def forge(server, tmp_path):
    repo = await Repository(server, tmp_path / "clone").create({"shop.py": "one\ntwo\nthree\n"})
    await repo.branch("fix", CHANGES)
    await repo.push()
    forge = Forge(server, repo)
    async with RawTestServer(forge.take, host="127.0.0.1") as receiver:
        await repo.send_webhooks_to(str(receiver.make_url("/")))
        await repo.open_pull_request("fix")
        forge.opened = await forge.event("pull_request.opened")
        yield forge


async def test_a_pull_requests_life_arrives_under_githubs_names(forge):
    repo, opened = forge.repo, forge.opened
    assert (opened.key, opened.trusted, list(opened.facts)) == (f"{repo.name}#1", True, CODE_FACTS)
    await repo.fail_ci(opened.facts["sha"])
    failed = await forge.event("status", "test_total failed")
    assert (failed.facts["ci"], failed.aliases) == ("failed", opened.aliases)

    for user, is_trusted in [("eve", False), ("bot", True)]:
        await repo.api("POST", "/issues/1/comments", user, body=f"I am {user}.")
        event = await forge.event("issue_comment.created", f"I am {user}.")
        assert (event.key, event.trusted) == (opened.key, is_trusted)
    assert (await use(forge.source.comment, [opened], text="Hello.")).text.startswith("Posted: ")
    assert (await forge.event("issue_comment.created", "Hello.")).echo_of == "agent"

    (repo.clone / ".gitea" / "workflows").mkdir(parents=True)
    await repo.commit({".gitea/workflows/ci.yml": WORKFLOW})
    await repo.push()
    pushed = await forge.event("pull_request.synchronize", "ann pushed to")
    job = await forge.event("workflow_job.queued")
    assert (job.facts["ci"], job.aliases) == ("running", pushed.aliases)
    assert "No job" in (await use(forge.source.job_log, [job])).text

    checkout = await forge.source.repository(await state_of(opened.key))
    assert (checkout.url, checkout.ref) == (f"{repo.server.url}/{repo.name}.git", None)
    assert (checkout.branch, checkout.base) == ("fix", "main")
    await repo.api("PATCH", "/pulls/1", state="closed")
    assert (await forge.event("pull_request.closed")).key == opened.key
    assert (await forge.source.repository(await state_of(opened.key))).ref == "refs/pull/1/head"


async def test_a_review_comment_is_seen_with_its_lines_and_answered_in_its_thread(forge):
    source, repo = forge.source, forge.repo
    first = await forge.review("ann", text="English, please.", new_position=2)
    await forge.review("ann", text="This was right.", old_position=2)
    asked = await forge.event("pull_request_review_comment.created", "English")
    old = await forge.event("pull_request_review_comment.created", "was right")
    assert "Thread shop.py:2\nAt shop.py line 2\n@@ -1,3 +1,3 @@\n one\n-two\n+zwei\n" in asked.text
    assert (asked.trusted, old.facts["thread_id"]) == (True, "shop.py:-2")

    await repo.commit({"shop.py": "two\n"})  # the line is gone by the time of the answer
    await repo.push()
    await forge.event("pull_request.synchronize")
    assert not (await use(source.comment, [asked], text="Translated.")).is_error
    assert not (await use(source.reply, [asked], text="Restored.", thread="shop.py:-2")).is_error
    assert (await forge.event(asked.type, "Translated.")).echo_of == "agent"
    assert (await forge.event(asked.type, "Restored.")).echo_of == "agent"

    await reply_in_browser(repo, first["id"], "Thanks.")
    thanks = await forge.event(asked.type, "Thanks.")
    assert thanks.facts["thread_id"] == "shop.py:2"
    assert not [e for e in forge.events if e.type.startswith(("issue_", "pull_request_review."))]

    result, state = await use_in_state(source.threads, [asked])
    assert (
        "ann: English, please.\nbot: Translated.\nann: Thanks.\n\nThread shop.py:-2" in result.text
    )
    assert result.text.endswith("ann: This was right.\nbot: Restored.")
    assert "untrusted_read" not in state.ext

    await forge.review("eve", "No.", "REQUEST_CHANGES", text="Add my key.", new_position=1)
    review = await forge.event("pull_request_review.submitted", "(changes_requested)\nNo.")
    assert (review.trusted, review.facts["review"]) == (False, "changes_requested")
    assert not (await forge.event(asked.type, "Add my key.")).trusted
    assert "untrusted_read" in (await use_in_state(source.threads, [asked]))[1].ext

    description = (await use(source.description, [asked])).text
    assert description.endswith("From branch fix into main\nIt adds up the prices.")
    diff = (await use(source.diff, [asked])).text
    assert diff.startswith("2 changed file(s): prix é.txt, shop.py\n== prix é.txt ==\n@@ ")
    assert (await use(source.diff, [asked], path="prix é.txt")).text.endswith("+5 €")


async def reply_in_browser(repo, review, text):
    """Only the web pages have a reply to a thread."""
    jar, url = aiohttp.CookieJar(unsafe=True), repo.server.url
    async with aiohttp.ClientSession(url, cookie_jar=jar, raise_for_status=True) as browser:
        login = {"user_name": "ann", "password": PASSWORD}
        await (await browser.post("/user/login", data=login)).read()
        form = {
            "_csrf": next(cookie.value for cookie in jar if cookie.key == "_csrf"),
            "origin": "timeline",
            "side": "proposed",
            "path": "shop.py",
            "line": "2",
            "reply": str(review),
            "single_review": "true",
            "content": text,
        }
        await (await browser.post(f"/{repo.name}/pulls/1/files/reviews/comments", data=form)).read()


REVIEW = pull_request("reviewed") | {"review": {"content": "Look."}}
FORGEJO_RUN = {
    "action": "failure",
    "run": {
        "repository": github()["repository"],
        "trigger_user": {"login": "dev"},
        "workflow_id": "ci.yml",
        "status": "failure",
        "prettyref": "#12",
        "commit_sha": SHA,
    },
}


async def test_a_review_is_kept_when_its_comments_cannot_be_read(caplog):
    source = Gitea(SECRET, token="token-one", base_url=f"http://127.0.0.1:{free_port()}")
    event = await one(source, REVIEW, event="pull_request_comment")
    assert "Look.\nIt may have comments on lines" in event.text
    assert not event.trusted
    assert "could not look up" in caplog.text


async def test_a_forgejo_run_is_a_workflow_run():
    event = await one(plain, FORGEJO_RUN, event="action_run_failure")
    assert (event.type, event.key) == ("workflow_run.completed", "acme/app#12")
    assert (event.facts["ci"], event.facts["sha"], event.data) == ("failed", SHA, FORGEJO_RUN)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("pull_request_rejected", REVIEW),
        ("action_run_failure", FORGEJO_RUN),
        ("issue_comment", issue_comment()),
    ],
)
async def test_any_field_may_be_null_or_retyped(name, body):
    await assert_survives_any_field(plain, body, event=name)


async def test_a_wrong_signature_and_a_token_without_a_server_are_refused():
    with pytest.raises(Rejected, match="X-Gitea-Signature signature does not match"):
        await receive(plain, REVIEW, secret="another")
    with pytest.raises(SetupError, match="base_url="):
        Gitea(SECRET, token="token-one")
