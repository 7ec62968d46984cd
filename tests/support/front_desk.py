"""An app for the tests of protocols, whose model does what the last message says."""

import asyncio
import json
from collections import defaultdict

from wakeloop import Agent, App, Deferred, Message, Patch, ToolCall, ToolContext, tool
from wakeloop.models import ModelReply
from wakeloop.testing import Scripted
from wakeloop_hooks import permissions

SECRET_PROMPT = "The code of the safe is 4711."


def _answer(request):
    """To "call NAME {ARGS}; NAME {ARGS}" it makes those calls. It repeats anything else."""
    last = request.messages[-1]
    if last.role != "user" or not last.text.startswith("call "):
        return f"Re: {last.text}"
    asked = (each.partition(" ") for each in last.text.removeprefix("call ").split("; "))
    return ["On it.", *(ToolCall(name, args=json.loads(args or "{}")) for name, _, args in asked)]


class Halting(Scripted):
    """Told "slowly", it writes half an answer. `go_on` gives it the rest, or an error to raise."""

    def __init__(self):
        super().__init__(_answer)
        self.halted, self._rest = 0, asyncio.Queue()
        self.go_on = self._rest.put_nowait

    async def respond(self, request, stream):
        if request.messages[-1].text != "slowly":
            return await super().respond(request, stream)
        stream.write("One, ")
        self.halted += 1
        if isinstance(rest := await self._rest.get(), Exception):
            raise rest
        stream.write(rest)
        thought = {"test": {"thinking": SECRET_PROMPT}}
        return ModelReply(Message("assistant", content=f"One, {rest}", native=thought))


class FrontDesk:
    """`ran` has the arguments of each tool's calls."""

    def __init__(self, *hooks, **options):
        self.model, self.ran = Halting(), defaultdict(list)

        @tool
        async def cancel(order: int) -> str:
            self.ran["cancel"].append(order)
            return "cancelled"

        @tool
        async def refund() -> str:
            self.ran["refund"].append(None)
            return "refunded"

        @tool
        async def note(ctx: ToolContext, ext: dict) -> str:
            ctx.patch(Patch(ext=ext))
            return "noted"

        @tool
        async def later():
            return Deferred()

        agent = Agent(
            "desk",
            description="Helps with orders.",
            system=SECRET_PROMPT,
            context=SECRET_PROMPT,
            tools=[cancel, refund, note, later],
            agents=[Agent("clerk", tools=[cancel])],
            hooks=[permissions(ask=[cancel, refund]), *hooks],
            **{"chat_approves": [cancel], "chat_ext": ["cart", "a/b~"], **options},
        )
        self.app = App([agent, Agent("other")], model=self.model)
