"""A workspace and its branch, with real git."""

import base64
import shutil
import subprocess
from functools import partial

import anyio
import pytest
from aiohttp import web

from support import until
from support.agents import call
from support.web import serving
from support.workspaces import Driven, Origin, agent, driven, orders, push, read, sh, write
from wakeloop.tools import Repository, Workspace

LINES = "".join(f"line {number}\n" for number in range(10))


@pytest.fixture
def origin(tmp_path):
    return Origin(tmp_path, {"a.txt": LINES, ".gitignore": "build/\n", "build/tracked": "1"})


def edit(old, new):
    return call("edit_file", path="a.txt", old_text=old, new_text=new)


async def test_changes_are_pushed_to_the_branch_as_one_commit(origin):
    main = origin.ask("rev-parse", "main")
    async with driven(repo=origin, author="Fixer <fixer@example.com>") as h:
        *_, before, pushed, after, again = await h.do(
            edit("line 1", "one"),
            sh("echo x > build/junk; echo 2 > build/tracked; rm feature.txt; touch new"),
            sh("git status --short; git diff --name-only origin/main HEAD"),
            push(),
            sh("git status --short --branch; git log -1 --format=%s"),
            push(),
        )
    assert before == " M a.txt\n M build/tracked\n D feature.txt\n?? new\nfeature.txt\n"
    assert pushed == (
        f"Pushed {origin.ask('rev-parse', 'fix')} to fix. "
        "It changes a.txt, build/tracked, feature.txt, new."
    )
    assert (after, "nothing to push" in again) == ("## fix\nFix it\n", True)
    assert origin.subjects() == ["Fix it", "Ann's change"]
    assert origin.ask("log", "-1", "--format=%an %ae", "fix") == "Fixer fixer@example.com"
    assert origin.ask("rev-parse", "main") == main


async def test_git_works_again_after_a_command_has_deleted_its_folder(origin):
    async with driven(repo=origin) as h:
        _, status = await h.do(sh("rm -rf .git; touch new"), sh("git status --short"))
    assert status == "?? new\n"


async def test_instances_share_one_mirror(origin):
    for key in "abcd":
        origin.git("checkout", "-qb", key)
        origin.commit({"name": key})
    async with driven(repo=lambda s: Repository(origin.url, s.key, base="main")) as h:
        for key in "abcd":
            h.select("agent", key)
            await h.send(orders(read("name")), wait=False)
        await h.settle()
        assert [h.select("agent", key).messages[2].text for key in "abcd"] == list("abcd")
        assert len(list(h.data_dir.glob("**/cache/*"))) == 1


async def test_a_command_that_commits_is_pointed_to_the_tool(origin):
    async with driven(repo=origin) as h:
        assert "git_push commits" in (await h.do(sh("touch b; git add b")))[0]


@pytest.mark.parametrize("flags", [(), ("--amend",)], ids=["added to", "rewritten"])
async def test_a_branch_that_moved_is_reported_and_never_overwritten(origin, flags):
    async with driven(repo=origin) as h:
        await h.do(edit("line 1", "mine"))
        origin.commit({"a.txt": LINES.replace("line 8", "hers")}, *flags)
        hers = origin.ask("rev-parse", "fix")
        (refused,) = await h.do(push())
        assert refused.startswith(f"Nothing was pushed. The branch has moved to {hers[:12]}")
        assert origin.ask("rev-parse", "fix") == hers
        await h.do(push())
    assert origin.ask("rev-parse", "fix^") == hers
    both = LINES.replace("line 1", "mine").replace("line 8", "hers")
    assert origin.ask("show", "fix:a.txt") == both.strip()


async def test_each_run_begins_with_the_newest_commits_and_conflicts_are_not_pushed(origin):
    async with driven(repo=origin) as h:
        await h.do(edit("line 1", "mine"))
        origin.commit({"a.txt": LINES.replace("line 1", "hers")})
        text, refused, _, pushed = await h.do(read("a.txt"), push(), write("a.txt", "ours"), push())
    assert "Resolve the conflicts in a.txt" in text
    assert "<<<<<<< yours\nmine\n=======\nhers\n" in text
    assert refused.startswith("Nothing was pushed. Resolve the conflicts in a.txt")
    assert pushed.startswith("Pushed")


async def test_a_push_whose_result_was_lost_is_not_made_twice(origin, tmp_path):
    hook, landed = tmp_path / "origin.git/hooks/post-receive", anyio.Path(tmp_path / "landed")
    hook.write_text(f"#!/bin/sh\ntouch {landed}; while [ -e {landed} ]; do sleep 0.05; done")
    hook.chmod(0o755)
    async with driven(repo=origin) as h:
        await h.do(write("b", "1"))
        await h.send(orders(push()), wait=False)
        await until(landed.exists)
        await h.cancel_tools()
        await landed.unlink()
        assert (await h.do(push()))[0].startswith(f"Pushed {origin.ask('rev-parse', 'fix')}")
    assert origin.subjects() == ["Fix it", "Ann's change"]


async def test_a_new_branch_starts_from_its_base_and_a_deleted_one_is_not_made_again(origin):
    async with driven(repo=lambda s: Repository(origin.url, f"agent/{s.key}", base="main")) as h:
        await h.do(write("b", "1"), push())
        assert origin.subjects("agent/test") == ["Fix it"]
        origin.ask("branch", "-D", "agent/test")
        assert "has been deleted" in (await h.do(write("b", "2"), push()))[1]
    assert "agent" not in origin.ask("branch")


