"""OpenAI's API on loopback: it calls the tools that a job names, and misbehaves when told to."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from itertools import takewhile

from aiohttp import web

from chaos.releases import first_name
from support.providers import Refusal, check_openai, delta
from support.web import serving

SILENCE_SECONDS = 2  # after which a daemon gives a call up


class ModelServer:
    def __init__(self):
        self.troubles = []  # each spoils one answer: "429", "529", "cut" or "silence"
        self.refused = []
        self.requests = 0

    @asynccontextmanager
    async def serving(self):
        async with serving(self._answer) as port:
            self.url = f"http://127.0.0.1:{port}/v1"
            yield self

    async def _answer(self, request):
        body = await request.json()
        self.requests += 1
        try:
            check_openai(body)
        except Refusal as refusal:
            self.refused.append(f"{refusal}: {json.dumps(body['messages'])}")
            return _error(400, "invalid_request_error")

        if body["messages"][-1]["content"] == "endless":
            return await _keep_alive_for_ever(request)
        trouble = self.troubles.pop() if self.troubles else None
        if trouble == "429":
            return _error(429, "rate_limit_error", {"Retry-After": "1"})
        if trouble == "529":
            return _error(529, "overloaded_error")

        content, ending = _reply_to(body, self.requests)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(_as_event(content))
            if trouble == "silence":
                await asyncio.Event().wait()  # cancelled when the daemon hangs up
            elif trouble == "cut" and request.transport:
                request.transport.abort()
            else:
                await response.write(_as_event(ending) + b"data: [DONE]\n\n")
        return response


async def _keep_alive_for_ever(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        while True:
            await response.write(b": still thinking\n\n")
            await asyncio.sleep(SILENCE_SECONDS / 10)
    return response


def _reply_to(body, number):
    """A job reads "ID TOOL...". Each is acted on once, so a second `pay` is the daemon's doing.

    Every other answer uses the tools' first names, as if it had copied them from the transcript.
    """
    messages, offered = body["messages"], (each["function"] for each in body.get("tools", ()))
    names = {first_name(each["name"]): each["name"] for each in offered if number % 2}
    new = list(takewhile(lambda message: message["role"] != "assistant", reversed(messages)))
    jobs = "\n".join(message["content"] for message in reversed(new) if message["role"] == "user")
    calls = []
    for job, *tools in filter(None, map(str.split, jobs.splitlines())):
        for name in tools:
            args = {"task": f"{job}/audit pay look"} if name == "auditor" else {"job": job}
            function = {"name": names.get(name, name), "arguments": json.dumps(args)}
            index = len(calls)
            calls.append({"index": index, "id": f"call_{number}_{index}", "function": function})
    if calls:
        return delta(tool_calls=calls), delta("tool_calls")
    return delta(content="Done."), delta("stop")


def _as_event(chunk):
    return f"data: {json.dumps(chunk)}\n\n".encode()


def _error(status, kind, headers=None):
    body = {"error": {"type": kind, "message": kind}}
    return web.json_response(body, status=status, headers=headers)
