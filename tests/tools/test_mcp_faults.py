"""A server written by hand, which does what the SDK's own server would not."""

import asyncio
import base64
import secrets
from types import SimpleNamespace

import anyio
import pytest
from aiohttp import web

from support import free_port, until
from support.files import make_pdf
from support.web import serving
from wakeloop import SetupError, ToolError
from wakeloop.tools import MCP

OBJECT = {"type": "object"}


def said(*texts, **more):
    return {"content": [{"type": "text", "text": text} for text in texts], **more}


def blob(data, kind):
    resource = {"uri": "demo://a/b", "mimeType": kind, "blob": base64.b64encode(data).decode()}
    return {"content": [{"type": "resource", "resource": resource}]}


@pytest.fixture
async def server():
    """`result` is a call's result, or its whole response. Requests wait while `awake` is clear."""
    it = SimpleNamespace(tools=[{"name": "act", "inputSchema": OBJECT}], result=said("done"))
    it.sessions, it.calls, it.lost_status, it.awake = [], [], 404, asyncio.Event()
    it.hosts, it.sleep_on_call = set(), False
    it.awake.set()

    async def answer(request):
        if request.method != "POST":
            return web.Response(status=405)
        message, headers = await request.json(), {}
        it.hosts.add(request.headers["Host"])
        if message["method"] == "tools/call":
            it.calls.append(message["params"]["arguments"])
            if it.sleep_on_call:
                it.awake.clear()
        await it.awake.wait()
        if message["method"] == "initialize":
            it.sessions.append(headers.setdefault("Mcp-Session-Id", secrets.token_hex()))
        elif (session := request.headers.get("Mcp-Session-Id")) not in it.sessions:
            return web.Response(status=it.lost_status if session else 400, text="No such session")
        if "id" not in message:
            return web.Response(status=202)
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "mock", "version": "1"},
            },
            "tools/list": {"tools": it.tools, "nextCursor": "the same for ever"},
            "tools/call": it.result,
        }.get(message["method"], {})
        if isinstance(result, web.Response):
            return result
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(reply, headers=headers)

    async with serving(answer) as it.port:
        it.url = f"http://127.0.0.1:{it.port}/mcp"
        yield it
        it.awake.set()


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (said("Created 9"), "Created 9"),
        (said("Created 9", structuredContent={"id": "x"}), 'Created 9\n{"id":"x"}'),
        (said('{ "id": 9 }', structuredContent={"id": 9}), '{ "id": 9 }'),
        (said("a", "b", structuredContent={"result": ["a", "b"]}), "a\nb"),
        (said("9", structuredContent={"result": "9"}), "9"),
        ({"structuredContent": [1]}, "[1]"),
        (blob("Grün".encode(), "text/plain"), "Grün"),
        (blob("Grün".encode("latin-1"), "text/csv; charset=ISO-8859-1"), "Grün"),
        (blob(b'{"a": 1}', "application/octet-stream"), '{"a": 1}'),
        (blob(b"PK\0", "application/zip"), "[Content of type application/zip is left out: it"),
        ({"content": [{"type": "json", "json": 1}, "plain"]}, '{"type":"json","json":1}\nplain'),
    ],
)
async def test_a_result_reaches_the_model_once_whatever_its_form(server, result, text):
    server.tools[0]["outputSchema"] = {**OBJECT, "properties": {"id": {"type": "integer"}}}
    server.result = result
    async with MCP(url=server.url).connect() as (act,):
        assert (await act()).removesuffix(" cannot be shown.]") == text


async def test_a_pdf_in_a_result_is_read(server):
    server.result = blob(make_pdf("Total: 5"), "application/pdf")
    async with MCP(url=server.url).connect() as (act,):
        (part,) = await act()
    assert ("Total: 5" in part["text"], part["pdf"]["pages"]) == (True, 1)


