"""`POST /v1/ag-ui/{agent}`: take in what is new in a client's request, and stream the thread."""

from collections.abc import Sequence
from functools import partial

from aiohttp import web

from ..._core.instance import Instance
from ..._core.messages import Message
from ..._ingest.sources import Rejected
from ..._store.mailbox import message_id
from ..._tasks import in_thread
from ..access import SENDERS
from ..call import Call
from .interrupts import resume, verdict_of
from .messages import ClientMessage, RunAgentInput, clients_id, from_client, newest_of_user
from .stream import Stream
from .thread import Thread

__all__ = ["RunAgentInput", "run_thread"]


async def run_thread(call: Call) -> web.StreamResponse:
    """Speak AG-UI, with `threadId` as the instance's key.

    It sends the user's new messages and the answers in `resume`, each once, and streams the thread
    until the agent rests or waits. With nothing new, it only shows the thread.
    """
    body = await call.body(RunAgentInput)
    call = await call.about(body.thread_id)
    verdicts = {entry.interrupt_id: verdict_of(entry) for entry in body.resume or ()}
    stream = Stream(call, body, await call.may_stream(call.address))
    async with call.service.feed.following(stream.follower):
        instance = await call.instance() if await call.seq() else Instance(*call.address, "")
        thread = Thread(instance, (each.id for each in body.messages))
        thread.unapplied = await _send(call, newest_of_user(body.messages, thread.ids()))
        ignored = {
            "resume": await resume(call, instance, verdicts),
            "tools": bool(body.tools),
            "context": bool(body.context),
        }
        return await stream.send(thread, {name: what for name, what in ignored.items() if what})


async def _send(call: Call, sent: Sequence[ClientMessage]) -> list[Message]:
    if sent:
        call.require(SENDERS)
    messages = [await _read(each) for each in sent]
    for message in messages:
        id = message_id(call.own_address, f"ag-ui {clients_id(message)}")
        await call.engine.mailbox.message(call.own_address, message, id, remember=True)
    return messages


async def _read(sent: ClientMessage) -> Message:
    try:
        if isinstance(sent.content, list):
            return await in_thread(partial(from_client, sent))
        return from_client(sent)
    except (TypeError, ValueError) as error:
        raise Rejected(400, f"The message {sent.id!r} is wrong. {error}") from None