async def test_a_ref_is_read_only(origin):
    origin.ask("update-ref", "refs/pull/7/head", "fix")
    async with driven(repo=lambda _: Repository(origin.url, "main", ref="refs/pull/7/head")) as h:
        text, _, refused = await h.do(read("feature.txt"), write("b", "1"), push())
    assert (text, "read-only" in refused) == ("new\n", True)


async def test_a_refused_push_gives_the_servers_reason_and_keeps_the_files(origin, tmp_path):
    hook = tmp_path / "origin.git/hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho This branch is protected; exit 1")
    hook.chmod(0o755)
    async with driven(repo=origin) as h:
        _, refused, text = await h.do(write("b", "1"), push(), read("b"))
    assert ("This branch is protected" in refused, text) == (True, "1")


async def test_a_repository_that_is_out_of_reach_for_a_while_loses_nothing(origin, tmp_path):
    async with driven(repo=origin) as h:
        await h.do(write("b", "1"))
        shutil.move(origin.url, tmp_path / "away")
        assert (await h.do(read("b")))[0].startswith("[The branch may have newer commits")
        shutil.rmtree(next(h.data_dir.glob("**/copy")))
        assert "git ls-remote failed" in (await h.do(read("b")))[0]
        shutil.move(tmp_path / "away", origin.url)
        assert (await h.do(read("b")))[0].endswith("are gone.]\n1")


async def test_a_mirror_that_was_deleted_is_fetched_again(origin):
    async with driven(repo=origin) as h:
        await h.do(write("b", "1"))
        shutil.rmtree(next(h.data_dir.glob("**/cache")))
        assert (await h.do(sh("echo 2 >> b; cat b"), push()))[1].startswith("Pushed")
    assert origin.ask("show", "fix:b") == "12"


async def test_files_whose_commit_the_repository_has_dropped_are_reported_lost(origin):
    async with driven(repo=origin) as h:
        await h.do(write("b", "1"))
        origin.commit({"feature.txt": "newer"}, "--amend")
        origin.ask("gc", "-q", "--prune=now")
        for folder in [*h.data_dir.glob("**/copy"), *h.data_dir.glob("**/cache")]:
            shutil.rmtree(folder)
        (text,) = await h.do(read("feature.txt"))
    assert ("LOST: the repository no longer has" in text, text[-5:]) == (True, "newer")


@pytest.mark.parametrize(
    ("repo", "said"),
    [
        (lambda _: "url", "must return a Repository"),
        (lambda s: s.ext["pull"], "KeyError: 'pull'"),
    ],
)
async def test_a_faulty_repo_function_is_an_error_result(repo, said):
    async with driven(repo=repo) as h:
        assert said in (await h.do(read(".")))[0]


async def test_a_sub_agent_works_on_the_branch_but_cannot_push(origin):
    workspace = Workspace(repo=origin)
    async with Driven(agent(workspace, agents=[agent(workspace, "helper")])) as h:
        await h.do(call("helper", task=orders(sh("cp feature.txt b"), push("The helper's"))))
        assert origin.subjects() == ["Ann's change"]
        await h.do(push())
    assert origin.ask("show", "fix:b") == "new"


async def test_nothing_that_the_model_writes_is_run_outside_the_sandbox(origin, tmp_path):
    ran = tmp_path / "ran"
    plant = f"""
        rm -rf .git; mkdir nested
        for place in . nested; do (
          cd $place; git init -q; echo 1 > file; git add file
          git -c user.name=a -c user.email=a@example.com commit -qm one; echo 2 > file
          for hook in pre-push post-checkout post-index-change reference-transaction; do
            printf '#!/bin/sh\\ntouch {ran}' > .git/hooks/$hook; chmod +x .git/hooks/$hook
          done
          git config core.fsmonitor 'touch {ran}'; git config filter.x.clean 'touch {ran}; cat'
          echo '* filter=x' > .gitattributes
        ) done"""
    async with driven(repo=origin) as h:
        *_, refused = await h.do(sh(plant), sh("echo 3 > nested/file"), write(".git/config", ""))
        origin.commit({"c": "1"})
        assert (await h.do(call("search_files", pattern="3"), push()))[1].startswith("Pushed")
        assert not ran.exists()
        origin.git("-C", next(h.data_dir.glob("**/files/nested")), "status")
        assert ran.exists(), "plain git would have run it"
    assert "git's own" in refused
    assert origin.ask("show", "fix:nested/file") == "3"


async def test_the_token_reaches_the_server_but_no_disk_or_sandbox(origin, tmp_path):
    token, seen = "token-of-the-code-host", set()
    encoded = base64.b64encode(f"x-access-token:{token}".encode()).decode()

    async def git_over_http(request):
        seen.add(request.headers.get("Authorization"))
        cgi = {
            "GIT_PROJECT_ROOT": str(tmp_path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
        }
        backend = [shutil.which("git"), "http-backend"]
        # It may exit before it reads, which anyio.run_process would take for an error.
        run = partial(subprocess.run, backend, input=await request.read(), env=cgi)
        done = await anyio.to_thread.run_sync(partial(run, capture_output=True, check=True))
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return web.Response(body=body, headers=headers)

    async with (
        serving(git_over_http) as port,
        driven(
            repo=lambda _: Repository(f"http://127.0.0.1:{port}/origin.git", "fix", token=token)
        ) as h,
    ):
        told = await h.do(sh("env; git config -l; cat /proc/*/cmdline | tee b"), push())
        kept = b"".join(path.read_bytes() for path in h.data_dir.rglob("*") if path.is_file())
    assert (seen, told[1][:6]) == ({f"Basic {encoded}"}, "Pushed")
    for secret in (token, encoded):
        assert secret not in "".join(told)
        assert secret.encode() not in kept
