"""Take secrets, and what `redact=` finds, out of logged records before they go into a file.

A log may be older than its agent's `redact=`, and what models and hooks write is never redacted.
Every text is mapped except those that are listed here, so a new field is covered from the start.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..._config import mask
from ..._core import records as r
from ..._core.events import INBOX, Event
from ..._core.messages import as_content
from ..._core.subscriptions import Subscription, id_of
from ..._core.values import thaw
from ..._store.redaction import Redaction

# These say what a record is or where it goes, as do the names in `ext`.
_LEFT_ALONE = {
    "account", "accounts", "agent", "aliases", "ancestors", "arrived", "checkpoints",
    "copied_accounts", "except_ids", "forked_from", "hook", "id", "ids", "incarnation", "into",
    "key", "kind", "lineage", "method", "model", "models", "name", "names", "outcome",
    "own_accounts", "patched_model", "patched_tools", "renamed_agents", "renamed_tools", "role",
    "root", "scope", "sender", "since", "source", "sources", "state", "stop_reason", "table",
    "time", "tool", "tool_call_id", "tool_name", "tools", "type", "types", "variant", "window",
}  # fmt: skip
_USERS_DATA = frozenset(("args", "data", "value"))
_BY_NAME = frozenset(("ext", "append", "facts", "sections"))


class Scrubber:
    """For the commits of one instance, in order."""

    def __init__(self, redaction: Redaction) -> None:
        self._redaction = redaction
        self._subscription_ids: dict[str, str] = {}  # an id follows from the facts

    def records(self, records: Sequence[r.Record]) -> list[r.Record]:
        wanted = [record for record in records if not isinstance(record, r.Kept)]
        return msgspec.convert(self.json(wanted), list[r.Record])

    def json(self, value: Any) -> Any:
        return _masked(self._walk(thaw(value)))

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._redaction.text(value)
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if _is_event(value):
            return thaw(self._redaction.event(msgspec.convert(value, Event)))
        if isinstance(value, dict):
            # A provider's `native` data is opaque, and may repeat the text.
            return {name: self._field(name, x) for name, x in value.items() if name != "native"}
        return value

    def _field(self, name: str, value: Any) -> Any:
        if name in _LEFT_ALONE:
            return value
        if name in _USERS_DATA:
            return self._redaction.json(value)
        match name, value:
            case "content", str() | list():
                return thaw(self._redaction.content(as_content(value)))
            case "subscription", str():
                return self._subscription_ids.get(value, value)
            case "subscriptions", dict():
                return {key: each and self._subscription(key, each) for key, each in value.items()}
            case _, dict() if name in _BY_NAME:
                return {key: self._named(key, each) for key, each in value.items()}
        return self._walk(value)

    def _named(self, name: str, value: Any) -> Any:
        has_events = name == INBOX or _is_event(value)
        return self._walk(value) if has_events else self._redaction.json(value)

    def _subscription(self, name: str, old: Any) -> Any:
        new = self._walk(old)
        old_id, new_id = (id_of(name, msgspec.convert(x, Subscription)) for x in (old, new))
        self._subscription_ids[old_id] = new_id
        return new


def _is_event(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == set(Event.__struct_fields__)


def _masked(value: Any) -> Any:
    """A secret goes from ids and keys too."""
    if isinstance(value, dict):
        return {mask(name): _masked(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return mask(value) if isinstance(value, str) else value
