"""Reading a pull request and answering its review threads, on GitHub and GitLab."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from support.agents import call, harness
from support.code_hosts import github_run, issue_comment, merge_request, note, pull_request
from support.daemons import SECRET
from support.deliveries import one
from support.vendor_api import API_TOKEN, state_of, status, use, use_in_state
from wakeloop import ToolError
from wakeloop_hooks import untrusted_guard
from wakeloop_sources import GitHub, GitLab

PULL = "/repos/acme/app/pulls/12"
COMMENTS = "/repos/acme/app/issues/12/comments"
PROJECT = "/api/v4/projects/acme%2Fapp"
MERGE = f"{PROJECT}/merge_requests/12"
HUNK = "@@ -1,2 +1,2 @@\n one\n-two\n+zwei"
REPO = {"id": 1, "default_branch": "main", "clone_url": "https://github.test/acme/app.git"}
FORK = {"id": 2, "default_branch": "main", "clone_url": "https://github.test/eve/app.git"}


@pytest.fixture
def github(api):
    return GitHub(SECRET, token=API_TOKEN, base_url=api.url)


@pytest.fixture
def gitlab(api):
    return GitLab(SECRET, token=API_TOKEN, base_url=api.url, trusted=["dev"])


def pull(ref="fix", repo=REPO, **fields):
    sides = {"head": {"ref": ref, "repo": repo}, "base": {"ref": "main", "repo": REPO}}
    words = {"title": "Fix", "body": "Sums.", "user": {"login": "dev"}, "state": "open"}
    return sides | words | {"author_association": "MEMBER"} | fields


async def review_comment(source, **fields):
    comment = {"id": 5, "pull_request_review_id": 3, "body": "English.", "path": "a.py", "line": 2}
    body = pull_request("created") | {"comment": comment | {"diff_hunk": HUNK} | fields}
    return await one(source, body, event="pull_request_review_comment")


async def review(source, id=3, body=None):
    sent = pull_request("submitted") | {"review": {"id": id, "state": "commented", "body": body}}
    return await one(source, sent, event="pull_request_review")


def threads(*nodes, cursor=None):
    page = {"nodes": nodes, "pageInfo": {"hasNextPage": bool(cursor), "endCursor": cursor}}
    return {"data": {"repository": {"pullRequest": {"reviewThreads": page}}}}


def thread(id, resolved=False, association="MEMBER", total=1):
    said = {"body": f"About {id}.", "author": {"login": "ann"}, "authorAssociation": association}
    return {
        "isResolved": resolved,
        "path": "a.py",
        "line": None,
        "originalLine": 2,
        "first": {"nodes": [said | {"fullDatabaseId": str(id), "diffHunk": HUNK}]},
        "last": {"totalCount": total, "nodes": [said]},
    }


async def test_a_review_comment_shows_its_place_and_is_answered_at_the_top_of_its_thread(
    api, github
):
    asked = await review_comment(github, id=6, in_reply_to_id=5)
    assert f"Thread 5\nAt a.py line 2\n{HUNK}\nEnglish." in asked.text
    assert (asked.facts["comment_id"], asked.facts["thread_id"]) == (6, "5")
    api.on(f"{PULL}/comments/5/replies", {"html_url": "https://github.test/c/7"})
    result = await use(github.comment, [asked], text="Done.")
    assert result.text == "Posted: https://github.test/c/7"


async def test_an_answer_that_its_thread_refuses_is_posted_plainly(api, github):
    pending = {"message": "Validation Failed", "errors": [{"message": "one pending review"}]}
    api.on(f"{PULL}/comments/5/replies", status(422, pending), status(502))
    api.on(COMMENTS, {})
    result = await use(github.comment, [await review_comment(github)], text="Done.")
    assert result.text.startswith("Posted.\nIt is a plain comment")
    assert "Validation Failed: one pending review" in result.text
    assert (await use(github.comment, [await review_comment(github)], text="Done.")).is_error
    assert [seen.path for seen in api.seen].count(COMMENTS) == 1  # the 502 may have been posted


async def test_a_long_hunk_keeps_the_lines_before_the_comment(github):
    hunk = "\n".join(["@@ -0,0 +1,5000 @@", *(f"+line {n}" for n in range(1, 5001))])
    text = (await review_comment(github, diff_hunk=hunk)).text
    assert "+line 5000\nEnglish." in text
    assert len(text) < 500


async def test_only_later_news_that_asks_for_something_takes_the_answer_out_of_the_thread(
    api, github
):
    async def is_in_thread(*later):
        api.on(f"{PULL}/comments/5/replies", {})
        await use(github.comment, [await review_comment(github), *later], text="Done.")
        return api.seen[-1].path.endswith("/replies")

    pushed = await one(github, pull_request("synchronize"), event="pull_request")
    during_the_run = replace(pushed, time=datetime(2100, 1, 1, tzinfo=UTC))
    asked = issue_comment()
    asked["comment"]["id"] = 9
    assert await is_in_thread(during_the_run)
    assert await is_in_thread(await review(github, body="See my comment."))
    assert not await is_in_thread(pushed)
    assert not await is_in_thread(await review(github, id=4, body="Another thing."))
    assert not await is_in_thread(await one(github, asked, event="issue_comment"))
    assert not await is_in_thread(
        await one(github, github_run(pull_requests=[{"number": 12}]), event="workflow_run")
    )


async def test_a_summary_after_replies_is_not_put_in_a_thread_as_well(api, github):
    api.on("/graphql", threads(thread(5)))
    for path in (f"{PULL}/comments/5/replies", COMMENTS):
        api.on(path, {})
    script = [
        call("github_reply", text="Done.", thread=5),
        call("github_comment", text="All."),
        ".",
    ]
    async with harness(script, tools=[github.reply, github.comment]) as instance:
        await instance.push(await review_comment(github), into="read")
        await instance.send("go")
    assert [seen.path for seen in api.seen[1:]] == [f"{PULL}/comments/5/replies", COMMENTS]


async def test_a_reply_goes_only_to_a_thread_of_this_pull_request(api, github):
    api.on("/graphql", threads(thread(5), thread(6, resolved=True)))
    result = await use(github.reply, [await review_comment(github)], text="Hi", thread="../../7")
    assert result.text.endswith("The open ones are: 5")
    assert [seen.path for seen in api.seen] == ["/graphql"]


async def test_the_empty_review_that_carries_an_agents_reply_is_an_echo_too(api, github):
    api.on(f"{PULL}/comments/5/replies", {})
    await use(github.comment, [await review_comment(github)], text="Done.")
    api.on(f"{PULL}/reviews/3/comments", [api.posted[0]])
    api.on(f"{PULL}/reviews/4/comments", [api.posted[0], {"body": "And this."}])
    echoes = [(await review(github, id)).echo_of for id in (3, 4, 404)]
    assert echoes == ["agent", None, None]


async def test_open_threads_are_read_from_every_page_and_a_stranger_in_them_is_noted(api):
    github = GitHub(SECRET, token=API_TOKEN, base_url=f"{api.url}/api/v3")
    resolved = thread(6, resolved=True, association="NONE")
    pages = [threads(thread(5), resolved, cursor="c1"), threads(thread(7, total=60))]
    api.on("/api/graphql", status(502), *pages)
    result, state = await use_in_state(github.threads, [await review_comment(github)])
    assert result.text.startswith(f"Thread 5\nAt a.py line 2\n{HUNK}\nann: About 5.\n\nThread 7\n")
    assert "58 more" in result.text
    assert api.posted[-1]["variables"] == {
        "owner": "acme",
        "name": "app",
        "number": 12,
        "after": "c1",
    }
    assert "untrusted_read" not in state.ext

    api.on("/api/graphql", threads(thread(5, association="NONE")))
    assert "untrusted_read" in (await use_in_state(github.threads, [await review(github)]))[1].ext
    api.on("/api/graphql", {"errors": [{"message": "Resource not accessible"}]})
    assert "not accessible" in (await use(github.threads, [await review(github)])).text


async def test_a_diff_of_over_300_files_is_read_in_pages_or_by_file(api, github):
    files = [{"filename": f"f{n}.py", "patch": f"@@ -1 +1 @@\n+{'x' * 99}"} for n in range(400)]
    path = f"{PULL}/files?per_page=100"
    api.on(PULL, pull())
    api.on(path, status(200, files[:399], {"Link": f'<{api.url}{path}&page=2>; rel="next"'}))
    api.on(f"{path}&page=2", [{"filename": "logo.png"}])
    events = [await review_comment(github)]
    first = (await use(github.diff, events)).text
    assert first.startswith("400 changed file(s): f0.py, ")
    assert first.endswith("[Page 1 of 4. Pass page=2 for more.]")
    assert "== logo.png ==\nNo lines" in (await use(github.diff, events, page=4)).text
    assert "from 1 to 4" in (await use(github.diff, events, page=0)).text
    assert (await use(github.diff, events, path="f7.py")).text.startswith("== f7.py ==\n@@")


@pytest.mark.parametrize("tool", ["description", "diff"])
@pytest.mark.parametrize("association", ["MEMBER", "NONE"])
async def test_reading_a_strangers_pull_request_is_noted(api, github, tool, association):
    api.on(PULL, pull(author_association=association))
    api.on(f"{PULL}/files?per_page=100", [])
    result, state = await use_in_state(getattr(github, tool), [await review_comment(github)])
    assert not result.is_error
    assert ("untrusted_read" in state.ext) == (association == "NONE")


async def test_an_issue_has_no_diff(api, github):
    body = issue_comment()
    del body["issue"]["pull_request"]
    result = await use(github.diff, [await one(github, body, event="issue_comment")])
    assert "not working on a pull request" in result.text
    assert not api.seen


@pytest.mark.parametrize(
    ("found", "pushes_to"),
    [
        (pull(), REPO),
        (pull("main", FORK, maintainer_can_modify=True), FORK),
        (pull("fix", FORK, maintainer_can_modify=False), None),
        (pull("fix", None, maintainer_can_modify=True), None),
        (pull("main"), None),
        (pull(state="closed"), None),
    ],
)
async def test_only_an_open_pull_requests_own_branch_takes_pushes(api, github, found, pushes_to):
    api.on(PULL, found)
    checkout = await github.repository(await state_of("acme/app#12"))
    assert (checkout.url, checkout.token) == ((pushes_to or REPO)["clone_url"], API_TOKEN)
    assert checkout.ref == (None if pushes_to else "refs/pull/12/head")


async def test_an_instance_with_another_key_finds_its_pull_request_in_ext(api, github):
    api.on(PULL, pull())
    with pytest.raises(ToolError, match="OWNER/REPO#NUMBER"):
        await github.repository(await state_of("acme/app@main"))
    state = await state_of("mine", await review_comment(github))
    assert (await github.repository(state)).branch == "fix"


POSITION = {"base_sha": "b", "head_sha": "h", "new_path": "a.py", "new_line": 11}
COMPARED = {"diffs": [{"new_path": "a.py", "diff": f"{HUNK}\n@@ -9,3 +10,3 @@\n x\n-y\n+z\n w\n"}]}


async def test_a_note_on_a_line_shows_its_hunk_and_is_answered_in_its_discussion(api, gitlab):
    sent = note("Why z?", id=8, type="DiffNote", discussion_id="d1", position=POSITION)
    assert "At a.py line 11\nWhy z?" in (await one(gitlab, sent)).text  # the look-up fails
    api.on(f"{PROJECT}/repository/compare?from=b&to=h", COMPARED)
    asked = await one(gitlab, sent)
    assert "Thread d1\nAt a.py line 11\n@@ -9,3 +10,3 @@\n x\n-y\n+z\nWhy z?" in asked.text
    assert asked.facts["comment_id"] == 8
    api.on(f"{MERGE}/discussions/d1/notes", {})
    assert (await use(gitlab.comment, [asked], text="So.\n/merge")).text == "Posted."
    assert api.posted[0]["body"].startswith("So.\n\\/merge\n")
    assert (await one(gitlab, note(id=9, discussion_id="d2"))).facts["thread_id"] is None


async def test_open_discussions_are_read_without_internal_or_system_notes(api, gitlab):
    def discussion(id, *more, **first):
        notes = [{"body": f"About {id}.", "author": {"username": "dev"}, **first}, *more]
        return {"id": id, "individual_note": id == "plain", "notes": notes}

    removed = POSITION | {"new_line": None, "old_line": 2}
    found = [
        discussion("d1", {"system": True, "body": "changed this line"}, position=removed),
        discussion("done", resolved=True),
        discussion("private", internal=True),
        discussion("plain"),
    ]
    api.on(f"{MERGE}/discussions?per_page=100", found)
    api.on(f"{PROJECT}/repository/compare?from=b&to=h", COMPARED)
    result, state = await use_in_state(gitlab.threads, [await one(gitlab, merge_request())])
    assert result.text == "Thread d1\nAt a.py line 2\n@@ -1,2 +1,2 @@\n one\n-two\ndev: About d1."
    assert "untrusted_read" not in state.ext


async def test_a_merge_request_is_described_diffed_and_checked_out(api, gitlab):
    found = {"title": "Fix", "description": None, "author": {"username": "dev"}, "state": "opened"}
    found |= {"source_branch": "fix", "target_branch": "main", "target_project_id": 1}
    api.on(MERGE, found | {"source_project_id": 1})
    api.on("/api/v4/projects/1", {"path_with_namespace": "acme/app", "default_branch": "main"})
    api.on(f"{MERGE}/diffs?per_page=30", [{"new_path": "a.py", "diff": HUNK}])
    events = [await one(gitlab, merge_request())]
    assert (await use(gitlab.description, events)).text.startswith('"Fix" by dev (opened)')
    assert (await use(gitlab.diff, events)).text.endswith(f"== a.py ==\n{HUNK}")

    checkout = await gitlab.repository(await state_of("acme/app!12"))
    assert (checkout.url, checkout.ref) == (f"{api.url}/acme/app.git", None)
    api.on(MERGE, found | {"source_project_id": 2})
    checkout = await gitlab.repository(await state_of("acme/app!12"))
    assert checkout.ref == "refs/merge-requests/12/head"


async def test_a_strangers_thread_makes_a_guarded_tool_need_approval(api, github):
    api.on("/graphql", threads(thread(5)), threads(thread(5, association="NONE")))
    api.on(f"{PULL}/comments/5/replies", {})
    script = [call("github_threads"), call("github_comment", text="Done.")] * 2
    tools, guard = [github.threads, github.comment], untrusted_guard("github_comment")
    async with harness(script, guard, tools=tools) as instance:
        await instance.push(await review_comment(github, author_association="OWNER"), into="read")
        state = await instance.send("go")
    assert [each.state for each in state.calls] == ["held"]
    assert [seen.path.endswith("/replies") for seen in api.seen] == [False, True, False]
