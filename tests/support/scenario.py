"""A namespace with every kind of record and pending input, and with work left open.

tests/fixtures/format-1.jsonl is an export of it. That file never changes, so `make_app` must stay
able to finish its work.
"""

import asyncio
import os
from unittest.mock import patch

from support import texts, until
from support.agents import add, call
from support.daemons import TOKEN, InProcess
from wakeloop import (
    Agent,
    App,
    Deferred,
    Event,
    Hold,
    Message,
    ModelError,
    Patch,
    Send,
    Usage,
    before,
    complete,
    optional,
    tool,
)
from wakeloop._config import Limits
from wakeloop._core import records as r
from wakeloop._core.instance import Address
from wakeloop._server.daemon import Settings, serving
from wakeloop._store.journal import Journal
from wakeloop._store.mailbox import Mailbox
from wakeloop._store.redis.store import RedisStore
from wakeloop.testing import Scripted

ODD_KEY = "café/#1 }:guard:x:{y}\n"
EVENT = Event("ping", source="ci", id="e1", text="ping", aliases=["pr-7"])
YEAR = 365 * 86_400


@tool
async def pay(amount: int):
    """Pay an amount."""
    return f"paid {amount}"


@tool
async def ask():
    """Ask a person."""
    return Deferred()


class Metered(Scripted):
    """Like a provider, it counts the input before it answers."""

    async def respond(self, request, stream):
        stream.usage = Usage(input_tokens=1)
        return await super().respond(request, stream)


def make_app(moved=False, hanging=None):
    """Once it has `moved`, the hook that failed is mended and the timer stops repeating."""
    overloads = [ModelError("overloaded", retryable=True, retry_after=0.01)]

    async def script(request):
        last = request.messages[-1]
        if last.role == "tool":
            return f"got {last.text}"
        if last.text == "hang":
            hanging.set()
            await asyncio.Event().wait()
        if last.text == "retry" and overloads:
            return overloads.pop()
        return {
            "add": call(a=1, b=2),
            "pay": call("pay", amount=5),
            "ask": call("ask"),
            "delegate": call("child", task="ask"),
            "error": ModelError("refused"),
        }.get(last.text, f"heard {last.text}")

    async def steer(s):
        if s.change.kind == "timer":
            return Patch(ext={"rang": True}) if moved else Patch(timers={"soon": 0.5})
        if s.change.kind != "ext" or "do" not in s.ext:
            return None
        done = {"do": None}
        match s.ext["do"]:
            case "fail" if not moved:
                raise ValueError("a broken hook")
            case "time":
                return Patch(ext=done, timers={"soon": 0.01, "late": 50 * YEAR}, aliases="alarm")
            case "emit":
                return Patch(ext=done, emit=Send(Event("note", text="note"), key="told"))
            case "post":
                return Patch(ext=done, emit=Send(Event("note", text="note"), url=s.ext["url"]))
            case "complete":
                return Patch(ext={**done, "summary": await complete("sum up")})
        return Patch(ext=done)

    def stumble(s):
        if s.key == "varied" and s.seq <= 1:
            raise ValueError("an optional hook")

    def hold(s):
        new = [c for c in s.calls if c.name == "pay" and c.state == "proposed"]
        return Patch(calls={c.id: Hold("It costs money.") for c in new})

    def put_off(s):
        if s.key == "varied" and "waited" not in s.ext:
            return Patch(wait=0.01, ext={"waited": True})

    def keep_open(s):
        return Patch(stop=False) if s.key == "open" else None

    gates = [before("tool", hold), before("model", put_off), before("rest", keep_open)]
    child = Agent("child", model=Scripted(script), tools=[ask])
    agent = Agent(
        "agent",
        model=Metered(script),
        tools=[add, pay, ask],
        agents=[child],
        hooks=[steer, optional(stumble), *gates],
    )
    answers = [call("agent_finish", result=3)]
    task = Agent("task", model=Scripted(answers), task=True, output=int, context="Be brief.")
    typed = Agent("typed", model=Scripted(["many", "3"]), output=int)
    return App([agent, task, typed])


async def play(redis_url, namespace, data_dir, shards=None):
    """Run a daemon, stop it, and leave inputs pending."""
    settings = Settings("127.0.0.1", 0, redis_url, data_dir, namespace, shards)
    hanging = asyncio.Event()
    with patch.dict(os.environ, WAKELOOP_TOKEN=TOKEN, WAKELOOP_MAX_SEND_ATTEMPTS="2"):
        async with serving(make_app(hanging=hanging), settings) as daemon:
            async with (running := InProcess(daemon)).client as client:
                await _work(running, client, hanging)
            await daemon.drain()
    store = await RedisStore.open(redis_url, namespace, Limits())
    try:
        await _leave_pending(store)
    finally:
        await store.close()


