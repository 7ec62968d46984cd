"""Raise a namespace to the current format, once no daemon that reads only an earlier one runs.

A daemon checks the format only when it starts, so those of format 1 must have stopped before
anything of format 2 is written. Each that runs agents listens to the hints, and until the format
is raised no other does. Should one be cut off just then, `seq_text` in _shared.lua keeps it out.
"""

import logging

from ..._core.errors import StoreError
from ..._core.records import FORMAT
from .link import Link, fields
from .link.errors import NotNow, Unreachable

log = logging.getLogger("wakeloop")

_RECONNECT_SECONDS = 5  # for old daemons to come back after Redis has restarted


class Format:
    def __init__(self, link: Link, meta: str, hints: str) -> None:
        self.is_current = False
        self._link, self._meta, self._hints = link, meta, hints
        self._has_waited = False

    async def upgrade(self) -> bool:
        """Says whether the format is the current one now."""
        if self.is_current:
            return True
        old_daemons = await self._count_old_daemons()
        # Read after the count, which includes new daemons once another has raised the format.
        if int(await self._link.call("HGET", self._meta, "format") or FORMAT) < FORMAT:
            if old_daemons or await self._may_be_reconnecting():
                self._say_waiting(old_daemons)
                return False
            await self._link.script("set_format", [self._meta], [FORMAT])
            log.info("The namespace has format %d now. Earlier releases cannot open it.", FORMAT)
        self.is_current = True
        return True

    async def require_current(self) -> None:
        if not await self.upgrade():
            raise StoreError(
                "Daemons of an earlier release are still running, and could not read this. "
                "Try again when they have stopped."
            )

    async def _count_old_daemons(self) -> int:
        try:
            counts = await self._link.call_primaries("PUBSUB", "NUMSUB", self._hints)
        except (Unreachable, NotNow):
            raise
        except StoreError:  # a Redis that forbids the command
            return 0
        return sum(int(count) for _, count in counts.values())

    async def _may_be_reconnecting(self) -> bool:
        if not self._has_waited:
            return False
        primaries = (await self._link.call_primaries("INFO", "server")).values()
        ages = (int(fields(info).get("uptime_in_seconds", 10**9)) for info in primaries)
        return min(ages) < _RECONNECT_SECONDS

    def _say_waiting(self, old_daemons: int) -> None:
        if not self._has_waited:
            self._has_waited = True
            log.warning(
                "%d daemon(s) of an earlier release run this namespace's agents. This one takes "
                "events and API calls, and runs agents as soon as the last of those has stopped.",
                old_daemons,
            )
