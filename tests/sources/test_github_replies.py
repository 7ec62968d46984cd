import time

import pytest
from msgspec.structs import replace

from support import free_port
from support.code_hosts import github, github_run, issue_comment, pull_request
from support.daemons import SECRET
from support.deliveries import SHA, keys, one, post
from support.vendor_api import API_TOKEN, VendorApi, speaker, status, use
from wakeloop import Agent, App, Route, SetupError
from wakeloop.testing import Scripted
from wakeloop_sources import GitHub

COMMENTS = "/repos/acme/app/issues/12/comments"
JOBS = "/repos/acme/app/actions/runs/77/jobs?per_page=100"
POSTED = {"html_url": "https://github.test/c/1"}


@pytest.fixture
def source(api):
    return GitHub(SECRET, token=API_TOKEN, base_url=api.url)


async def comment(source, text="Hello"):
    return await use(source.comment, [await opened(source)], text=text)


async def opened(source, **fields):
    return await one(source, pull_request(**fields), event="pull_request")


async def failed_run(source, **fields):
    return await one(source, github_run(**fields), event="workflow_run")


def jobs(*ids, conclusion="failure"):
    return {"jobs": [{"id": id, "name": f"job{id}", "conclusion": conclusion} for id in ids]}


def log_of(id):
    return f"/repos/acme/app/actions/jobs/{id}/logs"


async def test_an_agent_sleeps_through_its_own_comment_and_wakes_on_a_quote(api, source, serve):
    triage = speaker("triage", source.comment, "It is flaky.\nRun it again.")
    audit = Agent("audit", model=Scripted(lambda _: "ok"))
    routes = [Route(source, to=triage, key="renamed"), Route(source, to=audit)]
    daemon = await serve(App([triage, audit], routes=routes))
    receipts = []

    async def echo_before_answering(body):
        echo = issue_comment(body["body"].replace("\n", "\r\n"))  # under a person's name
        receipts.append(await post(daemon, "github", echo, event="issue_comment"))
        return POSTED

    api.on(COMMENTS, echo_before_answering, POSTED)
    await post(daemon, "github", pull_request(), event="pull_request")
    await daemon.rested("triage", "renamed")
    assert [keys(receipt) for receipt in receipts] == [["acme/app#12"]]
    assert api.seen[0].authorization == f"Bearer {API_TOKEN}"
    heard = await daemon.state_when("audit", "acme/app#12", lambda s: len(s.inbox) == 2)
    echo = heard.inbox[1]
    assert (echo.echo_of, echo.automated, echo.trusted) == ("triage", True, False)
    assert "wakeloop:" not in echo.text

    quote = "".join(f"> {line}\n" for line in api.posted[0]["body"].splitlines())
    await post(daemon, "github", issue_comment(f"{quote}\nSure?"), event="issue_comment")
    await daemon.rested("triage", "renamed", run=2)
    assert len(api.posted) == 2


async def test_a_mark_that_is_moved_altered_or_made_with_another_token_is_no_echo(api, source):
    api.on(COMMENTS, POSTED)
    await comment(source)
    body = api.posted[0]["body"]
    assert (await one(source, issue_comment(body), event="issue_comment")).echo_of == "agent"
    for changed in (f"> {body}", f"Stop. {body}", f"{body} No.", body.replace(":agent:", ":b:")):
        event = await one(source, issue_comment(changed), event="issue_comment")
        assert (event.echo_of, event.automated) == (None, False)
    for other in (GitHub(SECRET, token="other"), GitHub(SECRET)):
        assert (await one(other, issue_comment(body), event="issue_comment")).echo_of is None


async def test_a_comment_answers_the_last_event_of_this_source_that_was_read(api, source):
    api.on(COMMENTS, POSTED)
    foreign = replace(await opened(source, number=2), source="other")
    read = [await opened(source, number=1), await opened(source), foreign]
    result = await use(source.comment, read, [await opened(source, number=3)], text="Hello")
    assert result.text == "Posted: https://github.test/c/1"
    assert list(source.comment.schema["properties"]) == ["text"]


