"""A vendor's API on loopback, and an agent that calls it."""

import inspect
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from support.agents import call, harness
from wakeloop import Agent
from wakeloop.testing import Scripted
from wakeloop_hooks import deliver

API_TOKEN = "api-token-for-tests"


class Seen(NamedTuple):
    method: str
    path: str
    authorization: str | None
    body: Any


class VendorApi:
    def __init__(self):
        self.seen = []
        self._answers = {}
        self._server = RawTestServer(self._handle, host="127.0.0.1")

    async def __aenter__(self):
        await self._server.start_server()
        self.url = str(self._server.make_url("")).rstrip("/")
        return self

    async def __aexit__(self, *_):
        await self._server.close()

    def on(self, path, *answers):
        """Answer in turn, repeating the last: JSON, bytes, or a function of the posted JSON."""
        self._answers[path] = list(answers)

    @property
    def posted(self):
        return [seen.body for seen in self.seen if seen.method == "POST"]

    async def _handle(self, request):
        body = await request.json() if request.can_read_body else None
        authorization = request.headers.get("Authorization")
        self.seen.append(Seen(request.method, request.raw_path, authorization, body))
        answers = self._answers.get(request.raw_path, [status(404, {"message": "Not Found"})])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        answer = answer(body) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, web.Response):
            return answer
        return web.Response(body=answer) if isinstance(answer, bytes) else web.json_response(answer)


def status(code, body=None, headers=None):
    return lambda _: web.json_response(body, status=code, headers=headers)


def speaker(name, tool, text):
    """An agent that says `text` through the tool whenever it is woken."""

    def script(request):
        return "done" if request.messages[-1].role == "tool" else call(tool.name, text=text)

    return Agent(name, model=Scripted(script), tools=[tool], hooks=[deliver()])


async def use(tool, events, unread=(), **args):
    """The result of one call by an instance that has had these events."""
    return (await use_in_state(tool, events, unread, **args))[0]


async def use_in_state(tool, events, unread=(), **args):
    async with harness([call(tool.name, **args), "done"], tools=[tool]) as instance:
        for event in events:
            await instance.push(event, into="read")
        for event in unread:
            await instance.push(event)
        state = await instance.send("go")
    [result] = [message for message in state.messages if message.role == "tool"]
    return result, state


async def state_of(key, *events):
    """The state of an instance with this key, which keeps the last of the events in `ext`."""
    async with harness(["done"]) as instance:
        for event in events:
            await instance.push(event, into="read")
        return replace(await instance.send("go"), key=key)
