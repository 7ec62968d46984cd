"""One authorised request to the API, and the things that most handlers need from it."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import anyio
import msgspec
from aiohttp import web
from msgspec.structs import replace

from .._core import records as r
from .._core.instance import Address, Instance
from .._core.state import Change, spelled_out
from .._core.waiting import Wait, waits_of
from .._engine.watch import POLL_SECONDS
from .._ingest.sources import Rejected
from .._store.base import Origin
from .._store.journal import Trimmed, Unreadable
from .bodies import read_request
from .replies import json_reply
from .schemas import WindowQuery
from .service import SERVICE

T = TypeVar("T")

_SETTLE_SECONDS = 2


class Call:
    def __init__(self, request: web.Request) -> None:
        self.request = request
        self.service = request.app[SERVICE]
        self.engine = self.service.engine
        self.is_reviewer = False
        self._stored_as: str | None = None  # the agent's name in the instance's address
        # A browser folds the path segments . and .., so the key may come in the query instead.
        self._key = request.match_info.get("key")
        if self._key is not None:
            self._key = request.query.get("key", self._key)

    def about(self, key: str) -> "Call":
        """The same request, for another instance of its agent."""
        other = Call(self.request)
        other._key = key
        return other

    async def locate(self) -> None:
        """Find under which of a renamed agent's names the instance is stored."""
        agent = self.request.match_info.get("agent")
        if agent and self._key is not None and len(self.engine.names.stored(agent)) > 1:
            found = await self.engine.names.locate(self.engine.store, self.address)
            self._stored_as = found.agent

    def refuse_reviewer(self) -> None:
        if self.is_reviewer:
            raise Rejected(403, "The review token can only read and approve. Use WAKELOOP_TOKEN.")

    @property
    def agent(self) -> str:
        return self.known_agent(self.request.match_info["agent"])

    def known_agent(self, name: str) -> str:
        if name not in self.engine.agents:
            self.service.census.require_removed(name, self.request.method)
        return name

    @property
    def address(self) -> Address:
        agent = self._stored_as or self.engine.names.first(self.agent)
        self.query(WindowQuery)  # a bad one must be refused before the request has any effect
        try:
            return Address(agent, self.engine.limits.check_key(self._key))
        except ValueError as error:
            raise Rejected(400, str(error)) from None

    def query(self, kind: type[T]) -> T:
        given = dict(self.request.query)
        query = _convert(given, kind, "query string", strict=False)
        for name in given:
            if getattr(query, name, "") is None:  # msgspec reads "null" so
                raise Rejected(400, f"The query string is wrong: {name} is null. Leave it out.")
        return query

    async def body(self, kind: type[T]) -> T:
        request = await read_request(self.request, self.engine.limits)
        return _convert(request.json() if request.body.strip() else {}, kind, "body", strict=True)

    async def instance(self, at: int | None = None) -> Instance:
        try:
            instance = await self.service.viewer.state(self.address, at)
        except Trimmed as error:
            if at is None:
                raise Unreadable(
                    f"{error} Restore it from a backup, or `wakeloop rm` it."
                ) from None
            raise Rejected(410, f"{error} Its agent has max_log=.") from None
        if instance is None:
            raise self.no_instance()
        if at is not None and at > instance.seq:
            raise Rejected(404, f"There is no commit {at}: the last is {instance.seq}.")
        return instance

    def no_instance(self) -> Rejected:
        return Rejected(
            404,
            f"There is no instance {self.address}. `wakeloop ls {self.agent}` lists them; "
            "a message or an event creates one.",
        )

    async def seq(self) -> int:
        origin = await self.engine.store.origin(self.address)
        return origin.seq if origin else 0

    async def state_reply(
        self,
        instance: Instance,
        status: int = 200,
        before: int | None = None,
        skipped: Change | None = None,
    ) -> web.Response:
        state, wanted = self.service.census.view(instance), self.query(WindowQuery).messages
        count = len(state.messages)
        end = count if before is None else min(before, count)
        start = 0 if wanted is None else max(0, end - wanted)
        window = state.messages[start:end]
        calls = {call.id for message in window for call in message.tool_calls}
        calls.update(message.tool_call_id for message in window if message.tool_call_id)
        origin = await self.engine.store.origin(self.address)
        reply = {
            **spelled_out(replace(state, messages=window)),
            "last": spelled_out(state.last),
            "pending": origin.pending if origin else 0,
            "waiting": [*waits_of(instance), *self._wait_for_daemon(instance, origin)],
            "has_files": bool(instance.checkpoints),
            "skipped": spelled_out(skipped),
            "message_count": count,
            "message_offset": start,
            "spawned": await self.service.viewer.children(instance, calls),
        }
        return json_reply(reply, status)

    def _wait_for_daemon(self, i: Instance, origin: Origin | None) -> Iterator[Wait]:
        if not (origin and origin.seq == i.seq and (origin.pending or i.in_run) and not i.held):
            return
        ours = self.engine.agents[i.agent].version if i.agent in self.engine.agents else None
        if ours is None:
            yield Wait("daemon", f"a daemon whose app has the agent {i.agent!r}")
        elif ours and origin.version > ours:
            version = ".".join(str(int(number)) for number in origin.version.split("."))
            yield Wait("daemon", f"a daemon whose app has version {version} or later")

    async def settled(
        self, after: int, applied: Callable[[r.Record], bool], seconds: float = _SETTLE_SECONDS
    ) -> bool:
        """Whether a commit that starts with such a record shows in the log in time."""
        with anyio.move_on_after(seconds), self.engine.watching(self.address) as bell:
            while True:
                async for entry in self.engine.journal.entries(self.address, after):
                    if applied(r.decode(entry.records)[0]):
                        return True
                    after = entry.seq
                await bell.wait(POLL_SECONDS / 4)
        return False

    async def reply_once(self, after: int, applied: Callable[[r.Record], bool]) -> web.Response:
        """200 and the state once an input shows in the log, or 202 if that takes a while."""
        status = 200 if await self.settled(after, applied) else 202
        return await self.state_reply(await self.instance(), status)


def _convert(value: object, kind: type[T], where: str, strict: bool) -> T:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        fields = ", ".join(getattr(kind, "__struct_fields__", ()))
        takes = f" It takes: {fields}." if fields else ""
        raise Rejected(400, f"The {where} is wrong: {error}.{takes}") from None