async def _work(daemon, client, hanging):
    async def logged(key, kind, count=1):
        async def there():
            return len(await daemon.records("agent", key, kind)) >= count

        await until(there)

    async def say(key, text, then, count=1):
        await client.send("agent", key, text)
        await logged(key, then, count)

    async def do(key, what, then, count=1, **ext):
        await client.set_ext("agent", key, {"do": what, **ext})
        await logged(key, then, count)

    await client.set_ext("agent", "sender", {"do": "post", "url": f"{daemon.url}/nowhere"})
    await say(ODD_KEY, "add", "rest")
    await say("varied", "retry", "rest")
    await say("varied", "hang", "model_call", 3)
    await until(hanging.is_set)
    await client.interrupt("agent", "varied")
    await client.restart("agent", "varied", "again")
    await client.resume("agent", "varied")
    await do("varied", "complete", "completion")
    await do("sender", "emit", "sent")
    await say("erred", "error", "error")
    await say("open", "hello", "kept_open")
    await say("held", "pay", "response")
    await say("deferred", "ask", "deferred")
    for parent in ("parent", "cancelled"):
        await say(parent, "delegate", "sent")
        [child] = (await client.state("agent", parent)).children.values()
        await daemon.state_when("child", child.key, lambda s: s.status == "waiting")
    await client.cancel_tools("agent", "cancelled")
    await logged("cancelled", "sent", 2)
    await do("failed", "fail", "failed")
    await client.resume("agent", "failed")
    await logged("failed", "failed", 2)
    await client.resume("agent", "failed", skip=True)
    await do("failed", "fail", "failed", 3)
    await client.send_event("agent", "paused", EVENT)
    await client.pause("agent", "paused", reason="for the move")
    for agent in ("task", "typed"):
        await client.send(agent, "count", "count")
        await daemon.rested(agent, "count")
    for letter in "abcde":  # a log that outgrows its state gets a snapshot
        await client.set_ext("agent", "long", {"page": letter * 14_000})
    await client.set_ext("agent", "long", {"page": "last"})
    await logged("sender", "dead_letter")
    await do("timed", "time", "timer")


async def _leave_pending(store):
    mailbox, journal = Mailbox(store, Limits()), Journal(store)

    async def load(key):
        return (await journal.load(Address("agent", key))).instance

    paused = await load("paused")
    for text in ("one", "two"):
        await mailbox.message(paused.address, Message("user", content=text), text)
    await mailbox.event(paused.address, Event("ping", source="ci", id="e2", text="ping"))
    await mailbox.ext(paused.address, {"moved": [1, 2.5, None]})
    await mailbox.control(paused, r.Controlled("interrupt"))
    await mailbox.control(paused, r.Controlled("resume"))

    deferred = await load("deferred")
    [asked] = deferred.running
    answer = Message("tool", content="yes", tool_call_id=asked.id, tool_name=asked.name)
    await mailbox.result(deferred, r.ToolAnswered(asked.since, answer))

    unborn = Address("agent", "unborn")
    await mailbox.setup(unborn, r.Controlled("start", setup=r.Setup(system="Be kind.")))
    await mailbox.message(unborn, Message("user", content="hello"), "hello")

    await store.link("agent", ["thread-1"], "paused", YEAR * 1000)
    await store.lead("poller", "token", 60_000)
    await store.save_cursor("poller", "token", "page 2")
    await store.lead("poller", "token", 0)


async def assert_work_goes_on(daemon):
    async def ends_with(key, text):
        return await daemon.state_when(
            "agent", key, lambda s: texts(s)[-1:] == [("assistant", text)]
        )

    async with daemon.client as client:
        [held] = (await client.state("agent", "held")).calls
        await client.approve("agent", "held", held)
        [child] = (await client.state("agent", "parent")).children.values()
        [asked] = await daemon.records("child", child.key, "deferred")
        await client.answer("child", child.key, asked["id"], "fine")
        await client.resume("agent", "failed")
        await client.send("agent", ODD_KEY, "more")

    await ends_with("held", "got paid 5")
    await ends_with("parent", "got got fine")
    await ends_with("deferred", "got yes")
    await ends_with(ODD_KEY, "heard more")
    assert (await ends_with("unborn", "heard hello")).system == "Be kind."
    paused = await ends_with("paused", "heard two")
    assert [text for role, text in texts(paused) if role == "user"] == ["one", "two"]
    paused = await daemon.state_when("agent", "paused", lambda s: "moved" in s.ext)
    assert [event.id for event in paused.inbox] == ["e1", "e2"]
    await daemon.state_when("agent", "failed", lambda s: s.status != "failed" and not s.ext)
    timed = await daemon.state_when("agent", "timed", lambda s: "rang" in s.ext)
    assert list(timed.timers) == ["late"]
