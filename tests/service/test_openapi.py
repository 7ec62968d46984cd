"""A real daemon against its own description."""

import json
import os
import sys
from pathlib import Path

import anyio
import jsonschema
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from support import until
from support.agents import add, call, event, on
from support.daemons import SECRET, TOKEN
from wakeloop import Agent, App, Deferred, Patch, Route, Send, tool
from wakeloop._agent import model_names
from wakeloop._server import steering
from wakeloop.testing import Scripted
from wakeloop_hooks import permissions
from wakeloop_sources import Webhook

SEED = os.environ.get("WAKELOOP_TEST_SEED", "1")
EXAMPLES = os.environ.get("WAKELOOP_TEST_API_EXAMPLES", "5")
KEYS = ["idle", "held", "deferred", "failed", "parent"]
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "ignored_auth",
    "unsupported_method",
]
# Random names would nearly all get 404, so most are drawn from what exists.
CONFIG = """
[dictionaries]
agents.values = ["agent"]
keys.values = ["t:idle", "t:deferred", "t:failed", "t:parent"]
seqs.values = [1, 2, "last"]

[parameters]
"path.source" = "webhook"
"path.agent" = {{dictionary = "agents", probability = 0.95}}
"path.key" = {{dictionary = "keys", probability = 0.8}}
"query.key" = {{dictionary = "keys", probability = 0.8}}
"path.seq" = {{dictionary = "seqs", probability = 0.8}}
"query.wait" = 0.05

[[operations]]
include-operation-id = "answer_call"
[operations.parameters]
"path.agent" = "agent"
"path.key" = "t:held"
"query.key" = "t:held"
"path.id" = "{call}"

[[operations]]
include-operation-id = "delete"
parameters = {{"path.key" = "t:parent", "query.key" = "t:parent"}}

[[operations]]
include-path = "/v1/dead-letters/{{id}}"
parameters = {{"path.id" = "{letter}"}}
"""


@tool
def later():
    return Deferred()


def answer(request):
    calls = {"held": call(a=1, b=2), "deferred": call("later"), "parent": call("child", task="go")}
    return calls.get(request.messages[-1].text, "ok")


@pytest.fixture
async def receiver():
    """The only place that the daemon can call. It turns down what comes to /gone, once."""
    paths = []

    async def receive(request):
        paths.append(request.path)
        return web.Response(status=410 if paths == ["/gone"] else 200)

    app = web.Application()
    app.router.add_post("/{path}", receive)
    async with TestServer(app, host="127.0.0.1") as server:
        server.paths = paths
        yield server


@pytest.fixture
async def daemon(serve, receiver, monkeypatch):
    """A request can name a URL and a model. Each is checked as usual, and then swapped for ours."""
    model, as_url, resolve = Scripted(answer), steering.as_url, model_names.resolve
    monkeypatch.setattr(steering, "as_url", lambda x: as_url(x) and str(receiver.make_url("/ours")))
    monkeypatch.setattr(model_names, "resolve", lambda name: resolve(name) and model)
    gone = Patch(emit=Send(event(), url=str(receiver.make_url("/gone"))))
    hooks = [
        permissions(ask="add"),
        on("message", lambda s: 1 / 0 if s.change.message.text == "failed" else None, name="fail"),
        on("message", lambda s: gone if s.change.message.text == "idle" else None, name="emit"),
    ]
    agent = Agent("agent", tools=[add, later], hooks=hooks, agents=[Agent("child")])
    route = Route(Webhook(secret=TOKEN), to=agent)
    daemon = await serve(App([agent], routes=[route], model=model))
    async with daemon.client as client:
        for key in KEYS:
            await client.send("agent", f"t:{key}", key)
            await daemon.state_when("agent", f"t:{key}", lambda s: s.seq and s.status != "running")
        await client.send_event("agent", "t:held", event(id="known"))
        await daemon.webhook(headers={"Authorization": f"Bearer {SECRET}"})  # a refusal to list
        await until(client.dead_letters)
    return daemon


async def closed_description(daemon):
    """With each object closed, a field that is not described fails too."""
    document = (await daemon.http("GET", "/openapi.json")).json
    for schema in document["components"]["schemas"].values():
        schema["additionalProperties"] = False
    return document


async def test_a_request_can_make_the_daemon_call_only_our_receiver_and_model(daemon, receiver):
    async with daemon.client as client:
        notify = str(receiver.make_url("/theirs"))
        started = await client.start("agent", "new", model="openai:any", notify=notify)
        assert started.model == "openai:any"
        assert (await client.send("agent", "new", "hi", wait=30)).result.text == "ok"
    await until(lambda: len(receiver.paths) == 2)
    assert receiver.paths == ["/gone", "/ours"]


@pytest.mark.parametrize("role", [None, "full", "chat"])
async def test_the_api_does_what_it_describes(daemon, tmp_path, role):
    """With a `role` the token is scoped, and only the routes that are open to it are tried."""
    document, token = await closed_description(daemon), TOKEN
    phases, examples = (
        ("fuzzing", int(EXAMPLES) // 2 + 1) if role else ("coverage,fuzzing", EXAMPLES)
    )
    async with daemon.client as client:
        if role:
            token = await client.mint_token("agent", role=role, prefix="t:")
            document["paths"] = {
                path: methods
                for path, methods in document["paths"].items()
                if any(role in each.get("x-scoped-roles", ()) for each in methods.values())
            }
        (held,), (letter,) = (
            (await client.state("agent", "t:held")).calls,
            await client.dead_letters(),
        )
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(call=held.id, letter=letter["id"]))
    (tmp_path / "openapi.json").write_text(json.dumps(document))

    command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json"]
    command += ["--url", daemon.url, "--header", f"Authorization: Bearer {token}"]
    command += ["--checks", ",".join(CHECKS), "--seed", SEED, "--max-examples", str(examples)]
    command += [f"--phases={phases}", "--exclude-path=/v1/feed"]  # the feed never ends
    command += ["--max-redirects=0", "--generation-database=none", "--no-shrink"]
    command += ["--suppress-health-check=all", "--continue-on-failure"]
    no_proxy = {name: x for name, x in os.environ.items() if not name.lower().endswith("_proxy")}
    done = await anyio.run_process(command, cwd=tmp_path, env=no_proxy, check=False)
    print(done.stdout.decode(), done.stderr.decode())
    assert done.returncode == 0


async def test_the_feed_sends_what_it_describes(daemon):
    document = await closed_description(daemon)
    events = document["paths"]["/v1/feed"]["get"]["responses"]["200"]["x-events"]
    events["commit"] = events.pop("message")
    async with daemon.client as client, client.feed(after="0", tokens=True) as feed:
        await client.send("agent", "new", "hi", wait=30)
        await client.delete("agent", "new")
        seen = set()
        while not {"token", "deleted"} <= seen:
            item = await anext(feed)
            data = {name: value for name, value in item.items() if name not in ("kind", "id")}
            jsonschema.validate(
                data, {**events[item["kind"]], "components": document["components"]}
            )
            seen |= {item["kind"], item.get("status")}
