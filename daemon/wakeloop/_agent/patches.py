"""Check what a hook or tool returned, and put it in the form that the log takes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from .._config import mask, secrets_in
from .._core.events import INBOX, Event, StoredEvent, as_event
from .._core.instance import Instance
from .._core.messages import Message, ToolCall, ToolSpec, as_message
from .._core.patch import Approve, Deny, Hold, Patch, Send
from .._core.records import Approved, Outgoing, Patched, Rewrite, Ruling
from .._core.spelling import suggest
from .._core.state import moment
from .._core.subscriptions import Subscription
from .._core.values import as_json, clean, encode, same
from ..tools import Tool
from ..tools._tool import check_tool_schema
from .compiled import CompiledAgent

T = TypeVar("T")
_LONGEST_WAIT_SECONDS = 100 * 365 * 86400
_MOST_SUBSCRIPTIONS, _MOST_TERMS = 100, 20
_LARGE_KEY_BYTES, _MOST_REWRITES = 8192, 20
_LARGEST_AMOUNT = 1e12


class InvalidPatch(ValueError):
    pass


def check_patch(
    value: object, name: str, compiled: CompiledAgent, i: Instance, may_wait: bool = False
) -> Patched:
    """The patch with whole values, not yet trimmed to what it changes."""
    patch = _as_patch(value)
    reader = _Reader(compiled, i)
    fields: dict[str, Any] = {}
    for field in Patch.__struct_fields__:
        if (given := getattr(patch, field)) is not None:
            try:
                fields.update(getattr(reader, field)(given))
            except Exception as error:  # reading a value may run users' code
                raise InvalidPatch(f"{field}: {str(error).rstrip('.')}.") from None
    if "ext" in fields or "append" in fields:
        _check_ext(fields.get("ext", {}), fields.get("append", {}), compiled, i)
        _note_rewrites(fields.get("ext", {}), name, compiled, i)
    if "wait" in fields and not may_wait:
        raise InvalidPatch("wait: only a model gate or a tool gate may wait. Use before().")
    return Patched(clean(name), **fields)


def _check_ext(
    changes: Mapping[str, Any], append: Mapping[str, Any], compiled: CompiledAgent, i: Instance
) -> None:
    limits, size = compiled.limits, i.ext_size_with(changes)
    for name, items in append.items():
        if not isinstance(old := changes.get(name, i.ext.get(name)), list | None):
            raise InvalidPatch(
                f"append: ext[{name!r}] is not a list. Set it with ext=, or use another key."
            )
        size += len(encode(items)) + (-1 if old else len(name) if old is None else -2)
    if size > max(limits.ext_bytes, i.ext_size):
        raise InvalidPatch(
            f"ext: it would hold {size} bytes ({limits.cite('ext_bytes')}). "
            "Remove keys, or keep large data elsewhere."
        )


def _note_rewrites(
    changes: Mapping[str, Any], hook: str, compiled: CompiledAgent, i: Instance
) -> None:
    counts = compiled.large_rewrites
    for name, value in changes.items() if counts.get(hook, 0) < _MOST_REWRITES else ():
        is_large = i.ext_bytes.get(name, 0) > _LARGE_KEY_BYTES
        if is_large and not same(value, i.ext[name]) and len(encode(value)) > _LARGE_KEY_BYTES:
            counts[hook] = counts.get(hook, 0) + 1
            if counts[hook] == _MOST_REWRITES:
                compiled.warn_once(
                    f"rewrites {hook}",
                    f"the hook {hook!r} keeps rewriting ext[{name!r}], and the log stores all its "
                    f"{i.ext_bytes[name]:,} bytes each time. To add to a list, return "
                    f"Patch(append={{{name!r}: [item]}}); else split the value over several keys.",
                )


def _as_patch(value: object) -> Patch:
    if isinstance(value, Patch):
        return value
    if not isinstance(value, Mapping):
        raise InvalidPatch(f"it is a {type(value).__name__}. Return a Patch, a dict or None.")
    for key in value.keys() - Patch.__struct_fields__:
        raise InvalidPatch(f"a Patch has no {key!r}. {suggest(key, Patch.__struct_fields__)}")
    return Patch(**value)


def _expect(value: object, kind: type[T], wanted: str) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {wanted}, not {type(value).__name__}")
    return value


def _text(value: object) -> str:
    return clean(str.__str__(_expect(value, str, "a string")))


def _seconds(value: Any) -> float:
    value = value.total_seconds() if hasattr(value, "total_seconds") else value
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise TypeError(f"expected a number of seconds, not {value!r}")
    return float(min(max(value, 0), _LONGEST_WAIT_SECONDS))


def _many(value: object, read: Callable[[Any], T]) -> tuple[T, ...]:
    """A list of things, or one thing alone."""
    several = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return tuple(map(read, value if several else [value]))  # type: ignore[call-overload]


def _items(value: object) -> Any:
    if not isinstance(value, list | tuple):
        raise TypeError(f"expected a list of items, not {type(value).__name__}. Write [item]")
    return as_json(value)


def _by_name(value: object, read: Callable[[Any], T]) -> dict[str, T | None]:
    if not isinstance(value, Mapping):
        raise TypeError(f"expected a dict, not {type(value).__name__}")
    return {_text(name): None if item is None else read(item) for name, item in value.items()}


def _amount(value: object) -> float:
    if not (isinstance(value, int | float) and abs(value) <= _LARGEST_AMOUNT):
        raise TypeError(f"expected a number within {_LARGEST_AMOUNT:g} of zero, not {value!r}")
    return float(value)


def _amounts(value: object) -> dict[str, float]:
    return {name: amount for name, amount in _by_name(value, _amount).items() if amount}


def _flag(name: str) -> Callable[[object, object], dict[str, Any]]:
    return lambda _, value: {name: _expect(value, bool, "True or False")}


class _Reader:
    """One method for each field of `Patch`, giving the fields of `Patched` that it sets."""

    stop, restart = _flag("stop"), _flag("restart")
    interrupt, pause = _flag("interrupt"), _flag("pause")
    remove = _flag("remove")

    def __init__(self, compiled: CompiledAgent, instance: Instance) -> None:
        self._compiled, self._instance = compiled, instance

    def reason(self, value: object) -> dict[str, Any]:
        return {"reason": mask(_text(value))}

    def wait(self, value: object) -> dict[str, Any]:
        return {"wait": _seconds(value) or None}

    def inject(self, value: object) -> dict[str, Any]:
        return {"inject": _many(value, as_message)}

    def messages(self, value: object) -> dict[str, Any]:
        if isinstance(value, str | Message | Mapping):
            raise TypeError("expected a list of messages. To add one, use inject")
        return {"rewrite": _many(value, as_message)}

    def system(self, value: object) -> dict[str, Any]:
        return {"system": _text(value)}

    def sections(self, value: object) -> dict[str, Any]:
        return {"sections": _by_name(value, _text)}

    def timers(self, value: object) -> dict[str, Any]:
        return {"timers": _by_name(value, _seconds)}

    def subscriptions(self, value: object) -> dict[str, Any]:
        changes = _by_name(value, self._subscription)
        if (
            sum(map(bool, {**self._instance.subscriptions, **changes}.values()))
            > _MOST_SUBSCRIPTIONS
        ):
            raise ValueError(f"an instance may have {_MOST_SUBSCRIPTIONS}. End some with None")
        return {"subscriptions": changes}

    def _subscription(self, value: object) -> Subscription:
        given = _expect(value, Subscription, "a Subscription")
        known = [source.name for source in self._compiled.sources]
        for name in (name for name in given.sources if name not in known):
            raise ValueError(f"no hook has a source named {name!r} in its sources=. It has {known}")
        if not (given.sources and given.types):
            raise ValueError("a subscription needs a source and a type")
        if max(len(given.types), len(given.facts)) > _MOST_TERMS:
            raise ValueError(f"there can be up to {_MOST_TERMS} types, and as many facts")
        if given.since is not None and not getattr(given.since, "tzinfo", None):
            raise TypeError(f"since= is a datetime with a time zone, not {given.since!r}")
        return msgspec.convert(as_json(given), Subscription)

    def model(self, value: Any) -> dict[str, Any]:
        return {"model": self._compiled.name_of(value)}

    def aliases(self, value: object) -> dict[str, Any]:
        return {"aliases": _many(value, self._compiled.limits.check_key)}

    def tools(self, value: object) -> dict[str, Any]:
        return {"tools": tuple({spec.name: spec for spec in _many(value, self._spec)}.values())}

    def _spec(self, value: Any) -> ToolSpec:
        known = self._compiled.tools
        if isinstance(value, Mapping):
            value = msgspec.convert(value, ToolSpec)
        elif callable(value) and not isinstance(value, Tool):
            value = next((t for t in known.values() if t.function is value), None) or Tool(value)
        if isinstance(value, Tool):
            if self._compiled.private:
                known[value.name] = value
            value = value.spec
        name = self._compiled.tool_name(value.name if isinstance(value, ToolSpec) else _text(value))
        if name not in known:
            raise ValueError(
                f"there is no tool {name!r}. {suggest(name, known)} Any daemon must be able to "
                "find a tool's code, so list it in the tools= of the Agent, the App or the Hook"
            )
        if not isinstance(value, ToolSpec) or value.name != name:
            return known[name].spec
        if value in self._instance.tools:
            return value
        return replace(value, schema=check_tool_schema(name, value.schema))

    def ext(self, value: object) -> dict[str, Any]:
        changes = _by_name(value, lambda item: item)
        fields: dict[str, Any] = {}
        if INBOX in changes:
            fields["inbox"] = _many(changes.pop(INBOX) or [], self._inbox_event)
        old = self._instance
        changes = {k: v for k, v in changes.items() if v is None or v is not old.ext.get(k)}
        return {**fields, "ext": {name: as_json(item) for name, item in changes.items()}}

    def append(self, value: object) -> dict[str, Any]:
        lists = _by_name(value, _items)
        if INBOX in lists:
            raise ValueError("the inbox takes only events that are sent. Use emit=Send(event)")
        return {"append": {name: items for name, items in lists.items() if items}}

    def totals(self, value: object) -> dict[str, Any]:
        groups = _by_name(value, _amounts)
        return {"totals": {group: amounts for group, amounts in groups.items() if amounts}}

    def _inbox_event(self, value: object) -> Event:
        return value.event if isinstance(value, StoredEvent) else as_event(value)

    def calls(self, value: object) -> dict[str, Any]:
        rulings = _by_name(value, lambda ruling: ruling)
        for call_id in rulings:
            # A mistyped id must not let the call through.
            if not self._instance.messages.call(call_id):
                raise ValueError(f"no call has the id {call_id!r}. Use call.id of state.calls")
        return {"calls": {id: self._ruling(id, x) for id, x in rulings.items() if x is not None}}

    def _ruling(self, call_id: str, value: object) -> Ruling:
        if isinstance(value, Approve):
            seen = self._instance.open_call(call_id)
            return Approved(seen.since if seen else 0, mask(_text(value.by)))
        if isinstance(value, Deny | Hold):
            return type(value)(mask(_text(value.why)))
        call = _expect(value, ToolCall, "Deny(why), Hold(why), Approve(by) or a ToolCall")
        call = replace(call, name=self._compiled.tool_name(call.name))
        if call.name not in self._compiled.tools and not any(
            call.name == each.name for each in self._instance.calls
        ):
            raise ValueError(
                f"there is no tool {call.name!r}. {suggest(call.name, self._compiled.tools)}"
            )
        return Rewrite(call.name, as_json(call.args))

    def emit(self, value: object) -> dict[str, Any]:
        limits = self._compiled.limits
        sends = _many(value, self._outgoing)
        if sends and self._instance.hops >= limits.emit_hops:
            raise ValueError(
                f"this event has already been passed on {self._instance.hops} times "
                f"({limits.cite('emit_hops')}). Look for agents that answer each other"
            )
        return {"emit": sends}

    def _outgoing(self, value: object) -> Outgoing:
        send, i, compiled = _expect(value, Send, "a Send"), self._instance, self._compiled
        event = as_event(send.event)
        event = replace(
            event, source=event.source or compiled.agent.name, time=event.time or moment(i.now)
        )
        if send.tool is not None:
            name = compiled.tool_name(_text(send.tool))
            if send.agent or send.key or send.url or not isinstance(event.data, Mapping):
                raise ValueError("a Send to a tool has no other target, and a dict as its data")
            if name not in compiled.tools:
                raise ValueError(f"there is no tool {name!r}. {suggest(name, compiled.tools)}")
            return Outgoing(event, tool=name)
        if send.url is not None:
            if send.agent or send.key or not _text(send.url).startswith(("http://", "https://")):
                raise ValueError("a Send takes either an http(s) url, or an agent and a key")
            return Outgoing(event, url=mask(send.url), secrets=secrets_in(send.url))
        agent = _text(getattr(send.agent, "name", send.agent) or i.agent)
        if compiled.peers is not None and agent not in compiled.peers:
            raise ValueError(f"there is no agent {agent!r}. {suggest(agent, compiled.peers)}")
        if agent != i.agent and agent in compiled.family:
            agent = compiled.family[agent].names[0]
        for alias in event.aliases:
            compiled.limits.check_key(alias)
        return Outgoing(
            event, agent=agent, key=compiled.limits.check_key(send.key or event.key or i.key)
        )
