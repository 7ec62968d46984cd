"""Daemons that only take events in, or only run agents."""

import asyncio
from contextlib import asynccontextmanager

from support import until
from support.agents import event
from support.daemons import SECRET, write_app
from support.proxy import Proxy
from wakeloop import Agent, App, Route
from wakeloop.testing import Scripted
from wakeloop.tools import Toolset
from wakeloop_hooks import deliver
from wakeloop_sources import Webhook

KEYLESS = """
from wakeloop import *
app = App([Agent("agent", model="anthropic:claude-opus-5-5")])
"""


class Outside(Toolset):
    """A pull source and a toolset, which notes what it was used as."""

    name = "outside"

    def __init__(self):
        self.uses = []

    async def listen(self, cursor, send):
        self.uses.append("source")
        await send([event(id="1", key="pulled")])
        await asyncio.Event().wait()

    @asynccontextmanager
    async def connect(self):
        self.uses.append("toolset")
        yield []


def app(outside):
    agent = Agent("agent", model=Scripted(lambda _: "ok"), hooks=[deliver()], tools=[outside])
    return App([agent], routes=[Route(Webhook(SECRET), to=agent), Route(outside, to=agent)])


async def test_one_daemon_takes_events_in_and_another_runs_them(serve):
    of_ingest, of_worker = Outside(), Outside()
    worker = await serve(app(of_worker), role="worker")
    ingest = await serve(app(of_ingest), role="ingest")
    assert (await ingest.webhook("key=pushed", data="x")).json["status"] == "stored"
    for key in ("pushed", "pulled"):
        assert (await worker.rested("agent", key)).result.text == "ok"
    assert (await ingest.client.send("agent", "asked", "hi", wait=30)).result.text == "ok"
    assert (of_ingest.uses, of_worker.uses) == (["source"], ["toolset"])

    refused = await worker.webhook(data="x")
    assert (refused.status, "--role worker" in refused.json["detail"]) == (404, True)
    assert (await worker.http("GET", "/readyz")).status == 200


async def test_an_ingest_daemon_needs_no_model_key(spawn, wakeloop, tmp_path, redis_url):
    write_app(tmp_path, KEYLESS)
    check = ["check", "--port", 0, "--redis", redis_url]
    assert "ANTHROPIC_API_KEY" in (await wakeloop(*check)).stdout
    assert (await wakeloop(*check, "--role", "ingest")).returncode == 0
    daemon = await spawn(env={"WAKELOOP_ROLE": "ingest"})
    await until(lambda: "runs no agent" in daemon.output)
    assert await daemon.stop() == 0


async def test_an_ingest_daemon_stays_ready_while_it_can_spool(serve, redis_url):
    async with Proxy(int(redis_url.rpartition(":")[2])) as proxy:
        daemon = await serve(app(Outside()), role="ingest", redis=proxy.url)
        proxy.cut()
        answer = await daemon.http("GET", "/readyz")
        assert (answer.status, answer.json["status"]) == (200, "spooling")
