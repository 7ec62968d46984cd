"""Events: what the outside world tells an agent."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from .spelling import suggest
from .values import (
    NO_ITEMS,
    NO_KEYS,
    Frozen,
    FrozenDict,
    encode,
    freeze,
    freeze_on_read,
    frozen_list,
    thaw,
)

INBOX = "inbox"


def random_id() -> str:
    return os.urandom(12).hex()


class _Typed(Frozen):
    type: str = "event"


class Event(_Typed, kw_only=True, omit_defaults=False):
    """Something that happened outside.

    An instance takes each `source` and `id` once. `key` and `aliases` say which instance it is
    for; an event that is `pinned` goes to its key whoever holds those aliases, and takes them over.
    `text` is a short rendering for the model, `data` the sender's whole payload, and `facts` what
    every source of its kind reports under the same names. `automated` marks a bot's doing, and
    `trusted` an author, not only a transport, that is vouched for. `echo_of` names the agent
    whose own reply this is; no route takes it back to that agent. No route at all takes one that
    is `for_subscribers`, such as a person's answer to a hook's question.
    """

    id: str = msgspec.field(default_factory=random_id)
    source: str = ""
    key: str | None = None
    aliases: Sequence[str] = NO_ITEMS
    pinned: bool = False
    time: datetime | None = None
    text: str = ""
    data: Any = None
    facts: Mapping[str, Any] = NO_KEYS
    automated: bool = False
    trusted: bool = False
    echo_of: str | None = None
    for_subscribers: bool = False


def as_event(value: object) -> Event:
    """A checked event, as it would come back from the log, from an `Event` or a dict."""
    if isinstance(value, Mapping):
        for name in value.keys() - Event.__struct_fields__:
            raise ValueError(f"An event has no {name!r}. {suggest(name, Event.__struct_fields__)}")
    elif not isinstance(value, Event):
        raise TypeError(f"An event is an Event or a dict, not {type(value).__name__}.")
    event = msgspec.convert(thaw(value), Event)
    return frozen_event(replace(event, data=freeze(event.data)))  # which also checks its depth


def frozen_event(event: Event) -> Event:
    return replace(
        event,
        aliases=frozen_list(event.aliases),
        data=freeze_on_read(event.data),
        facts=freeze(event.facts),
    )


class StoredEvent(FrozenDict[Any]):
    """An event as it appears in `ext`: JSON that remembers its `Event` and its size in bytes."""

    __slots__ = ("event", "size")

    def __init__(self, event: Event) -> None:
        self.event = frozen_event(event)
        super().__init__(asdict(self.event), time=msgspec.to_builtins(event.time))
        self.size = len(encode(self))
