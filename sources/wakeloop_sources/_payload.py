"""Read a sender's JSON, in which any field may be missing, null or of a new type."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from wakeloop import Rejected


class Payload:
    """`payload["a"]["b"]` never raises; `.text`, `.number` and `.items` give a value or nothing."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, name: str) -> Payload:
        return Payload(self.value.get(name) if isinstance(self.value, dict) else None)

    def __bool__(self) -> bool:
        return self.value is not None and self.value != ""

    @property
    def text(self) -> str | None:
        return self.value or None if isinstance(self.value, str) else None

    @property
    def number(self) -> int | None:
        return self.value if type(self.value) is int else None

    @property
    def items(self) -> list[Payload]:
        return [Payload(item) for item in self.value] if isinstance(self.value, list) else []


def as_object(value: Any, sender: str) -> Payload:
    if not isinstance(value, dict):
        raise Rejected(400, f"The body is not a JSON object, as every delivery from {sender} is.")
    return Payload(value)


def content_id(*values: Any) -> str:
    """An id for a sender that gives none. Spacing, key order and escapes do not change it."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def clip(text: str | None, length: int) -> str:
    text = (text or "").replace("\r\n", "\n").strip()
    return text if len(text) <= length else f"{text[:length]}… (cut)"


def first_line(text: str | None) -> str:
    return clip((text or "").strip().partition("\n")[0], 200)


def words(*parts: object) -> str:
    return " ".join(str(part) for part in parts if part)


def lines(*parts: object) -> str:
    return "\n".join(str(part) for part in parts if part)
