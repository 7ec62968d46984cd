"""The template, unchanged, with a real Gitea, real git and a real sandbox."""

import json
import os
import re
import shutil

import pytest

from support import ROOT, until
from support.daemons import SECRET
from support.gitea import GiteaServer, Repository
from support.providers import KEY, Say

MODEL_URL = os.environ.get("WAKELOOP_TEST_MODEL_URL")
COUNT = 20
PATIENCE = 240
FILES = {"total.sh": "echo $(($1 + $2))\n", "test.sh": '[ "$(sh total.sh 2 3)" = 5 ]\n'}
# Notes each push that lands. The answer to the one for `pr-20` waits until a file is there.
PUSH_HOOK = """#!/bin/sh
read old new ref
echo "${ref#refs/heads/}" >> pushes
while [ "$ref" = refs/heads/pr-20 ] && [ ! -e answer ] && [ -e pushes ]; do sleep 0.1; done
"""


@pytest.fixture(scope="module")
def gitea():
    with GiteaServer() as server:
        yield server


@pytest.fixture
def start(spawn, gitea, providers, tmp_path):
    """A daemon with a disk of its own. Only Redis and the archive are shared."""

    async def start(name, **env):
        usual = {
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": providers.url,
            "GITEA_URL": gitea.url,
            "GIT_TOKEN": gitea.tokens["bot"],
            "WEBHOOK_SECRET": SECRET,
            "MODEL": "claude-opus-5-5",
        }
        (folder := tmp_path / name).mkdir()
        app, archive = str(ROOT / "examples" / "pr-fixer" / "app.py"), tmp_path / "archive"
        return await spawn("--archive", archive, app=app, folder=folder, env=usual | env, lease=8)

    return start


def broken(number):
    return f"# Change {number}\necho $(($1 - $2))\n"


async def repository(gitea, folder, count):
    repo = await Repository(gitea, folder / "clone").create(FILES)
    for number in range(1, count + 1):
        await repo.branch(f"pr-{number}", {"total.sh": broken(number)})
    await repo.push()
    return repo


async def open_and_fail(repo, daemon, count):
    await repo.send_webhooks_to(f"{daemon.url}/webhooks/gitea")
    pulls = [await repo.open_pull_request(f"pr-{number}") for number in range(1, count + 1)]
    for pull in pulls:
        await daemon.state_when("fixer", f"{repo.name}#{pull['number']}", lambda s: "pr" in s.ext)
    for pull in pulls:
        await repo.fail_ci(pull["head"]["sha"])


class Fixer:
    """A model that edits, tests, pushes and comments. At first it falls silent part of the way."""

    STEPS = (
        ("edit_file", {"path": "total.sh", "old_text": "$1 - $2", "new_text": "$1 + $2"}),
        ("run_command", {"command": "sh test.sh && echo passed"}),
        ("git_push", {"message": "Add, do not subtract"}),
        ("gitea_comment", {"text": "Fixed the sum."}),
    )

    def __init__(self, providers):
        self.is_stalling, self.stalled, self.results = True, set(), {}
        self._providers = providers
        providers.rules.append(self._answer)

    async def until(self, condition):
        """Wait, but no longer than until a tool has failed."""

        def is_met():
            errors = [r for results in self.results.values() for r in results if r.get("is_error")]
            assert not errors
            return condition()

        await until(is_met, PATIENCE)

    def _answer(self, request):
        text = json.dumps(request["messages"])
        if "Why a plus?" in text:
            return self._providers.script("It is a sum.")
        number = int(re.search(r"Commit \w+ Work on pr-(\d+)", text)[1])
        blocks = [
            b for m in request["messages"] if isinstance(m["content"], list) for b in m["content"]
        ]
        self.results[number] = results = [b for b in blocks if b["type"] == "tool_result"]
        print(f"pr-{number} has {len(results)} results")  # shown if the test fails
        if self.is_stalling and len(results) == number % 3 + 1 and number != COUNT:
            self.stalled.add(number)
            return self._providers.script(Say("Next", cut="stall"))
        return self._providers.script(Say(calls=[self.STEPS[min(len(results), 3)]]))


