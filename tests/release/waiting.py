"""Leave an instance of app.py in every waiting state, and later carry each one on."""

from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import quote

from aiohttp import web

from support import texts, until
from support.daemons import Process
from support.web import serving
from wakeloop import Event

APP = str(Path(__file__).with_name("app.py"))
ODD_KEY = "café/#1 }:guard:x:{y}\n"
PING = Event("ping", source="ci", id="e1", text="ping", aliases=["pr-7"])

# By key: the message that gets an instance there, and the record which shows that it has arrived.
_BY_MESSAGE = {
    ODD_KEY: ("hello", "rest"),
    "stopped": ("hello", "rest"),
    "held": ("pay", "patch"),
    "deferred": ("ask", "deferred"),
    "answered": ("ask", "deferred"),
    "queued": ("ask", "deferred"),
    "parent": ("delegate", "sent"),
    "retrying": ("overload", "retry"),
    "put-off": ("hello", "wait"),
    "kept-open": ("hello", "kept_open"),
    "failed-model": ("refuse", "failed"),
    "in-model-call": ("hang", "model_call"),
    "in-unsafe-tool": ("deploy", "tool_call"),
    "in-safe-tool": ("look", "tool_call"),
}


class Receiver:
    """Where instances send to. It refuses everything until `accepted` is a list."""

    accepted = None

    @asynccontextmanager
    async def serving(self):
        async with serving(self._handle) as port:
            self.url = f"http://127.0.0.1:{port}"
            yield self

    async def _handle(self, request):
        if self.accepted is None:
            return web.Response(status=503)
        self.accepted.append(request.path)
        return web.Response(status=204)


async def fill(release, folder, redis_url, receiver_url):
    """Have the release's daemons fill a store. Returns each state as the release last gave it."""

    @asynccontextmanager
    async def killed_afterwards(*options, **variables):
        env = release.env | variables
        options = ("--redis", redis_url, "--lease", 2, *options)
        daemon = Process(folder, *options, app=APP, env=env)
        try:
            async with (await daemon.ready()).client as client:
                yield daemon, client
        finally:
            await daemon.kill()

    async with killed_afterwards(WAKELOOP_MAX_SEND_ATTEMPTS="1") as (daemon, client):
        await client.set_ext("agent", "dead-letter", {"url": f"{receiver_url}/dead-letter"})
        await until(client.dead_letters)
    async with killed_afterwards(WAKELOOP_MAX_MODEL_RETRIES="1000", PULL="1") as (daemon, client):
        await _open_work(daemon, client, receiver_url)
    async with killed_afterwards("--role", "ingest") as (daemon, client):
        await _leave_inputs_pending(daemon, client)
        return await states(daemon)


async def _open_work(daemon, client, receiver_url):
    async def logged(key, kind):
        await until(lambda: daemon.records("agent", key, kind))

    await client.send("task", "finished", "finish", wait=30)
    for letter in "abcde":  # a log that outgrows its state gets a snapshot
        await client.set_ext("agent", "long", {"page": letter * 14_000})
    await client.set_ext("agent", "long", {"page": "last"})
    await client.send_event("agent", "paused", PING)
    await logged("paused", "event")
    await client.pause("agent", "paused", reason="for the upgrade")
    await client.set_ext("agent", "failed-hook", {"try": 1})
    await logged("failed-hook", "failed")
    await daemon.state_when("agent", "pulled", lambda s: s.inbox)

    for key, (text, record) in _BY_MESSAGE.items():
        await client.send("agent", key, text)
        await logged(key, record)
    await client.send("agent", "queued", "next")
    await daemon.state_when("agent", "queued", lambda s: s.queued)
    [child] = (await client.state("agent", "parent")).children.values()
    await daemon.state_when("child", child.key, lambda s: s.status == "waiting")
    await client.set_ext("agent", "timed", {"set": True})
    await logged("timed", "patch")
    await client.set_ext("agent", "sending", {"url": f"{receiver_url}/sending"})
    await logged("sending", "send_failed")


async def _leave_inputs_pending(daemon, client):
    for text in ("one", "two"):
        await client.send("agent", "paused", text)
    await client.send_event("agent", "paused", Event("ping", source="ci", id="e2"))
    await client.send("agent", "unborn", "hello")
    [call] = (await client.state("agent", "answered")).running
    path = f"/v1/agents/agent/answered/calls/{call.id}"
    assert (await daemon.api("POST", path, json={"result": "yes"})).status == 202


async def states(daemon):
    """Each instance's state as JSON, by its path in the API."""
    found = {}
    async with daemon.client as client:
        for agent in ("agent", "child", "task"):
            async for head in client.instances(agent):
                path = f"/v1/agents/{agent}/{quote(head['key'], safe='')}"
                found[path] = (await daemon.api("GET", path)).json
    return found


async def assert_each_goes_on(daemon, receiver):
    async def state_when(key, condition):
        return await daemon.state_when("agent", key, condition)

    async with daemon.client as client:
        await _give_what_each_waits_for(daemon, client)

    answers = {
        ODD_KEY: "heard more",
        "stopped": "heard more",
        "kept-open": "heard more",
        "held": "got paid 5",
        "deferred": "got fine",
        "answered": "got yes",
        "queued": "heard next",
        "parent": "got got fine",
        "retrying": "heard overload",
        "put-off": "heard hello",
        "failed-model": "heard refuse",
        "in-model-call": "heard hang",
        "in-unsafe-tool": "outcome is unknown",
        "in-safe-tool": "got found",
        "paused": "heard two",
        "unborn": "heard hello",
    }
    for key, answer in answers.items():
        await state_when(key, lambda s, a=answer: s.outcome == "answered" and a in s.last.text)
    await daemon.rested("task", "finished", run=2)

    paused = await state_when("paused", lambda s: s.inbox[-1].id == "e3")
    assert [text for role, text in texts(paused) if role == "user"] == ["one", "two"]
    assert [event.id for event in paused.inbox] == ["e1", "e2", "e3"]
    await state_when("failed-hook", lambda s: s.status == "idle" and s.ext == {"try": 1})
    await state_when("long", lambda s: s.ext == {"page": "last", "more": True})
    await state_when("pulled", lambda s: [event.id for event in s.inbox] == ["1", "2"])
    assert list((await state_when("timed", lambda s: "rang" in s.ext)).timers) == ["late"]
    await until(lambda: sorted(receiver.accepted) == ["/dead-letter", "/sending"])


async def _give_what_each_waits_for(daemon, client):
    [held] = (await client.state("agent", "held")).calls
    await client.approve("agent", "held", held)
    [child] = (await client.state("agent", "parent")).children.values()
    for agent, key in [("agent", "deferred"), ("agent", "queued"), ("child", child.key)]:
        [call] = (await client.state(agent, key)).running
        await client.answer(agent, key, call, "fine")
    for key in ("paused", "failed-hook", "failed-model"):
        await client.resume("agent", key)
    for key in (ODD_KEY, "stopped", "kept-open"):
        await client.send("agent", key, "more")
    await client.send("task", "finished", "finish")
    await client.set_ext("agent", "long", {"more": True})
    [letter] = await client.dead_letters()
    await client.resend_dead_letter(letter["id"])

    assert not await client.send_event("agent", "paused", PING), "its id was forgotten"
    await daemon.webhook("key=pr-7&type=ping", {"Idempotency-Key": "e3"}, json={})  # by its alias
