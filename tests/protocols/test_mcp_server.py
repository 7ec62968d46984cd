"""`/mcp`, with the SDK's own client, in both generations of the protocol."""

import json
import sys
from contextlib import asynccontextmanager

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from support import until
from support.daemons import TOKEN
from support.front_desk import SECRET_PROMPT, FrontDesk
from wakeloop import ModelError

VERSIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
LOOKING = ["list_instances", "read_instance"]


class Session:
    def __init__(self, client):
        self.client = client

    async def tools(self):
        return [tool.name for tool in (await self.client.list_tools()).tools]

    async def call(self, name, **arguments):
        result = await self.client.call_tool(name, arguments)
        assert not result.is_error, result
        return json.loads(result.content[0].text)

    async def refusal(self, name, **arguments):
        result = await self.client.call_tool(name, arguments)
        assert result.is_error, result
        return result.content[0].text


@pytest.fixture(params=VERSIONS)
def connect(request):
    @asynccontextmanager
    async def connect(daemon, role=None):
        async with daemon.client as client:
            token = await client.mint_token("desk", role=role, prefix="acme:") if role else TOKEN
        headers = {"Authorization": f"Bearer {token}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
            transport = streamable_http_client(f"{daemon.url}/mcp", http_client=http)
            async with mcp.Client(transport, mode=request.param) as client:
                assert client.protocol_version == VERSIONS[request.param]
                yield Session(client)

    return connect


async def test_a_job_is_handed_over_and_looked_in_on_later(serve, connect):
    desk = FrontDesk(index=["cart"])
    daemon = await serve(desk.app)
    async with connect(daemon) as session:
        assert await session.tools() == ["ask_desk", "ask_other", *LOOKING, "explain_instance"]
        begun = await session.call("ask_desk", message="slowly", wait_seconds="0.05", key=None)
        assert (begun["status"], "read_instance" in begun["next"]) == ("running", True)

    job = {"agent": begun["agent"], "key": begun["key"]}
    async with connect(await serve(desk.app, role="ingest")) as session:
        desk.model.go_on("two.")
        done = await session.call("read_instance", **job, wait_seconds=30, messages=1, skip=1)
        assert (done["status"], done["answer"]) == ("idle", "One, two.")
        assert done["messages"] == [{"role": "user", "text": "slowly"}]
        causes = (await session.call("explain_instance", **job))["causes"]
        assert "slowly" in causes[-1]["text"]

        again = await session.call("ask_desk", message="slowly", key=job["key"], wait_seconds=0)
        assert "answer" not in again  # the last run's is not this one's
        desk.model.go_on(ModelError("No credit."))
        failed = await session.call("read_instance", **job, wait_seconds=30)
        assert (failed["status"], failed["reason"]) == ("failed", "No credit.")

        quick = await session.call("ask_desk", message='call note {"ext": {"cart": "c3"}}')
        assert quick["answer"] == "Re: noted"
        page = await session.call("list_instances", agent="desk", limit=1)
        rest = await session.call("list_instances", agent="desk", cursor=page["next"])
        found = await session.call("list_instances", agent="desk", where={"cart": "c3"})
        keys = [[head["key"] for head in each["instances"]] for each in (page, rest, found)]
        assert keys == [[quick["key"]], [job["key"]], [quick["key"]]]


async def test_a_mistake_is_told_to_the_model(serve, connect):
    async with connect(await serve(FrontDesk().app)) as session:
        assert "empty" in await session.refusal("ask_desk", message=" ")
        assert "It takes: message" in await session.refusal("ask_desk", task="go")
        assert "<= 50" in await session.refusal("ask_desk", message="go", wait_seconds=600)
        assert "'desk'" in await session.refusal("list_instances", agent="dsk")
        assert "index" in await session.refusal("list_instances", agent="desk", where={"a": "b"})
        assert "no instance" in await session.refusal("read_instance", agent="desk", key="no")
        assert (await session.call("list_instances", agent="desk"))["instances"] == []


async def test_a_token_has_only_its_own_tools_and_instances(serve, connect):
    daemon = await serve(FrontDesk(mcp_approves=["*"]).app)
    async with daemon.client as client:
        await client.send("desk", "globex:1", "call refund", wait=0.01)
    theirs = {"agent": "desk", "key": "globex:1"}

    async with connect(daemon, "chat") as session:
        assert await session.tools() == ["ask_desk", *LOOKING]
        key = (await session.call("ask_desk", message="hi"))["key"]
        seen = await session.call("read_instance", agent="desk", key=key)
        assert [message["text"] for message in seen["messages"]] == ["hi", "Re: hi"]
        assert SECRET_PROMPT not in json.dumps(seen)
        with pytest.raises(mcp.MCPError, match="no tool 'explain_instance' for this token"):
            await session.call("explain_instance", agent="desk", key=key)
    async with connect(daemon, "read") as session:
        assert await session.tools() == [*LOOKING, "explain_instance"]
    async with connect(daemon, "full") as session:
        listed = await session.call("list_instances", agent="desk")
        assert [head["key"] for head in listed["instances"]] == [key]
        for name, arguments in {
            "ask_desk": {"message": "hi", "key": "globex:1"},
            "list_instances": {"agent": "other"},
            "read_instance": theirs,
            "explain_instance": theirs,
            "answer_call": {**theirs, "id": "c", "since": 2, "approve": True},
        }.items():
            assert "only for" in await session.refusal(name, **arguments)


async def test_approval_takes_a_reviewer_and_a_tool_that_the_agent_lists(serve, connect):
    desk = FrontDesk(mcp_approves=["can*"])
    daemon = await serve(desk.app)
    message = "call refund; clerk " + json.dumps({"task": 'call cancel {"order": 7}'})
    async with connect(daemon, "chat") as session:
        waiting = await session.call("ask_desk", message=message)
    refund, cancel = (
        {name: held[name] for name in ("agent", "key", "id", "since")} for held in waiting["held"]
    )
    async with connect(daemon, "review") as session:
        assert "mcp_approves" in await session.refusal("answer_call", **refund, approve=True)
        stale = {**cancel, "since": 0}
        assert "changed" in await session.refusal("answer_call", **stale, approve=True)
        assert desk.ran == {}
        await session.call("answer_call", **cancel, approve=True)
        assert await until(lambda: desk.ran) == {"cancel": [7]}
        assert "answered" in await session.refusal("answer_call", **cancel, approve=True)
    (control,) = await daemon.records("clerk", cancel["key"], "control")
    assert control["by"].endswith("(as mcp)")


async def test_what_is_not_a_call_gets_the_status_that_clients_expect(serve, monkeypatch):
    daemon = await serve(FrontDesk().app)
    accept = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert (await daemon.http("POST", "/mcp", accept, json=notice)).status == 401
    assert (await daemon.api("POST", "/mcp", accept, json=notice)).status == 202
    assert (await daemon.api("POST", "/mcp", accept, data="{")).json["error"]["code"] == -32700
    for method in ("GET", "DELETE"):
        refused = await daemon.api(method, "/mcp", accept)
        assert (refused.status, refused.headers["Allow"]) == (405, "POST")

    monkeypatch.setitem(sys.modules, "mcp.server.lowlevel", None)
    assert "pip install mcp" in (await daemon.api("POST", "/mcp", accept)).json["detail"]
