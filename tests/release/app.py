"""A program written against the release, whose instances can be left in every waiting state.

The release runs it with obstacles that keep work open. With CARRY_ON set they are gone, and the
current code must finish that work. tests/fixtures/format-1-store.jsonl depends on this file.
"""

import asyncio

from wakeloop import (
    Agent,
    App,
    Deferred,
    Event,
    Hold,
    ModelError,
    Patch,
    Route,
    Send,
    ToolCall,
    before,
    env,
    tool,
)
from wakeloop.testing import Scripted
from wakeloop_sources import Webhook

CARRY_ON = bool(env("CARRY_ON", None))
CENTURY = 100 * 365 * 86_400


async def hang_in_the_release():
    if not CARRY_ON:
        await asyncio.Event().wait()


@tool
async def pay(amount: int):
    """Pay an amount."""
    return f"paid {amount}"


@tool
async def ask():
    """Ask a person."""
    return Deferred()


@tool
async def deploy():
    """Deploy, which must not happen twice."""
    await hang_in_the_release()
    return "deployed again"


@tool(idempotent=True)
async def look():
    """Look something up."""
    await hang_in_the_release()
    return "found"


async def script(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"got {last.text}"
    if last.text == "hang":
        await hang_in_the_release()
    if last.text in ("overload", "refuse") and not CARRY_ON:
        return ModelError(last.text, retryable=last.text == "overload", retry_after=1)
    calls = {
        "pay": ToolCall("pay", args={"amount": 5}),
        "delegate": ToolCall("child", args={"task": "ask"}),
        "finish": ToolCall("agent_finish", args={"result": 3}),
        **{name: ToolCall(name) for name in ("ask", "deploy", "look")},
    }
    return calls.get(last.text, f"heard {last.text}")


def steer(s):
    if s.change.kind == "timer":
        return Patch(ext={"rang": True}) if CARRY_ON else Patch(timers={"soon": 1})
    if s.change.kind != "ext":
        return None
    match s.key:
        case "failed-hook" if not CARRY_ON:
            raise ValueError("a broken hook")
        case "timed":
            return Patch(timers={"soon": 1, "late": CENTURY})
        case "sending" | "dead-letter":
            return Patch(emit=Send(Event("note", id=s.key), url=s.ext["url"]))


def hold_payments(s):
    proposed = [call for call in s.calls if call.name == "pay" and call.state == "proposed"]
    return Patch(calls={call.id: Hold("It costs money.") for call in proposed})


def gate_model(s):
    if s.key == "stopped" and not CARRY_ON:
        return Patch(stop=True)
    return Patch(wait=1) if s.key == "put-off" and not CARRY_ON else None


def keep_open(s):
    return Patch(stop=False) if s.key == "kept-open" and not CARRY_ON else None


class Pages:
    """A pull source that turns one page at each start of a daemon that has PULL set."""

    name = "pages"

    async def listen(self, cursor, send):
        if env("PULL", None):
            page = str(int(cursor or 0) + 1)
            await send([Event("page", source=self.name, id=page, key="pulled")], page)
        await asyncio.Event().wait()


gates = [before("tool", hold_payments), before("model", gate_model), before("rest", keep_open)]
child = Agent("child", tools=[ask])
agent = Agent("agent", tools=[pay, ask, deploy, look], agents=[child], hooks=[steer, *gates])
task = Agent("task", task=True, output=int)
routes = [Route(Webhook("secret-for-tests"), to=agent), Route(Pages(), to=agent)]
app = App([agent, task], routes=routes, model=Scripted(script))
