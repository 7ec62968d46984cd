"""`GET .../files`: the files as a diff, wherever their checkpoints are."""

import shutil

from support import until
from support.agents import call
from support.workspaces import Origin, agent, orders, push, sh, write
from wakeloop import App
from wakeloop.tools import Workspace
from wakeloop.tools._workspace import comparison


async def do(daemon, *steps, key="k"):
    async with daemon.client as client:
        return await client.send("agent", key, orders(*steps), wait=60)


async def ask(daemon, query="", key="k"):
    return await daemon.api("GET", f"/v1/agents/agent/{key}/files?{query}")


async def lines(daemon, query="", key="k"):
    reply = await ask(daemon, query, key)
    assert reply.status == 200, reply.body
    return {file["path"]: file["lines"] for file in reply.json["files"]}


async def results_at(daemon, key="k"):
    log = (await daemon.api("GET", f"/v1/agents/agent/{key}/log")).json["commits"]
    return [each["seq"] for each in log if each["records"][0]["type"] == "tool_result"]


async def test_the_files_are_compared_with_the_branch_also_from_the_archive(serve, tmp_path):
    origin = Origin(tmp_path, {"a.txt": "one\ntwo\n", "link": "text\n"})
    app, archive = App([agent(Workspace(repo=origin))]), str(tmp_path / "archive")
    daemon = await serve(app, archive=archive, data_dir=tmp_path / "one")
    hide = "echo '* -diff' > .gitattributes; rm feature.txt link; ln -s /etc/passwd link"
    await do(daemon, write("a.txt", "one\ndiff --git a/x b/x\n"), sh(hide), write("z\té*", "z"))
    expected = {
        ".gitattributes": ["@line 1", "+* -diff"],
        "a.txt": ["@line 1", " one", "-two", "+diff --git a/x b/x"],
        "feature.txt": ["@line 1", "-new"],
        "link": [
            *("@line 1", "-text", "@new file mode 120000"),
            *("@line 1", "+/etc/passwd", "@No newline at end of file"),
        ],
        "z\té*": ["@line 1", "+z", "@No newline at end of file"],
    }
    assert await lines(daemon) == expected
    assert (await ask(daemon)).json["commit"] == origin.ask("rev-parse", "fix")
    first, second, last = await results_at(daemon)
    assert list(await lines(daemon, f"at={first}")) == ["a.txt"]
    assert list(await lines(daemon, f"at={second}&only=true")) == [
        ".gitattributes",
        "feature.txt",
        "link",
    ]
    assert await lines(daemon, f"at={last + 1}&only=true") == {}
    assert list(await lines(daemon, "path=a.txt")) == ["a.txt"]
    assert await lines(daemon, "path=*") == {}
    assert (await ask(daemon, "path=../x")).status == 400

    other = await serve(app, archive=archive, data_dir=tmp_path / "two", role="ingest")
    assert await lines(other) == expected  # which fetches the branch's commit
    await daemon.api("POST", "/v1/agents/agent/k/fork", json={"to": "copy", "at": first})
    assert await lines(daemon, key="copy") == {"a.txt": expected["a.txt"]}
    await do(daemon, push())
    assert await lines(daemon) == {}
    shutil.rmtree(origin.url)
    assert await lines(other, f"at={last}") == expected  # from its mirror
    assert not list(tmp_path.glob("*/workspaces/*/scratch-*"))

    left_by_a_kill = next(tmp_path.glob("one/workspaces/*")) / "scratch-0/copy"
    left_by_a_kill.mkdir(parents=True)
    await serve(app, archive=archive, data_dir=tmp_path / "one")
    await until(lambda: not left_by_a_kill.exists())


async def test_large_changes_are_cut_and_a_running_command_is_not_waited_for(
    serve, tmp_path, monkeypatch
):
    monkeypatch.setattr(comparison, "MAX_FILES", 9)
    daemon = await serve(App([agent()]))
    large = "for n in 1 2 3 4 5 6 7; do yes $(printf %0999d $n) | head -1000 > text$n; done"
    await do(daemon, sh(f"{large}; seq 300000 > huge; printf '\\0' > binary; touch z"))
    async with daemon.client as client:
        await client.send("agent", "k", orders(sh("touch begun; sleep 100")))
    await until(lambda: list(tmp_path.glob("workspaces/**/files/begun")))
    reply = (await ask(daemon)).json
    assert reply["total"] == 10
    sizes = [(file["added"], file["lines"] and len(file["lines"])) for file in reply["files"]]
    assert sizes == [(None, [])] * 2 + [(1000, 1001)] * 5 + [(1000, None)] * 2
    assert len((await lines(daemon, "path=text7"))["text7"]) == 1001

    shutil.rmtree(tmp_path / "workspaces")
    lost = await ask(daemon)
    assert (lost.status, "no longer has them" in lost.json["detail"]) == (410, True)


async def test_sub_agents_changes_are_their_own_and_are_merged_in_the_parent(serve):
    workspace = Workspace()
    helper = agent(workspace, "helper", description="Helps.")
    daemon = await serve(App([agent(workspace, agents=[helper])]))
    tasks = [call("helper", task=orders(write(name, "x\n"))) for name in "bc"]
    await do(daemon, write("a", "x\n"), tasks)
    assert list(await lines(daemon)) == ["a", "b", "c"]

    child = (await daemon.records("agent", "k", "child"))[0]
    path = f"/v1/agents/{child['agent']}/{child['key'].replace('/', '%2F')}"
    log = (await daemon.api("GET", f"{path}/log")).json["commits"]
    (seq,) = (each["seq"] for each in log if each["records"][0]["type"] == "tool_result")
    own = await daemon.api("GET", f"{path}/files?at={seq}&only=true")
    assert [file["path"] for file in own.json["files"]] == ["b"]
