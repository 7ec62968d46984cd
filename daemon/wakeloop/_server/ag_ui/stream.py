"""One AG-UI run: the thread's events, from the feed, until the agent rests or waits."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import anyio
import msgspec
from aiohttp import web
from msgspec.structs import replace

from ..._core import records as r
from ..._core.errors import StoreError
from ..._core.fold import fold
from ..._core.instance import Address, Instance
from ..._core.values import encode
from ..._core.waiting import waits_of
from ..._ingest.sources import Rejected
from ..._store.base import FeedEntry
from ..._store.journal import Unreadable
from ..access import SUFFIX_BYTES
from ..call import Call
from ..feed import Follower
from ..progress import resting_family
from ..replies import event_stream
from ..schemas import FeedToken
from .client_copy import Json
from .interrupts import interrupts_of
from .messages import RunAgentInput, clients_id
from .thread import Thread

_HEARTBEAT_SECONDS = 10
_CONNECT_AGAIN = "The agent goes on. Run again to see the rest."


class Stream:
    def __init__(self, call: Call, request: RunAgentInput, tokens: bool) -> None:
        self._call, self._address = call, call.address
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        room = max(0, call.engine.limits.key_bytes - SUFFIX_BYTES)
        # A sub-agent's key is its parent's, cut if it is long, with a slash and an id.
        self._stem = f"{self._address.key}/".encode()[:room].decode(errors="ignore")
        self.follower = Follower(self._concerns, tokens, call.disconnect)
        self._response = event_stream()
        self._heartbeat_due = 0.0

    def _concerns(self, address: Address) -> bool:
        """It is the instance, or may be one of its sub-agents, whose commits only wake us."""
        return address == self._address or address.key.startswith(self._stem)

    async def send(self, thread: Thread, ignored: Json) -> web.StreamResponse:
        with suppress(ConnectionError):  # the agent goes on
            await self._response.prepare(self._call.request)
            await self._write([{"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}])
            await self._write([_custom("ignored", ignored)] if ignored else [])
            try:
                await self._follow(thread)
            except Rejected:
                await self._write([_error("deleted", "The thread has been deleted.")])
            except (StoreError, Unreadable):
                away = f"The thread cannot be read now. {_CONNECT_AGAIN}"
                await self._write([_error("disconnected", away)])
            except anyio.get_cancelled_exc_class():
                with anyio.move_on_after(1, shield=True), suppress(ConnectionError):
                    await self._write([_error("token", f"The token has ended. {_CONNECT_AGAIN}")])
                raise
        return self._response

    async def _write(self, events: Iterable[Json]) -> None:
        if data := b"".join(b"data: %b\n\n" % encode(event) for event in events):
            await self._write_bytes(data)

    async def _write_bytes(self, data: bytes) -> None:
        await self._response.write(data)
        self._heartbeat_due = anyio.current_time() + _HEARTBEAT_SECONDS

    async def _follow(self, thread: Thread) -> None:
        await self._write(self._changes(thread))
        while not (family := await resting_family(self._call, thread.instance)):
            if self.follower.ended:
                stopping = f"The daemon is stopping. {_CONNECT_AGAIN}"
                return await self._write([_error("disconnected", stopping)])
            await self._next_commit(thread)
            await self._write(self._changes(thread))
        if not thread.instance.held:
            thread.unapplied = []  # withdrawn, or taken by an earlier request
        await self._write([*self._changes(thread), *self._ending(family)])

    def _changes(self, thread: Thread) -> Iterator[Json]:
        return thread.changes(self._call.chat_ext(thread.instance))

    async def _next_commit(self, thread: Thread) -> None:
        """Pass tokens on until there is one, or until a heartbeat is due."""
        follower = self.follower
        while follower.unsent or not follower.ended:
            if (seconds := self._heartbeat_due - anyio.current_time()) <= 0:
                await self._write_bytes(b": alive\n\n")  # also finds a client that has gone
                return await self._reload(thread)  # the feed may have lost a commit
            if not follower.unsent:
                await follower.bell.wait(seconds)
            elif isinstance(item := follower.take(), bytes):
                with suppress(msgspec.DecodeError):  # any client may publish on the channel
                    token = msgspec.json.decode(item, type=FeedToken)
                    if (token.agent, token.key) == self._address:
                        await self._write(thread.hear(token.since, token.text))
            elif item.address == self._address:
                return await self._apply(thread, item)
            elif item.commit.status != "running":
                return

    async def _apply(self, thread: Thread, entry: FeedEntry) -> None:
        i = thread.instance
        i = i if i.seq else replace(i, incarnation=entry.incarnation)
        if entry.commit.status == "deleted" or entry.incarnation != i.incarnation:
            await self._reload(thread)
        elif entry.commit.seq == i.seq + 1:
            commit = entry.commit.decoded()
            thread.instance = fold(i, commit)
            if isinstance(received := commit.records[0], r.MessageReceived):
                thread.taken(received.message)
        elif entry.commit.seq > i.seq:
            await self._reload(thread)

    async def _reload(self, thread: Thread) -> None:
        old, thread.instance = thread.instance, await self._call.instance()
        if old.seq and old.incarnation != thread.instance.incarnation:
            raise self._call.no_instance()
        taken = thread.ids()
        thread.unapplied = [m for m in thread.unapplied if clients_id(m) not in taken]

    def _ending(self, family: Sequence[Instance]) -> Iterator[Json]:
        state = self._call.view(family[0])
        if state.error:
            yield _error("failed", state.error.message)
        elif state.status == "paused":
            yield _error("paused", "The agent is paused. It takes messages once it is resumed.")
        elif interrupts := interrupts_of(self._call, family):
            yield self._finished(outcome={"type": "interrupt", "interrupts": interrupts})
        elif state.status == "waiting":
            waits = (wait for each in family for wait in waits_of(each))
            yield _custom("waiting", [{"kind": each.kind, "until": each.until} for each in waits])
            yield self._finished()
        elif state.outcome == "stopped":
            yield self._finished(outcome={"type": "cancelled"})
        elif state.result and state.result.data is not None:
            yield self._finished(result=state.result.data)
        else:
            yield self._finished()

    def _finished(self, **fields: object) -> Json:
        return {"type": "RUN_FINISHED", **self._ids, **fields}


def _error(code: str, message: str) -> Json:
    return {"type": "RUN_ERROR", "code": code, "message": message}


def _custom(name: str, value: object) -> Json:
    return {"type": "CUSTOM", "name": f"wakeloop.{name}", "value": value}