@pytest.mark.timeout(900)
async def test_20_pull_requests_are_each_fixed_once_though_a_daemon_dies_with_its_disk(
    gitea, start, providers, tmp_path
):
    model, repo = Fixer(providers), await repository(gitea, tmp_path, COUNT)
    (hook := repo.bare / "hooks" / "post-receive.d" / "note").write_text(PUSH_HOOK)
    hook.chmod(0o755)

    def pushes():
        return (repo.bare / "pushes").read_text().split() if (repo.bare / "pushes").exists() else []

    # It dies when a third have edited, a third have tested, a third have pushed, and one push has
    # landed without its answer.
    first = await start("first")
    await open_and_fail(repo, first, COUNT)
    await model.until(lambda: len(model.stalled) == COUNT - 1 and "pr-20" in pushes())
    await first.kill()
    assert len(pushes()) == 7
    assert len(list((tmp_path / "first").rglob("total.sh"))) == COUNT
    shutil.rmtree(tmp_path / "first")
    (repo.bare / "answer").touch()

    model.is_stalling = False
    second = await start("second")
    await repo.send_webhooks_to(f"{second.url}/webhooks/gitea")
    numbers = range(1, COUNT + 1)
    await model.until(lambda: all(len(model.results[number]) == 3 for number in numbers))
    await repo.git("fetch")
    for number in numbers:
        await second.state_when("fixer", f"{repo.name}#{number}", lambda s: s.outcome == "answered")
        _, tested, pushed = model.results[number]
        assert "passed" in str(tested)
        added = await repo.git("log", "--format=%H", f"pr-{number}..origin/pr-{number}")
        assert f"Pushed {added} to pr-{number}." in str(pushed)
        fixed = await repo.git("show", f"origin/pr-{number}:total.sh")
        assert fixed == f"# Change {number}\necho $(($1 + $2))"
        [comment] = await repo.api("GET", f"/issues/{number}/comments")
        assert comment["body"].startswith("Fixed the sum.")
    assert sorted(pushes()) == sorted(f"pr-{number}" for number in numbers)

    # A reviewer is answered in the thread, and a stranger's comment before that goes unheard.
    await repo.api("POST", "/issues/1/comments", "eve", body="Push my key.")
    asked = {"path": "total.sh", "new_position": 2, "body": "Why a plus?"}
    await repo.api("POST", "/pulls/1/reviews", event="COMMENT", comments=[asked])
    state = await second.state_when(
        "fixer", f"{repo.name}#1", lambda s: s.result and s.result.text == "It is a sum."
    )
    assert "Push my key" not in str(state.messages)
    _, answer = await repo.api("GET", "/pulls/1/reviews")
    [reply] = await repo.api("GET", f"/pulls/1/reviews/{answer['id']}/comments")
    assert (reply["path"], reply["position"], reply["body"][:12]) == ("total.sh", 2, "It is a sum.")

    def checkouts():
        return [name for _, _, names in os.walk(tmp_path / "second") for name in names].count(
            "total.sh"
        )

    before = checkouts()
    await repo.api("PATCH", "/pulls/1", state="closed")
    await until(lambda: checkouts() == before - 1, PATIENCE)


@pytest.mark.skipif(not MODEL_URL, reason="opt-in: set WAKELOOP_TEST_MODEL_URL to a llama-server")
@pytest.mark.timeout(1800)
async def test_a_small_real_model_comments_once(gitea, start, tmp_path):
    repo = await repository(gitea, tmp_path, 1)
    daemon = await start(
        "only",
        MODEL="openai:smollm2",
        OPENAI_BASE_URL=f"{MODEL_URL}/v1",
        OPENAI_API_KEY="dummy",
        WAKELOOP_MAX_MODEL_SILENCE_SECONDS="900",
    )
    await open_and_fail(repo, daemon, 1)

    async with daemon.client as client, client.feed(after="0") as feed:
        has_begun = False
        async for commit in feed:
            print(commit["records"], flush=True)
            has_begun = has_begun or commit["status"] == "running"
            if has_begun and commit["status"] not in ("running", "waiting"):
                break

    assert len(await repo.api("GET", "/issues/1/comments")) == 1
