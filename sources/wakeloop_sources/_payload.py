"""Read a sender's JSON, in which any field may be missing, null or of a new type."""

from __future__ import annotations

import hashlib
import json
from datetime import UTC, datetime
from typing import Any, overload

import msgspec

from wakeloop import Rejected, Request

_LONGEST_KEY_BYTES = 512  # the daemon's default
_KEPT_KEY_BYTES = 400


class Payload(msgspec.Struct, eq=False):
    """`payload["a"]["b"]` never raises; `.text`, `.number` and `.items` give a value or nothing."""

    value: Any

    def __getitem__(self, name: str) -> Payload:
        if isinstance(self.value, dict) and name in self.value:
            return Payload(self.value[name])
        return NOTHING

    def __bool__(self) -> bool:
        return self.value is not None and self.value != ""

    @property
    def text(self) -> str | None:
        return self.value or None if isinstance(self.value, str) else None

    @property
    def number(self) -> int | None:
        return self.value if type(self.value) is int else None

    @property
    def label(self) -> str | None:
        """Text or a whole number, as text: senders write ids either way."""
        return self.text if self.number is None else str(self.number)

    @property
    def serial(self) -> int | None:
        """A number that counts something, also where it is written as text or as `12.0`."""
        if not isinstance(self.value, (str, int, float)):
            return None
        digits = str(self.value).removesuffix(".0")
        return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 20 else None

    @property
    def time(self) -> datetime | None:
        """An RFC 3339 time, or seconds since 1970."""
        try:
            if self.number is not None:
                return datetime.fromtimestamp(self.number, UTC)
            time = datetime.fromisoformat((self.text or "").upper())
            return time.astimezone(UTC) if time.tzinfo else None
        except (ValueError, OverflowError, OSError):
            return None

    @property
    def labels(self) -> dict[str, str]:
        """An object's fields that have a `label`, in order of name."""
        names = sorted(self.value) if isinstance(self.value, dict) else []
        return {name: label for name in names if (label := self[name].label)}

    @property
    def fields(self) -> dict[str, Payload]:
        return {name: self[name] for name in self.value} if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list[Payload]:
        return [Payload(item) for item in self.value] if isinstance(self.value, list) else []


class _Nothing(Payload):
    """Most of what a source looks for is not there."""

    text = number = serial = None

    def __getitem__(self, name: str) -> Payload:
        return self

    def __bool__(self) -> bool:
        return False


NOTHING = _Nothing(None)


def as_object(value: Any, sender: str) -> Payload:
    if not isinstance(value, dict):
        raise Rejected(400, f"The body is not a JSON object, as every delivery from {sender} is.")
    return Payload(value)


def is_form(request: Request) -> bool:
    """The label alone proves nothing, because `curl -d` puts it on JSON too."""
    labelled = request.content_type == "application/x-www-form-urlencoded"
    return labelled and not request.text().lstrip().startswith("{")


@overload
def short_key(key: str) -> str: ...
@overload
def short_key(key: None) -> None: ...
def short_key(key: str | None) -> str | None:
    """The key or, if it is too long for an instance, its start and a hash of the whole."""
    if key is None or len(key.encode()) <= _LONGEST_KEY_BYTES:
        return key
    return f"{key.encode()[:_KEPT_KEY_BYTES].decode(errors='ignore')}~{content_id(key)}"


def content_id(*values: Any) -> str:
    """An id for a sender that gives none. Spacing, key order and escapes do not change it."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def clip(text: str | None, length: int) -> str:
    text = (text or "").replace("\r\n", "\n").strip()
    return text if len(text) <= length else f"{text[:length]}… (cut)"


def first_line(text: str | None) -> str:
    return clip((text or "").strip().partition("\n")[0], 200)


def words(*parts: object) -> str:
    return " ".join(map(str, filter(None, parts)))


def lines(*parts: object) -> str:
    return "\n".join(map(str, filter(None, parts)))
