"""What it means for a value of `ext` to match a search, in every store."""

import re
from collections.abc import Sequence

import msgspec

from .._core.errors import StoreError

Where = Sequence[tuple[str, str]]
"""Keys of `ext`, each with a text that must find its value."""

LARGEST_VALUE = 256 * 1024  # bytes of JSON. Redis does nothing else while it indexes one

_JSON = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(text))


class IndexBuilding(StoreError):
    """A search would miss instances that are older than its index."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The index of ext.{name} is still being built. Try again shortly.")


def texts_of(json: bytes) -> set[str]:
    """The texts that find a value: a string itself, a number or a boolean as JSON writes it, and
    42.0 as 42 too. A list is found by each such item. Nothing finds null or an object.
    """
    value, texts = _JSON.decode(json) if len(json) <= LARGEST_VALUE else None, set()
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str):
            texts.add(item)
        elif isinstance(item, int | msgspec.Raw):
            text = msgspec.json.encode(item).decode()
            texts |= {text, re.sub(r"\.0$", "", text)}
    return texts
