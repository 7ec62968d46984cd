"""Address records to an instance: which lane they take, and when one is a duplicate."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import msgspec
from msgspec.structs import replace

from .._config import Limits
from .._core import records as r
from .._core.errors import WakeloopError
from .._core.events import INBOX, Event, as_event, random_id
from .._core.instance import Address, Instance
from .._core.messages import Message
from .._core.state import moment
from .._core.subscriptions import Subscription, start_ms
from .._core.values import DEPTH_CEILING, encode, freeze
from .base import ANY_INCARNATION, LOOK_BACK_MS, REMEMBER_IDS_MS, Input, Lane, Store
from .names import Names
from .redaction import Redactions

# An input with no id of its sender's is remembered only for as long as we might resend it.
_RESEND_MS = 60_000
_trace: ContextVar[str] = ContextVar("trace", default="")
_actor: ContextVar[str | None] = ContextVar("actor", default=None)


class BacklogFull(WakeloopError):
    """An instance has as many pending inputs as it may, or its agent as many instances."""


class IsAlias(Exception):
    """The key that an event was sent to is an alias."""


class TooLarge(WakeloopError, ValueError):
    """An input can never fit."""


@contextmanager
def traced(traceparent: str) -> Iterator[None]:
    """Store this trace with the messages and events that are posted inside."""
    token = _trace.set(traceparent)
    try:
        yield
    finally:
        _trace.reset(token)


@contextmanager
def acting(name: str | None) -> Iterator[None]:
    """Store this name as `by` with the messages, events and `ext` that are posted inside."""
    token = _actor.set(name)
    try:
        yield
    finally:
        _actor.reset(token)


def _digest(address: Address, *parts: object) -> str:
    return hashlib.blake2b(encode([*address, *parts]), digest_size=12).hexdigest()


def message_id(address: Address, idempotency_key: str | None) -> str:
    return _digest(address, "message", idempotency_key or random_id())


def event_id(address: Address, source: str, id: str) -> str:
    return _digest(address, "event", source, id)


def match_id(address: Address, subscription: str, source: str, id: str) -> str:
    return _digest(address, "match", subscription, source, id)


class Mailbox:
    """Each method returns False if the input was a duplicate, or its instance is gone.

    All that comes from outside passes here, and is redacted here.
    """

    def __init__(self, store: Store, limits: Limits) -> None:
        self.store = store
        self.limits = limits
        self.names = Names()
        self.max_instances: dict[str, int | None] = {}
        self.redactions = Redactions()
        self.on_look_back: Callable[[Event, dict[Address, bool]], None] | None = None

    async def _put(self, address: Address, input: Input) -> bool:
        self.limits.check_key(address.key)
        cap = self.max_instances.get(address.agent)
        receipt = await self.store.put(address, replace(input, max_instances=cap) if cap else input)
        if receipt.outcome == "alias":
            raise IsAlias
        if receipt.outcome == "crowded":
            limit = f"max_instances={cap}" if cap else self.limits.cite("instances")
            raise BacklogFull(
                f"The agent {address.agent!r} has as many instances as it may ({limit}). "
                "Remove some, give it retain=, or raise the limit."
            )
        if receipt.outcome == "full":
            limits = f"{self.limits.cite('pending_inputs')}, {self.limits.cite('pending_bytes')}"
            raise BacklogFull(
                f"{address} has a full backlog of {receipt.pending} inputs ({limits}). "
                "Check that it is not paused or failed and that a hook empties its inbox."
            )
        return receipt.outcome == "stored"

    async def message(
        self,
        address: Address,
        message: Message,
        id: str,
        *,
        remember: bool = False,
        ext: Mapping[str, Any] | None = None,
    ) -> bool:
        received = r.MessageReceived(message, id, self.checked_ext(ext or {}), trace=_trace.get())
        body = self._readable(self._redacted(address, received))
        remember_ms = REMEMBER_IDS_MS if remember else _RESEND_MS
        return await self._put(address, Input(id, Lane.OTHER, body, remember_ms))

    async def event(
        self,
        address: Address,
        event: Event,
        into: Sequence[str] = (INBOX,),
        hops: int = 0,
        sender: tuple[str, str, int] | None = None,
        is_redacted: bool = False,
        create: bool = True,
        unless_alias: bool = False,
    ) -> bool:
        if not is_redacted and (redaction := self.redactions.of(address.agent)):
            event = redaction.event(event)
        if event.time is None:
            event = replace(event, time=moment(self.store.now()))
        aliases = [self.limits.check_key(alias) for alias in event.aliases]
        id = event_id(address, event.source, event.id)
        body = self.received(event, into, hops, sender)
        only_for = "" if create else ANY_INCARNATION
        input = Input(
            id, Lane.OTHER, body, REMEMBER_IDS_MS, aliases, only_for, unless_alias=unless_alias
        )
        return await self._put(address, input)

    def received(
        self,
        event: Event,
        into: Sequence[str],
        hops: int = 0,
        sender: tuple[str, str, int] | None = None,
    ) -> bytes:
        """The event as an input. Raises ValueError if it can never be one."""
        if (into := tuple(into)) != (INBOX,):
            self.checked_ext({name: event for name in into if name != INBOX})
        return self._readable(r.EventReceived(event, into, hops, _trace.get(), sender))

    async def keep(self, agent: str, event: Event) -> int:
        """Keep a redacted event for `look_back`. Returns when it first arrived."""
        nobody = Address(self.names.first(agent), "")
        self._readable(r.Matched(event, "", 0))
        id = event_id(nobody, event.source, event.id)
        return await self.store.audiences.keep(nobody.agent, id, encode(event))

    async def matched(self, address: Address, match: r.Matched) -> bool:
        id = match_id(address, match.subscription, match.event.source, match.event.id)
        input = Input(id, Lane.OTHER, encode([match]), REMEMBER_IDS_MS, (), ANY_INCARNATION)
        return await self._put(address, input)

    async def look_back(self, address: Address, id: str, subscription: Subscription) -> None:
        """Give a subscription that has just been stored the events that came too early for it."""
        since = max(start_ms(subscription), self.store.now() - LOOK_BACK_MS)
        async for time, body in self.store.audiences.recent(self.names.first(address.agent), since):
            if subscription.matches(event := msgspec.json.decode(body, type=Event)):
                is_new = await self.matched(address, r.Matched(event, id, time))
                if is_new and self.on_look_back:
                    self.on_look_back(event, {address: True})

    async def ext(self, address: Address, changes: Mapping[str, Any]) -> bool:
        # Emptying the inbox is the way out when it is full, so that must not queue behind events.
        lane = Lane.CONTROL if INBOX in changes else Lane.OTHER
        body = self._readable(self._redacted(address, r.ExtChanged(self.checked_ext(changes))))
        return await self._put(address, Input(random_id(), lane, body, _RESEND_MS))

    def _redacted(self, address: Address, record: r.Record) -> r.Record:
        redaction = self.redactions.of(address.agent)
        return redaction.record(record) if redaction else record

    def _readable(self, record: r.Record) -> bytes:
        """The record as an input. One that no worker could read would block its instance."""
        if (by := _actor.get()) and "by" in record.__struct_fields__:
            record = replace(record, by=by)
        try:
            body = encode([record])
            # `replace` finds a byte several times faster than `count` does.
            if len(body) - len(body.replace(b"{", b"").replace(b"[", b"")) > DEPTH_CEILING:
                freeze(msgspec.json.decode(body))
        except (RecursionError, ValueError):
            raise TooLarge(f"The data is nested over {DEPTH_CEILING} deep. Flatten it.") from None
        return body

    def checked_ext(self, values: Mapping[str, Any]) -> dict[str, Any]:
        size = sum(len(encode(value)) for name, value in values.items() if name != INBOX)
        if size > self.limits.ext_bytes:
            raise TooLarge(
                f"{size} bytes do not fit in ext ({self.limits.cite('ext_bytes')}). "
                "Send less, or send it as an event to the inbox."
            )
        if INBOX not in values:
            return dict(values)
        if not isinstance(events := values[INBOX] or [], list | tuple):
            raise ValueError('ext["inbox"] is reserved for a list of events. Use another key.')
        return {**values, INBOX: [as_event(event) for event in events]}

    async def control(self, instance: Instance, control: r.Controlled) -> bool:
        lane = Lane.HOLD if control.name in ("pause", "resume") else Lane.CONTROL
        body = encode([self.redactions.record(instance, control)])
        input = Input(random_id(), lane, body, _RESEND_MS)
        if control.call:
            return await self._answer(instance, control.call.id, control.call.since, input)
        return await self._put(instance.address, replace(input, incarnation=instance.incarnation))

    async def setup(self, address: Address, control: r.Controlled) -> bool:
        """It keeps its place among the messages that it is for."""
        body = encode([self._redacted(address, control)])
        return await self._put(address, Input(random_id(), Lane.OTHER, body, _RESEND_MS))

    async def fork(self, address: Address, copy: r.Forked, dry: r.Dry | None = None) -> bool:
        if dry:
            await self.store.require_current_format()
        body = encode([copy, dry] if dry else [copy])
        input = Input(random_id(), Lane.OTHER, body, _RESEND_MS, dry=bool(dry))
        return await self._put(address, input)

    async def result(self, instance: Instance, result: r.ToolAnswered) -> bool:
        input = Input("", Lane.RESULT, encode([self.redactions.record(instance, result)]))
        return await self._answer(instance, result.message.tool_call_id, result.since, input)

    async def relay(self, send: r.Outgoing) -> bool:
        """Pass an input between a parent and its child. It is never refused for want of room."""
        address = Address(send.agent or "", send.key or "")
        # A child's task shares the lane of the stop that may follow it, and is not overtaken.
        lane = Lane.RESULT if isinstance(send.input, r.ToolAnswered | r.Spent) else Lane.CONTROL
        record, redaction = send.input, self.redactions.of(address.agent)
        if redaction and isinstance(record, r.MessageReceived | r.ToolAnswered):
            record = replace(record, message=redaction.or_withheld(record.message))
        id = _digest(address, "relay", send.id)
        body = encode([record, send.dry] if send.dry else [record])
        input = Input(id, lane, body, REMEMBER_IDS_MS, (), send.incarnation, dry=bool(send.dry))
        if isinstance(send.input, r.MessageReceived) and send.input.parent:
            input = replace(input, version=send.input.parent.version)
        return await self._put(address, input)

    async def _answer(self, i: Instance, call_id: str | None, since: int, input: Input) -> bool:
        """All answers to one form of a call share an id, so the first to be stored wins."""
        refused = i.refusals.get(call_id or "", ())  # such an answer has not used the call up
        id = _digest(i.address, "answer", i.incarnation, call_id, since, *refused)
        input = replace(input, id=id, remember_ms=REMEMBER_IDS_MS, incarnation=i.incarnation)
        return await self._put(i.address, input)