async def test_one_odd_tool_does_not_take_the_others_with_it(server, caplog):
    usable = {
        "no_schema": None,
        "no_type": {"$schema": "http://json-schema.org/draft-07/schema#"},
        "nulls": {**OBJECT, "properties": None, "required": None},
        "anything": {**OBJECT, "properties": {"a": True}},
        "dangling": {**OBJECT, "properties": {"a": {"$ref": "#/$defs/Missing"}}},
        "draft_3": {**OBJECT, "properties": {"a": {"type": "string", "required": True}}},
        "letters": {**OBJECT, "patternProperties": {r"\p{L}": {}}, "additionalProperties": False},
        "either": {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    }
    broken = {
        "text": {"type": "string"},
        "listed": [1],
        "typo": {**OBJECT, "properties": {"a": {"type": "str"}}},
        "union": {**OBJECT, "anyOf": 1},
    }
    server.tools = [
        {"name": name, "inputSchema": schema, "outputSchema": 1, "annotations": "none"}
        for name, schema in (broken | usable).items()
    ] + [{}, None]
    async with MCP(url=server.url, prefix="").connect() as tools:
        assert [tool.name for tool in tools] == list(usable)
        for tool in tools:
            assert await tool._bind({"a": "1"}, None)() == "done"
    assert all(f"{name!r} is left out" in caplog.text for name in broken)


async def test_a_parameter_whose_name_claude_refuses_is_renamed_and_named_back(server):
    properties = {"$filter": {}, "ids[]": {}, "a.b": {}}
    server.tools[0]["inputSchema"] = {**OBJECT, "properties": properties, "required": ["ids[]"]}
    async with MCP(url=server.url).connect() as (act,):
        assert list(act.schema["properties"]) == ["_filter", "ids__", "a.b"]
        await act._bind({"_filter": 1, "ids__": 2, "a.b": 3}, None)()
    assert server.calls == [{"$filter": 1, "ids[]": 2, "a.b": 3}]


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({"include": ["get_*", "mcp_put"]}, ["mcp_get_a", "mcp_get_b", "mcp_put"]),
        ({"include": ["get_*"], "exclude": "get_b"}, ["mcp_get_a"]),
        ({"exclude": ["get_*", "put"]}, ["mcp_drop"]),
        ({"include": []}, []),
    ],
)
async def test_include_and_exclude_choose_the_tools(server, options, offered):
    server.tools = [{"name": name} for name in ("get_a", "get_b", "put", "drop")]
    async with MCP(url=server.url, **options).connect() as tools:
        assert [tool.name for tool in tools] == offered


async def test_a_misspelled_choice_is_pointed_out(server, caplog):
    with pytest.raises(SetupError, match=r"no tool 'akt' to include\. Did you mean 'act'"):
        async with MCP(url=server.url, include=["akt"]).connect():
            pass
    async with MCP(url=server.url, exclude=["akt"]).connect():
        assert "no tool 'akt' to exclude" in caplog.text


@pytest.mark.parametrize("status", [400, 401, 404, 410])
async def test_a_lost_session_is_replaced_before_the_call_is_sent(server, status):
    async with MCP(url=server.url).connect() as (act,):
        server.sessions, server.lost_status = [], status
        assert await asyncio.gather(act(), act()) == ["done", "done"]
    assert (len(server.calls), len(server.sessions)) == (2, 1)


@pytest.mark.parametrize("status", [200, 408, 500, 502, 504, 524])
async def test_a_gateways_error_is_an_unknown_outcome_and_is_not_repeated(server, status):
    async with MCP(url=server.url).connect() as (act,):
        server.result = web.json_response({"message": "Timed out"}, status=status)
        with pytest.raises(ToolError, match="outcome is unknown"):
            await act()
        server.result = said("done")
        assert await act() == "done"
    assert (len(server.calls), len(server.sessions)) == (2, 1)


async def test_the_servers_own_error_is_passed_on(server):
    error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "Disk full"}}
    server.result = web.json_response(error, status=500)
    async with MCP(url=server.url).connect() as (act,):
        with pytest.raises(ToolError, match="answered with an error: Disk full"):
            await act()


async def test_calls_to_a_hung_server_share_one_wait_and_are_not_sent(server, caplog):
    async with MCP(url=server.url, connect_timeout=2, timeout=0.2).connect() as (act,):
        server.awake.clear()
        errors = await asyncio.gather(*(act() for _ in range(200)), return_exceptions=True)
        assert all("this call did not run" in str(error) for error in errors)
        assert (server.calls, caplog.text.count("Connecting again")) == ([], 1)
        server.awake.set()
        with anyio.fail_after(30):
            while isinstance((await asyncio.gather(act(), return_exceptions=True))[0], ToolError):
                await anyio.sleep(0.01)
    assert len(server.calls) == 1


async def test_a_server_that_is_busy_with_a_call_is_not_taken_for_hung(server):
    server.sleep_on_call = True
    async with MCP(url=server.url, connect_timeout=2, timeout=0.2).connect() as (act,):
        slow = asyncio.create_task(act())
        await until(lambda: server.calls)
        with pytest.raises(ToolError, match="does not answer, so this call did not run"):
            await act()
        server.awake.set()
        assert await slow == "done"
    assert len(server.sessions) == 1


async def test_the_proxy_variables_are_honoured(server, monkeypatch):
    behind = f"127.0.0.1:{free_port()}"  # nothing listens there: the mock is its own proxy
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.port}")
    monkeypatch.setenv("no_proxy", "")
    async with MCP(url=f"http://{behind}/mcp").connect() as (act,):
        assert (await act(), server.hosts) == ("done", {behind})
    monkeypatch.setenv("http_proxy", f"http://{behind}")
    monkeypatch.setenv("no_proxy", "127.0.0.0/8")
    async with MCP(url=server.url).connect() as (act,):
        assert await act() == "done"
