"""The API's routes that give an instance an input."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import anyio
import msgspec
from aiohttp import web
from msgspec.structs import replace

from .._agent.agent import as_context, as_url
from .._config import mask, secrets_in
from .._core import records as r
from .._core.events import INBOX, Event, random_id
from .._core.inputs import as_prompt
from .._core.instance import Instance
from .._core.messages import Message
from .._core.spelling import suggest
from .._engine import controlling
from .._engine.watch import POLL_SECONDS, RunWatch
from .._ingest.sources import Rejected
from .._store.journal import Unreadable
from .._store.mailbox import TooLarge, message_id
from . import schemas as s
from .call import Call
from .replies import json_reply
from .state_replies import reply_once, settled, state_reply

_API = "(api)"  # what its events are counted under. No source can have this name


@contextmanager
def _senders_fault() -> Iterator[None]:
    try:
        yield
    except TooLarge:
        raise
    except (TypeError, ValueError) as error:
        raise Rejected(400, str(error)) from None


def users_message(content: s.Content) -> Message:
    with _senders_fault():
        return as_prompt(content)


async def send_message(call: Call) -> web.Response:
    """Send a user's message, creating the instance if need be.

    With `wait`, the reply is the state when the run that took the message ends: 202 if that takes
    longer. A repeated `Idempotency-Key` header is not applied again.
    """
    address, wait = call.own_address, call.query(s.WaitQuery).wait
    message = users_message((await call.body(s.MessageBody)).content)
    once = call.request.headers.get("Idempotency-Key")
    id, after = message_id(address, once), await call.seq() if wait else 0
    stored = await call.engine.mailbox.message(address, message, id, remember=bool(once))
    if not wait:
        return json_reply(s.Receipt("stored" if stored else "duplicate", id), 202)

    watch = RunWatch(call.engine.journal, address, after if stored else 0, id)
    with anyio.move_on_after(wait), call.engine.watching(address) as bell:
        while not call.engine.services.closed and call.request.transport:
            current = await call.instance()
            if ended := await watch.ended():
                return await state_reply(call, ended)
            if current.held:
                break
            await bell.wait(POLL_SECONDS)
    return await state_reply(call, await call.instance(), 202)


async def send_event(call: Call) -> web.Response:
    """Give an instance an event, creating the instance if need be."""
    address, fields = call.own_address, msgspec.structs.asdict(await call.body(s.EventBody))
    into = fields.pop("into")
    fields["id"] = fields["id"] or call.request.headers.get("Idempotency-Key") or random_id()
    event = Event(**{**fields, "key": fields["key"] or address.key})
    _check_scope(call, event)
    with _senders_fault():
        stored = await call.engine.mailbox.event(address, event, [into])
    outcome: Literal["stored", "duplicate"] = "stored" if stored else "duplicate"
    call.service.delivery_log.took(_API, event, outcome, {address: stored})
    return json_reply(s.Receipt(outcome, event.id), 202)


def _check_scope(call: Call, event: Event) -> None:
    """An alias would take another tenant's events, and hooks act on a source's word."""
    if (scope := call.caller.scope) is None:
        return
    for name in (event.key or scope.prefix, *event.aliases):
        if not name.startswith(scope.prefix):
            raise Rejected(403, f"An event's key and aliases must start with {scope.prefix!r}.")
    if event.source in call.service.router.sources:
        raise Rejected(403, f"A scoped token cannot speak for the source {event.source!r}.")


async def set_ext(call: Call) -> web.Response:
    """Merge keys into `ext`, creating the instance if need be. A null removes a key.

    A failed instance takes it before its resume if no other input is pending, or with `now`.
    """
    address, changes = call.own_address, await call.body(dict[str, Any])
    if call.caller.scope and changes.get(INBOX):
        with _senders_fault():
            events = call.engine.mailbox.checked_ext({INBOX: changes[INBOX]})[INBOX]
        for event in events:
            _check_scope(call, event)
    loaded, limits = await call.engine.journal.load(address), call.engine.limits
    if loaded and (size := loaded.instance.ext_size_with(changes)) > max(
        limits.ext_bytes, loaded.instance.ext_size
    ):
        raise TooLarge(f"ext would hold {size} bytes ({limits.cite('ext_bytes')}). Remove keys.")
    instance, now = (
        loaded.instance if loaded else Instance(*address, ""),
        call.query(s.ExtQuery).now,
    )
    with _senders_fault():
        store, mailbox, by = call.engine.store, call.engine.mailbox, call.caller.by()
        repairs = await controlling.set_ext(store, mailbox, instance, changes, now, by)
    if repairs:
        return await reply_once(call, instance.seq, lambda record: isinstance(record, r.Repaired))
    if loaded and loaded.instance.held:
        return await state_reply(call, loaded.instance, 202)
    return await reply_once(
        call,
        loaded.instance.seq if loaded else 0,
        lambda record: isinstance(record, r.ExtChanged) and record.ext.keys() == changes.keys(),
    )


async def apply_control(call: Call, control: r.Controlled) -> web.Response:
    instance, control = await call.instance(), replace(control, by=call.caller.by(control.by))
    if not await controlling.send_control(
        call.engine.store, call.engine.mailbox, instance, control
    ):
        return await state_reply(call, instance, 202)  # it waits for a resume, like any input
    control = call.engine.mailbox.redactions.record(instance, control)  # as the log will have it
    return await reply_once(call, instance.seq, lambda record: _is_of(control, record))


def _is_of(control: r.Controlled, record: r.Record) -> bool:
    if isinstance(record, r.Resumed | r.Skipped):
        return control.name == "resume"
    return (record.input if isinstance(record, r.Ignored) else record) == control


async def pause(call: Call) -> web.Response:
    """Start no more work until a resume. Inputs stay pending, and work in flight finishes."""
    body = await call.body(s.ControlBody)
    return await apply_control(call, r.Controlled("pause", body.reason, body.by))


async def resume(call: Call) -> web.Response:
    """Let a paused or failed instance go on, or ask a gate that made it wait again.

    `skip` sets aside the change that a hook failed on, which the reply has as `skipped`. With
    `wait`, the reply also waits that long for the model call that follows, which may fail again.
    """
    body, query = await call.body(s.ResumeBody), call.query(s.ResumeQuery)
    control = r.Controlled("resume", body.reason, call.caller.by(body.by), body.skip or query.skip)
    before = await call.instance()
    await call.engine.mailbox.control(before, control)
    control = call.engine.mailbox.redactions.record(before, control)
    applied = await settled(call, before.seq, lambda record: _is_of(control, record))
    instance = await call.instance()
    if applied and query.wait and before.failure and instance.model_call:
        ends = r.Responded | r.ModelErred | r.Retrying | r.Controlled
        await settled(call, instance.seq, lambda record: isinstance(record, ends), query.wait)
        instance = await call.instance()
    skipped = before.change if control.skip and before.undo else None
    return await state_reply(call, instance, 200 if applied else 202, skipped=skipped)


async def restart(call: Call) -> web.Response:
    """Cancel work and start over with an empty transcript, or with `content`.

    `ext` stays. It ends a failure too, without running the hooks on the change that failed.
    """
    body = await call.body(s.RestartBody)
    first = None if body.content is None else users_message(body.content)
    return await apply_control(call, r.Controlled("restart", body.reason, body.by, message=first))


async def interrupt(call: Call) -> web.Response:
    """Cancel work in flight. The run goes on only if a message is queued."""
    body = await call.body(s.ControlBody)
    return await apply_control(call, r.Controlled("interrupt", body.reason, body.by))


async def cancel_tools(call: Call) -> web.Response:
    """Answer every open call as cancelled, stop their sub-agents, and return to the model."""
    body = await call.body(s.ControlBody)
    return await apply_control(call, r.Controlled("cancel-tools", body.reason, body.by))


async def start(call: Call) -> web.Response:
    """Give an instance its own options, creating it if need be. One left out follows the agent."""
    address, body = call.own_address, await call.body(s.SetupBody)
    if call.caller.scope and body.notify:
        raise Rejected(403, "A scoped token cannot have the daemon call a URL. Leave out notify.")
    compiled = call.engine.agents[address.agent]
    with _senders_fault():
        for name in body.tools or ():
            if compiled.tool_name(name) not in compiled.tools:
                raise ValueError(f"There is no tool {name!r}. {suggest(name, compiled.tools)}")
        if model := body.model and compiled.name_of(body.model):
            if call.caller.scope and compiled.model(model).id is not None:
                raise Rejected(403, "A scoped token cannot choose a model that has an id=.")
            compiled.model(model).check()
        setup = r.Setup(
            system=body.system,
            tools=None if body.tools is None else tuple(dict.fromkeys(body.tools)),
            model=model,
            context=None if body.context is None else as_context(body.context),
            task=body.task,
            notify=body.notify and mask(as_url(body.notify)),
            secrets=secrets_in(body.notify or ""),
        )
    control = r.Controlled("start", by=call.caller.by(), setup=setup)
    before = await call.service.viewer.state(address)
    await call.engine.mailbox.setup(address, control)
    if before and before.held:
        return await state_reply(call, before, 202)
    control = call.engine.mailbox.redactions.record(Instance(*address, ""), control)
    return await reply_once(call, before.seq if before else 0, lambda record: record == control)


async def delete(call: Call) -> web.Response:
    """Remove an instance, with its log and its pending inputs.

    Its sub-agents are stopped, and its parent gets an error.
    """
    try:
        instance = await call.instance()
    except Unreadable:
        instance = Instance(*call.address, "")
    await call.engine.retention.remove(instance)
    call.note("deleted", call.address)
    return web.Response(status=204)