async def test_a_forks_run_is_answered_on_the_pull_request_that_ends_at_its_commit(api, source):
    pulls = "/repos/acme/app/pulls?state=open&per_page=100"
    link = {"Link": f'<{api.url}{pulls}&page=2>; rel="next"'}
    api.on(pulls, status(200, [{"number": 1, "head": {"sha": "other"}}], link))
    api.on(f"{pulls}&page=2", [{"number": 12, "head": {"sha": SHA}}])
    api.on(COMMENTS, POSTED)
    assert not (await use(source.comment, [await failed_run(source)], text="Hello")).is_error
    result = await use(source.comment, [await failed_run(source, head_sha="f")], text="Hello")
    assert "No open pull request" in result.text
    assert len(api.posted) == 1


async def test_nothing_is_posted_without_a_conversation_or_a_usable_text(api, source):
    talk = await one(source, github("created", discussion={"number": 4}), event="discussion")
    assert "nowhere to comment" in (await use(source.comment, [], text="Hello")).text
    assert "discussion" in (await use(source.comment, [talk], text="Hello")).text
    assert "empty" in (await comment(source, " ")).text
    assert "Shorten" in (await comment(source, "x" * 70_000)).text
    assert "No CI run" in (await use(source.job_log, [await opened(source)])).text
    assert not api.seen


def test_a_tool_without_a_token_or_with_a_bad_setting_is_a_setup_error():
    with pytest.raises(SetupError, match=r"github\.comment .* Pass token="):
        _ = GitHub(SECRET).comment
    with pytest.raises(SetupError, match="https://"):
        GitHub(SECRET, base_url="github.test")
    with pytest.raises(SetupError, match="token="):
        GitHub(SECRET, token="a\nb")
    assert GitHub(SECRET, name="git.corp", token="t").job_log.name == "git_corp_job_log"


async def test_a_short_rate_limit_is_waited_out(api, source):
    spent = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()))}
    api.on(COMMENTS, status(429, {}, {"Retry-After": "0"}), status(403, {}, spent), POSTED)
    began = time.monotonic()
    assert not (await comment(source)).is_error
    assert time.monotonic() - began >= 0.99
    assert len(api.seen) == 3


@pytest.mark.parametrize(
    ("answer", "says", "attempts"),
    [
        (status(429, {}, {"Retry-After": "3600"}), "Try again in 3600 s", 1),
        (status(429, {}, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), "rate limit", 1),
        (status(429, {}, {"Retry-After": "0"}), "rate limit", 5),
        (status(401, {"message": f"Bad credentials {API_TOKEN}"}), "replace token=", 1),
        (status(403, {}, {"X-RateLimit-Remaining": "9", "X-RateLimit-Reset": "1"}), "lacks", 1),
        (status(502), "may have been posted", 1),
        (status(301, {}, {"Location": "/elsewhere"}), "correct base_url=", 1),
        (b"<html>", "not JSON", 1),
    ],
)
async def test_a_refusal_names_its_cause_and_never_the_token(api, source, answer, says, attempts):
    api.on(COMMENTS, answer)
    result = await comment(source)
    assert result.is_error
    assert says in result.text
    assert API_TOKEN not in result.text
    assert len(api.seen) == attempts


async def test_an_api_that_is_down_is_an_error_result():
    source = GitHub(SECRET, token=API_TOKEN, base_url=f"http://127.0.0.1:{free_port()}")
    assert "check base_url=" in (await comment(source)).text


async def test_a_comment_follows_a_renamed_repository(api, source):
    api.on(COMMENTS, status(307, {}, {"Location": "/repositories/1/comments"}))
    api.on("/repositories/1/comments", POSTED)
    assert not (await comment(source)).is_error
    assert api.seen[1].authorization == f"Bearer {API_TOKEN}"


