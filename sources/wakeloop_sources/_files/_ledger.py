"""Which files have been reported, and which have yet to settle."""

from __future__ import annotations

import json
from typing import Literal

from ._folder import File, Stamp

_RESCAN_SECONDS = 30  # network file systems, and a folder that was replaced, give no notice


class Ledger:
    """The files that were reported, which make the cursor, and those that wait to settle."""

    def __init__(self, cursor: str | None, settle: float) -> None:
        kept = json.loads(cursor or "{}")
        self.seen = {name: (Stamp(*stamp), sha256) for name, (stamp, sha256) in kept.items()}
        self.next_scan = 0.0
        self._settle = settle
        self._waiting: dict[tuple[str, Stamp], float] = {}

    def cursor(self) -> str:
        return json.dumps(self.seen, separators=(",", ":"))

    def enter(self, name: str, file: File) -> Literal["created", "changed"] | None:
        before = self.seen.get(name)
        self.seen[name] = file.stamp, file.sha256
        if before is None:
            return "created"
        stamp, sha256 = before
        if sha256:
            return None if sha256 == file.sha256 else "changed"
        # It was there at the first start and never read, so its size and time must tell.
        same = (stamp.size, stamp.modified_ns) == (file.stamp.size, file.stamp.modified_ns)
        return None if same else "changed"

    def forget_all_but(self, stamps: dict[str, Stamp]) -> bool:
        gone = self.seen.keys() - stamps.keys()
        for name in gone:
            del self.seen[name]
        return bool(gone)

    def settled(self, stamps: dict[str, Stamp], now: float) -> list[str]:
        """Unreported files that have stayed as they are for long enough, oldest first.

        One that is not then entered starts its wait again.
        """
        due = {
            (name, stamp): self._waiting.get((name, stamp), now + self._settle)
            for name, stamp in stamps.items()
            if name not in self.seen or self.seen[name][0] != stamp
        }
        self._waiting = {file: when for file, when in due.items() if when > now}
        self.next_scan = min(due.values(), default=now + _RESCAN_SECONDS)
        names = [name for (name, _), when in due.items() if when <= now]
        return sorted(names, key=lambda name: (stamps[name].modified_ns, name))
