"""The daemons' HTTP API, as an operator uses it who tries again until one of them answers."""

import asyncio
from contextlib import contextmanager, suppress
from itertools import count, cycle

import aiohttp
import anyio

from support.daemons import TOKEN

_ANSWER_SECONDS = 5


class Stalled(Exception):
    """Something that should have happened did not, and this says what."""


class Api:
    def __init__(self, daemons, session, patience):
        self._daemons, self._session, self._patience = cycle(daemons), session, patience
        self._numbers = count()

    @contextmanager
    def expecting(self, what):
        with anyio.move_on_after(self._patience) as scope:
            yield
        if scope.cancelled_caught:
            raise Stalled(f"waited {self._patience} s for {what}")

    async def until(self, what, condition):
        """The first true value of an async function."""
        with self.expecting(what):
            while not (value := await condition()):
                await asyncio.sleep(0.05)
            return value

    async def request(self, method, path, json=None, *, daemon=None):
        """The body of the answer, or None for 404 and 409, which a repeated request may get."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Idempotency-Key": self.new_key()}
        with self.expecting(f"an answer to {method} {path}"):
            while True:
                if url := (daemon or next(self._daemons)).url:
                    with suppress(aiohttp.ClientError), anyio.move_on_after(_ANSWER_SECONDS):
                        async with self._session.request(
                            method, f"{url}/v1/agents/{path}", json=json, headers=headers
                        ) as reply:
                            if reply.status not in (429, 503):
                                return await _body_of(reply)
                await asyncio.sleep(0.05)

    def new_key(self):
        return f"case-{next(self._numbers):07}"

    async def begin(self, agent, text, *, daemon=None):
        """Send a message to a new instance, and give its path."""
        path = f"{agent}/{self.new_key()}"
        await self.request("POST", f"{path}/messages", {"content": text}, daemon=daemon)
        return path

    async def state_when(self, path, what, condition):
        async def met():
            state = await self.request("GET", path)
            return state and condition(state) and state

        return await self.until(f"{path} {what}", met)

    async def until_archived(self, path):
        agent, key = path.split("/")

        async def has_moved():
            listed = await self.request("GET", f"{agent}?search={key}")
            return any(each.get("archived") for each in listed["instances"])

        await self.until(f"{path} to move to the archive", has_moved)

    async def records(self, path, *kinds):
        commits = (await self.request("GET", f"{path}/log") or {}).get("commits", ())
        return [each for commit in commits for each in commit["records"] if each["type"] in kinds]


async def _body_of(reply):
    if reply.status in (404, 409):
        return None
    if reply.status >= 400:
        raise Stalled(f"{reply.method} {reply.url.path} got {reply.status}: {await reply.text()}")
    return await reply.json(content_type=None)
