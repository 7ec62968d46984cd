"""What a daemon does for the archive, in the background."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

import anyio

from ..._core.errors import StoreError
from ..journal import Journal
from .link.errors import NotNow, Unreachable

if TYPE_CHECKING:
    from .store import RedisStore

log = logging.getLogger("wakeloop")

_LONGEST_PAUSE_SECONDS = 2

Chore = Callable[[], Awaitable[bool | None]]
"""Says whether there is more of it to do at once."""


def chores(
    store: "RedisStore", journal: Journal, after_ms: int
) -> dict[str, Callable[[], Awaitable[None]]]:
    """Tasks that run until cancelled, by name. A slow one delays no other."""

    async def check() -> None:
        await store.archive.reader().objects.check()
        await store.archive.reader().objects.check_writing()

    async def shorten() -> None:
        journal.forget_heavy()
        await store.mover.shorten_long_logs()

    store.on_departure.append(lambda owner: journal.forget(owner.address))
    pause = min(_LONGEST_PAUSE_SECONDS, after_ms / 4000)
    every: dict[str, tuple[Chore, float]] = {
        "archive check": (check, _LONGEST_PAUSE_SECONDS),
        "archiving": (partial(store.mover.move_rested, after_ms), pause),
        "archiving of long logs": (shorten, pause),
        "archive garbage": (store.collector.empty_garbage, _LONGEST_PAUSE_SECONDS),
        "archive survey": (lambda: store.collector.survey_if_due(store.now()), 10),
    }
    return {name: partial(_repeat, store, *each) for name, each in every.items()}


async def _repeat(store: "RedisStore", chore: Chore, pause: float) -> None:
    has_failed = False
    while True:
        has_more = None
        try:
            while not await store.format.upgrade():
                await anyio.sleep(min(pause, 1))
            has_more, has_failed = await chore(), False
        except (Unreachable, NotNow):
            pass  # the engine reports an outage of Redis
        except StoreError as error:
            if not (store.archive.problem or has_failed):  # an outage is logged where it is noticed
                log.warning("%s Retrying.", error)
            has_failed = True
        await anyio.sleep(0 if has_more else pause)
