"""The files agree with the transcript: after a kill, on another disk, in a fork, in a sub-agent."""

import shutil

import pytest

from support import ROOT, until
from support.agents import call
from support.daemons import write_app
from support.workspaces import (
    APP,
    Driven,
    Origin,
    agent,
    driven,
    orders,
    push,
    read,
    results,
    sh,
    write,
)
from wakeloop import App
from wakeloop._app.app import compile_app
from wakeloop._store.base import ArchiveDown
from wakeloop.tools import Workspace
from wakeloop.tools._workspace import checkpoints

RESTORED = "[The files were restored. Those that git ignores are gone.]\n"


async def do(daemon, key, *steps, agent="agent"):
    async with daemon.client as client:
        message = orders(*steps)
        await client.send(agent, key, message)

    def has_done_it(state):
        told = [each.text for each in state.messages if each.role == "user"]
        return told[-1:] == [message] and state.status == "idle" and state.last.text == "ok"

    return results(await daemon.state_when(agent, key, has_done_it))


def folders(data_dir):
    return list(data_dir.glob("workspaces/*/*/copy"))


def lose_the_folder(data_dir):
    for folder in folders(data_dir):
        shutil.rmtree(folder)


@pytest.fixture
def archive(tmp_path):
    return str(tmp_path / "archive")


async def test_a_daemon_with_another_disk_has_the_files_that_the_transcript_says(
    spawn, tmp_path, archive
):
    write_app(tmp_path, APP)
    options = {"env": {"PYTHONPATH": str(ROOT / "tests")}, "lease": 4}
    first = await spawn("--archive", archive, "--data-dir", tmp_path / "one", **options)
    async with first.client as client:
        steps = [write("a", "1"), write("b", "2")], sh("echo lost > a; touch up; sleep 100")
        await client.send("agent", "k", orders(*steps, sh("ls; cat a b")))
    await until(lambda: list(tmp_path.glob("one/**/files/up")))
    await first.kill()
    shutil.rmtree(tmp_path / "one")

    second = await spawn("--archive", archive, "--data-dir", tmp_path / "two", **options)
    *_, lost, seen = results(await second.rested("agent", "k"))
    assert (lost[:19], seen) == ("The process stopped", RESTORED + "a\nb\n12")


async def test_a_disk_that_is_behind_catches_up(serve, tmp_path, archive):
    daemon = await serve(App([agent()]), archive=archive)
    await do(daemon, "k", write("a", "1"), write("old", ""))
    (folder,) = folders(tmp_path)
    shutil.copytree(folder, tmp_path / "earlier")
    await do(daemon, "k", sh("echo 2 > a; rm old"))
    shutil.rmtree(folder)
    shutil.move(tmp_path / "earlier", folder)
    assert await do(daemon, "k", sh("ls; cat a")) == ["a\n2\n"]


async def test_without_an_archive_the_model_is_told_once_that_its_files_are_gone(serve, tmp_path):
    daemon = await serve(App([agent()]))
    await do(daemon, "k", write("a", "1"))
    shutil.rmtree(tmp_path / "workspaces")
    first, second = await do(daemon, "k", [read("."), read(".")])
    assert first.startswith("[Earlier changes to the files are LOST")
    assert second == "[The folder is empty.]"


async def test_every_kind_of_file_is_restored_as_it_was(monkeypatch):
    monkeypatch.setattr(checkpoints, "_PART_BYTES", 3000)
    make = r"""
        mkdir folder linked; touch folder/a linked/a file empty
        printf '* text=auto eol=lf ident' > .gitattributes; printf 'a\r\n$Id$\r\n' > windows
        for name in 公共 '-r f' '*' ':(top)' "$(printf 'a\nb\377')"; do echo 1 > "./$name"; done
        head -c 10000 /dev/urandom > binary; echo 1 > program; chmod +x program
        git init -q nested; git init -q nested/deeper; echo 1 > nested/deeper/a"""
    change = "rm -r folder linked file; mkdir file; touch folder file/a; ln -s /etc linked"
    look = sh(
        "find . -name .git -prune -o -type l -printf '%p %l\n' -o -type f -printf '%M ' "
        "-exec cksum {} ';' | LC_ALL=C sort"
    )
    async with driven() as h:
        *made, before = await h.do(sh(make), sh(change), look)
        lose_the_folder(h.data_dir)
        assert await h.do(look) == [RESTORED + before]
    assert made == ["[It succeeded, and printed nothing.]"] * 2
    assert "nested/deeper/a" in before


async def test_setup_rebuilds_the_ignored_files_and_leaves_the_others_as_they_were():
    async with driven(setup="mkdir .venv; echo built > .venv/a; echo first > notes") as h:
        assert (await h.do(read("notes"), write("notes", "mine")))[0] == "first\n"
        lose_the_folder(h.data_dir)
        assert (await h.do(sh("cat .venv/a notes")))[0].endswith("]\nbuilt\nmine")


async def test_a_folder_whose_repository_is_damaged_is_made_anew():
    async with driven() as h:
        await h.do(write("a", "1"))
        (folders(h.data_dir)[0] / "git/index").write_text("torn")
        undone, seen = await h.do(write("a", "2"), read("a"))
    assert ("are undone" in undone, seen) == (True, RESTORED + "1")


