"""Open the store for a daemon, even while a Redis that it has used before is away.

Such a daemon can spool what senders would never repeat. One whose address has never worked stops
instead, as that is more likely a mistake than an outage.
"""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

from ..._config import Limits
from ..._core.errors import SetupError, StoreError
from .attachment import Attachment
from .link import Link, public_url
from .link.errors import NotNow, Unreachable
from .preflight import Server, inspect
from .store import RedisStore


async def open_store(
    url: str,
    namespace: str,
    limits: Limits,
    shards: int | None,
    replicas: int,
    data_dir: Path,
    archive: str | None = None,
) -> RedisStore:
    note = data_dir / f"redis-{quote(namespace, safe='')}"  # "SHARDS ADDRESS"
    try:
        store = await RedisStore.open(
            url, namespace, limits, shards, replicas, archive=archive, must_name_archive=True
        )
    except (Unreachable, NotNow) as error:
        if (known := _shards_in(note, url)) is None or shards not in (None, known):
            raise
        attachment = Attachment(namespace, archive)
        link = Link(url, replicas, partial(_require_fit, url, namespace, known, attachment))
        warning = f"{error} It has been used before, so webhooks are spooled until it is back."
        server = Server("Redis is away", known, time.time_ns() // 1_000_000, [warning])
        return RedisStore(link, namespace, server, limits, attachment)
    if _shards_in(note, url) != store.shards:
        with suppress(OSError):  # a daemon with no data directory has no spool either
            note.write_text(f"{store.shards} {public_url(url)}\n")
    return store


def _shards_in(note: Path, url: str) -> int | None:
    with suppress(OSError, ValueError):
        shards, _, address = note.read_text().strip().partition(" ")
        return int(shards) if address == public_url(url) and int(shards) > 0 else None
    return None


async def _require_fit(url: str, namespace: str, shards: int, archive: Attachment) -> None:
    """The checks that were put off. Until they pass, the store is as good as away."""
    link = Link(url)
    try:
        await inspect(link, namespace, shards)
        await archive.attach(link)
    except SetupError as error:
        raise StoreError(str(error)) from None
    finally:
        await link.close()
