"""Small agents, tools and hooks for tests of the engine."""

import asyncio

from wakeloop import Agent, Event, Tool, ToolCall, tool
from wakeloop.testing import Harness, Scripted


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def call(name="add", **args):
    return ToolCall(name, args=args)


def event(type="ping", **fields):
    return Event(type, **{"text": type, **fields})


def harness(script=None, *hooks, tools=(add,), **options):
    """A harness whose `model` is scripted; by default it always answers "ok"."""
    model = Scripted((lambda _: "ok") if script is None else script)
    made = Harness(Agent("agent", model=model, tools=tools, hooks=hooks, **options))
    made.model = model
    return made


def on(kind, patch, name=None):
    """A hook that returns `patch` at changes of one kind."""

    def hook(s):
        return (patch(s) if callable(patch) else patch) if s.change.kind == kind else None

    hook.__name__ = name or f"on_{kind}"
    return hook


class Slow:
    """A tool or a model's script that stays in flight until the test lets it go."""

    def __init__(self, result="done", **options):
        self.started = self.cancelled = 0
        self._result, self._go = result, asyncio.Event()
        self.tool = Tool(self._as_tool, name="slow", **options)

    def finish(self):
        self._go.set()

    async def _as_tool(self):
        return await self(None)

    async def __call__(self, _request):
        self.started += 1
        try:
            await self._go.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return self._result


async def records(harness, kind):
    return [record for record in await harness.log() if record["type"] == kind]