async def test_a_result_waits_until_the_archive_has_its_checkpoint(serve, archive, monkeypatch):
    daemon = await serve(App([agent()]), archive=archive)
    await do(daemon, "k", read("."))
    blobs, attempts, is_back = daemon.engine.store.blobs, [], False
    put = blobs.put

    async def put_unless_down(*arguments):
        attempts.append(arguments)
        if not is_back:
            raise ArchiveDown("It is down.")
        await put(*arguments)

    monkeypatch.setattr(blobs, "put", put_unless_down)
    async with daemon.client as client:
        await client.send("agent", "k", orders(write("a", "1")))
        await until(lambda: len(attempts) > 1)
        assert (await client.state("agent", "k")).running[0].name == "write_file"
    is_back = True
    assert results(await daemon.rested("agent", "k", run=2)) == ["Wrote 1 bytes to a."]


@pytest.mark.parametrize("has_archive", [True, False], ids=["with an archive", "without"])
async def test_a_fork_has_the_files_of_its_commit_and_outlives_the_original(
    serve, tmp_path, archive, has_archive
):
    origin = Origin(tmp_path, {"a": "0"})
    daemon = await serve(App([agent(Workspace(repo=origin))]), archive=has_archive and archive)
    async with daemon.client as client:
        await do(daemon, "k", write("a", "1"))
        at = (await client.state("agent", "k")).seq
        await do(daemon, "k", write("a", "2"), push())
        await client.fork("agent", "k", "copy", at=at)
        await client.delete("agent", "k")
        await until(lambda: not folders(tmp_path))
        await client.resume("agent", "copy")
    seen, refused = await do(daemon, "copy", sh("git status -s; cat a"), push())
    assert (seen, "is a fork of 'k'" in refused) == (RESTORED + " M a\n1", True)


async def test_the_folder_leaves_the_disk_when_its_instance_is_archived(serve, tmp_path, archive):
    daemon = await serve(App([agent()]), archive=archive, archive_after=0.2)
    await do(daemon, "k", write("a", "1"))
    await until(lambda: not list(tmp_path.glob("workspaces/*/*")))
    assert await do(daemon, "k", read("a")) == [RESTORED + "1"]


async def test_a_removed_instance_leaves_nothing_and_its_key_starts_afresh(serve, tmp_path):
    daemon = await serve(App([agent()]))
    await do(daemon, "k", write("a", "1"))
    async with daemon.client as client:
        await client.delete("agent", "k")
    await until(lambda: not list(tmp_path.glob("workspaces/*/*")))
    assert await do(daemon, "k", read(".")) == ["[The folder is empty.]"]


async def test_a_daemon_that_missed_a_removal_tidies_up_when_it_starts(serve, tmp_path):
    daemon = await serve(App([agent()]), data_dir=tmp_path / "one")
    await do(daemon, "gone", write("a", "1"))
    await do(daemon, "kept", write("b", "1"))
    shutil.copytree(tmp_path / "one/workspaces", tmp_path / "two/workspaces")
    async with daemon.client as client:
        await client.delete("agent", "gone")
    await serve(App([agent()]), data_dir=tmp_path / "two")
    await until(lambda: len(list(tmp_path.glob("two/workspaces/*/*"))) == 1)
    assert (folders(tmp_path / "two")[0] / "files/b").exists()


async def test_discard_when_takes_the_folder_off_the_disk_and_loses_nothing(serve, tmp_path):
    workspace = Workspace(discard_when=lambda s: s.run_number == 2)
    daemon = await serve(App([agent(workspace)]))
    await do(daemon, "k", write("a", "1"))
    assert await do(daemon, "k", read("a")) == ["1"]
    await until(lambda: not folders(tmp_path))
    assert await do(daemon, "k", sh("cat a")) == [RESTORED + "1"]


async def test_sub_agents_that_share_hand_back_their_changes_and_others_do_not():
    shared = Workspace()
    helper = agent(shared, "helper", agents=[agent(shared, "deeper")])
    async with Driven(agent(shared, agents=[helper, agent(Workspace(), "apart")])) as h:
        *_, seen = await h.do(
            sh("seq 9 > a"),
            [
                call("helper", task=orders(sh("sed -i s/1/one/ a"))),
                call("helper", task=orders(call("deeper", task=orders(sh("sed -i s/9/nine/ a"))))),
                call("apart", task=orders(write("b", ""))),
                sh("sed -i s/5/five/ a"),
            ],
            sh("ls; xargs < a"),
        )
    assert seen == "a\none 2 3 4 five 6 7 8 nine\n"


async def test_sub_agents_that_change_the_same_line_leave_a_conflict_that_is_reported():
    shared = Workspace()
    async with Driven(agent(shared, agents=[agent(shared, "helper")])) as h:
        both = [call("helper", task=orders(write("a", text))) for text in ("one\n", "two\n")]
        *_, seen = await h.do(write("a", "0\n"), both, read("a"))
    assert seen.startswith("[Two agents changed the same lines. Resolve the conflicts in a.")
    assert ("\none\n" in seen, "\ntwo\n" in seen) == (True, True)


async def test_the_files_last_through_a_reload_that_renames_the_agent(serve):
    daemon = await serve(App([agent()]))
    await do(daemon, "k", write("a", "1"))
    app = App([agent(Workspace(setup="mkdir .venv"), "renamed", formerly="agent")])
    await daemon.daemon.deployment.deploy(app, compile_app(app, daemon.engine.limits))
    assert await do(daemon, "k", sh("ls -A"), agent="renamed") == [".venv\na\n"]


async def test_a_workspace_can_be_declared_in_toml(tmp_path):
    (tmp_path / "wakeloop.toml").write_text("""
        model = "claude-opus-5-5"
        [workspaces.code]
        setup = "echo $NAME > a"
        env = { NAME = "set" }
        sandbox = { max_processes = 50 }
        [agents.agent]
        workspace = "code"
    """)
    async with Driven(tmp_path / "wakeloop.toml", model=agent().model) as h:
        assert await h.do(read("a")) == ["set\n"]
