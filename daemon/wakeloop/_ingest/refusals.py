"""A short, capped note of each refusal. Nothing of the body is kept."""

from contextlib import suppress

from .._core.errors import StoreError
from .._core.values import encode
from .._store.base import Store


async def note_refusal(store: Store, source: str, status: int, cause: str) -> None:
    note = {"time": store.now(), "source": source[:100], "status": status, "cause": cause[:300]}
    with suppress(StoreError):
        await store.note_refusal(encode(note))
