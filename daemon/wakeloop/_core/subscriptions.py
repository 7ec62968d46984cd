"""Which events an instance has asked for, and the terms by which an index finds it.

A subscription has a topic for each of its sources and types: a sorted run of terms. An event can
match only if it has every term of one topic. The terms' digests are part of the stored format.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import force_setattr

from .events import Event
from .values import NO_KEYS, Frozen, encode, freeze

Fact = str | int | float | bool


class Subscription(Frozen, kw_only=True):
    """Asks for events that no route need send to the instance. Set it with `Patch(subscriptions=)`.

    Attributes:
        sources: The names of sources that a hook of the agent lists in its `sources=`.
        types: Globs, one of which the event's type must match.
        facts: Values that the event's facts must all have. They are compared as text, and a fact
            that is a list must contain the value. `key` is the event's key, and the top-level
            fields of `data` stand in for the facts of an event that has none.
        since: Also take the events that have arrived since this time, up to an hour ago.
        except_ids: The ids of events to leave out.
    """

    sources: Sequence[str]
    types: Sequence[str] = ("*",)
    facts: Mapping[str, Fact] = NO_KEYS
    since: datetime | None = None
    except_ids: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("sources", "types", "except_ids"):
            given = getattr(self, name)
            force_setattr(self, name, (given,) if isinstance(given, str) else tuple(given))
        force_setattr(self, "facts", freeze(dict(self.facts)))

    def matches(self, event: Event) -> bool:
        """Whether it asks for this event, whenever that arrived."""
        return (
            event.source in self.sources
            and any(fnmatchcase(event.type, glob) for glob in self.types)
            and event.id not in self.except_ids
            and {(name, _text(value)) for name, value in self.facts.items()} <= set(_facts(event))
        )


def _text(value: Fact) -> str:
    if isinstance(value, float) and value.is_integer():  # some models write 7 as 7.0
        value = int(value)
    return value if isinstance(value, str) else encode(value).decode()


def _facts(event: Event) -> Iterator[tuple[str, str]]:
    facts: Any = event.facts or (event.data if isinstance(event.data, Mapping) else {})
    for name, value in {"key": event.key, **facts}.items():
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Fact):
                yield name, _text(item)


def _digest(*parts: object) -> str:
    return hashlib.blake2b(encode(parts), digest_size=6).hexdigest()


def start_ms(subscription: Subscription) -> int:
    return round(subscription.since.timestamp() * 1000) if subscription.since else 0


def id_of(name: str, subscription: Subscription) -> str:
    """Tells it from the instance's other subscriptions, and from an earlier one of its name."""
    s = subscription
    return _digest(name, s.sources, s.types, sorted(s.facts.items()), start_ms(s))


def topics_of(subscriptions: Mapping[str, Subscription]) -> list[str]:
    """Each is TERMS/ID."""
    topics = set()
    for name, each in subscriptions.items():
        facts = [_digest("fact", fact, _text(value)) for fact, value in each.facts.items()]
        for source in each.sources:
            for glob in each.types:
                terms = sorted([_digest("type", source, _stem(glob)), *facts])
                topics.add(f"{''.join(terms)}/{id_of(name, each)}")
    return sorted(topics)


def _stem(glob: str) -> str:
    """A plain type, or else the whole words before a glob's first wildcard, with their dots."""
    literal, *wild = re.split(r"[*?\[]", glob)
    return literal[: literal.rfind(".") + 1] if wild else literal


def terms_of(event: Event) -> list[str]:
    stems = ["", event.type, *(event.type[: dot.end()] for dot in re.finditer(r"\.", event.type))]
    types = (_digest("type", event.source, stem) for stem in stems)
    return sorted({*types, *(_digest("fact", *fact) for fact in _facts(event))})


def described(subscription: Subscription) -> str:
    facts = ", ".join(f"{name}={_text(value)}" for name, value in subscription.facts.items())
    types, sources = " or ".join(subscription.types), " or ".join(subscription.sources)
    return f"an event {types} from {sources}" + f" with {facts}" * bool(facts)
