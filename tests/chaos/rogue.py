"""The part of the daemons' app that misbehaves on demand, and the part that shows work going on.

It is copied beside app.py. A message to `rogue` names the tool for its model to call.
"""

import asyncio
import sys
import time
from contextlib import suppress
from pathlib import Path

from wakeloop import Agent, Event, Hold, Hook, Patch, ToolCall, before, env, tool
from wakeloop.testing import Scripted
from wakeloop.tools import MCP

DAEMON = env("CHAOS_DAEMON")
HEALTHY, UNHEALTHY = env("CHAOS_HEALTHY_URL"), env("CHAOS_UNHEALTHY_URL")
HERE = Path(__file__).parent
RUN = HERE.parent


class Abort(BaseException):
    pass


async def hang():
    await asyncio.Event().wait()


async def raise_base_exception():
    raise Abort("on purpose")


async def exit_in_a_subtask():
    async def leave():
        sys.exit("on purpose")

    await asyncio.gather(leave())


async def swallow_cancellation():
    while True:
        with suppress(BaseException):
            await asyncio.sleep(5)


def block_a_thread():
    time.sleep(3600)


async def spend():
    return "spent"


async def misbehave_in_a_hook(s):
    if s.change.kind == "message" and s.change.message.text.startswith("hook "):
        await globals()[s.change.message.text.removeprefix("hook ")]()


def hold_spending(s):
    proposed = [call for call in s.calls if call.name == "spend" and call.state == "proposed"]
    return Patch(calls={call.id: Hold("It costs money.") for call in proposed})


async def call_what_is_named(request):
    last = request.messages[-1]
    if last.text == "model hang":
        await hang()
    kind, _, name = last.text.partition(" ")
    return ToolCall(name) if (last.role, kind) == ("user", "tool") else "Done."


class Numbers:
    """A pull source of 1, 2, 3 and so on. It notes each number that it was told is stored."""

    def __init__(self, name):
        self.name = name
        self._stored = (RUN / f"{name}.stored").open("a", buffering=1)

    async def listen(self, cursor, send):
        number, order = int(cursor or 0), HERE / f"block-{self.name}"
        while not (RUN / "stop-pulling").exists():
            if order.exists():
                order.unlink()
                time.sleep(float(env("CHAOS_BLOCK_SECONDS")))
                await send([], str(number))  # before the daemon can notice that its lease is gone
            number += 1
            await send([Event("number", id=str(number), key=self.name)], str(number))
            self._stored.write(f"{number}\n")
            await asyncio.sleep(0.1)
        await hang()


def agents(provider):
    # The canary's model is not the rogue's, which may hang.
    canary = Agent(
        f"canary-{DAEMON}",  # which only this daemon defines, so no other can do its work
        model=Scripted(lambda _: "Done.", name="canary"),
        notify=HEALTHY,
        retain="3s",
    )
    wild = (raise_base_exception, exit_in_a_subtask, swallow_cancellation, block_a_thread)
    rogue = Agent(
        "rogue",
        model=Scripted(call_what_is_named),
        tools=[tool(idempotent=True)(hang), tool(spend), *map(tool(timeout=1), wild)],
        hooks=[Hook(misbehave_in_a_hook, timeout=2), before("tool", hold_spending)],
    )
    notifiers = [
        Agent(f"notifier-{name}", model=Scripted(lambda _: "Done."), notify=f"{UNHEALTHY}/{name}")
        for name in ("hung", "busy")
    ]
    every = [canary, rogue, *notifiers, Agent("talker", model=provider)]
    if url := env("CHAOS_MCP_URL", None):
        every.append(Agent("rogue-mcp", model=Scripted(call_what_is_named), tools=[MCP(url=url)]))
    return every


# Every daemon may run the first. The second cannot move to another daemon.
SOURCES = [Numbers("numbers"), Numbers(f"numbers-{DAEMON}")]