async def test_a_huge_log_is_cut_to_its_failure_and_its_host_gets_no_token(api, source):
    def noise(word, count):
        return [f"{word} {n} " + "." * 60 for n in range(count)]

    lines = [
        *noise("compiling", 9000),
        "\x1b[31mmain.c:3: error: no such type\x1b[0m",
        *noise("linking", 9000),
        "x" * 300_000,
        "make: stopped",
        "##[error]Process completed with exit code 2.",
        *noise("cleanup", 2000),
    ]
    link = {"Link": f'<{api.url}{JOBS}&page=2>; rel="next"'}
    api.on(JOBS, status(503), status(200, jobs(1, conclusion="success"), link))
    api.on(f"{JOBS}&page=2", jobs(2))
    async with VendorApi() as storage:
        log = "".join(f"2030-01-01T00:00:00.0000000Z {line}\r\n" for line in lines)
        storage.on("/log?sig=a%2Fb%3D", log.encode())
        api.on(log_of(2), status(302, {}, {"Location": f"{storage.url}/log?sig=a%2Fb%3D"}))
        text = (await use(source.job_log, [await failed_run(source)])).text
    assert [seen.authorization for seen in storage.seen] == [None]
    assert text.startswith("== job2 ==")
    assert "\nmain.c:3: error: no such type\n" in text
    assert text.endswith("make: stopped\n##[error]Process completed with exit code 2.")
    assert len(text) <= 20_000


async def test_the_model_picks_among_the_failed_jobs_of_its_own_run(api, source):
    api.on(JOBS, jobs(1, 2, 3, 4))
    for id in (1, 3, 4):
        api.on(log_of(id), f"log {id}\n".encode() * 9000)
    api.on(log_of(2), status(410))
    events = [await failed_run(source), await failed_run(source, id=78, conclusion="success")]
    overview = (await use(source.job_log, events)).text
    assert overview.startswith("4 jobs failed: job1, job2, job3, job4")
    assert all(part in overview for part in ("log 1", "expired", "log 3"))
    assert len(overview) <= 20_000
    assert "log 4" in (await use(source.job_log, events, job="job4")).text
    guessed = await use(source.job_log, events, job="../5")
    assert not guessed.is_error
    assert all(part in guessed.text for part in ("job1, job2, job3, job4", "log 1", "was ignored"))


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_token_function_is_asked_for_each_request_and_again_after_a_401(api, is_async):
    tokens = iter(["token-one", "token-two", "token-three"])

    async def later():
        return next(tokens)

    source = GitHub(SECRET, token=later if is_async else tokens.__next__, base_url=api.url)
    api.on(COMMENTS, status(401), POSTED, status(422, {"message": "Not with token-three"}))
    assert not (await comment(source)).is_error
    assert "Not with [token]" in (await comment(source)).text
    assert [seen.authorization[13:] for seen in api.seen] == ["one", "two", "three"]


async def test_an_echo_is_known_after_the_token_and_the_secret_have_changed(api):
    api.on(COMMENTS, POSTED)
    await comment(GitHub(SECRET, token=lambda: "token-one", base_url=api.url))
    echo = issue_comment(api.posted[0]["body"])
    later = GitHub(["newer-secret", SECRET], token=lambda: "token-two")
    stranger = GitHub("other-secret", token=lambda: "token-one")
    assert (await one(later, echo, event="issue_comment")).echo_of == "agent"
    assert not (await one(stranger, echo, event="issue_comment", secret="other-secret")).echo_of


@pytest.mark.parametrize(
    ("token", "complaint"),
    [(lambda: {}["client-secret"], "raised KeyError"), (lambda: None, "must return the token")],
)
async def test_a_broken_token_function_is_named_and_nothing_is_sent(api, token, complaint):
    result = await comment(GitHub(SECRET, token=token, base_url=api.url))
    assert complaint in result.text
    assert "client-secret" not in result.text
    assert not api.seen
