"""Keep what a sender can cause from flooding the log."""

import logging
import time

log = logging.getLogger("wakeloop")


class RationedLog:
    """Logs up to `burst` lines in each period, and says in the next one how many it left out."""

    def __init__(self, burst: int = 10, seconds: float = 10) -> None:
        self._burst, self._seconds = burst, seconds
        self._count = self._left_out = 0
        self._period_ends = 0.0

    def log(self, level: int, message: str, *args: object) -> bool:
        """Says whether the line was logged."""
        if (now := time.monotonic()) >= self._period_ends:
            self._period_ends, self._count = now + self._seconds, 0
        self._count += 1
        if self._count > self._burst:
            self._left_out += 1
            return False
        more = f" ({self._left_out} more like this were not logged.)" if self._left_out else ""
        self._left_out = 0
        log.log(level, f"{message}%s", *args, more)
        return True
