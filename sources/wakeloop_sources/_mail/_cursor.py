"""How far a folder has been read, in a way that outlasts a renumbering.

A UID means something only under its UIDVALIDITY. So the cursor also keeps marks of the last mails
that it passed, and the latest arrival time. When the server renumbers a folder, either the order
of the mails or their arrival times usually survive, and the marks show which.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec

REMEMBERED = 100


class Entry(NamedTuple):
    """A mail in a folder. Its `mark` does not depend on its number."""

    uid: int
    mark: str
    arrived: int
    size: int


class Cursor(msgspec.Struct, frozen=True):
    mailbox: str
    validity: int
    uid: int = 0
    arrived: int = 0
    recent: tuple[tuple[str, int], ...] = ()
    refused: tuple[int, ...] = ()  # UIDs that were passed unread, and are asked for again

    @classmethod
    def load(cls, stored: str | None, mailbox: str) -> Self | None:
        """None unless it is a cursor for this mailbox."""
        try:
            cursor = msgspec.json.decode(stored or "", type=cls)
        except msgspec.DecodeError:
            return None
        return cursor if cursor.mailbox == mailbox else None

    def dump(self) -> str:
        return msgspec.json.encode(self).decode()

    def past(self, entries: Sequence[Entry], now: int, refused: Sequence[int] = ()) -> Self:
        recent = (*self.recent, *((each.mark, each.arrived) for each in entries))
        return msgspec.structs.replace(
            self,
            uid=max([self.uid, *(each.uid for each in entries)]),
            # One mail that is dated next year must not make all others look old.
            arrived=max([self.arrived, *(min(each.arrived, now) for each in entries)]),
            recent=recent[-REMEMBERED:],
            refused=(*self.refused, *refused),
        )

    def unread(self, folder: Sequence[Entry]) -> list[Entry]:
        """The mails of a whole, renumbered folder that this cursor has not passed."""
        times = dict(self.recent)
        places = [place for place, each in enumerate(folder) if each.mark in times]
        known = [folder[place] for place in places]
        remembered = (mark for mark, _ in self.recent)
        kept_order = (
            bool(known)
            and places[-1] - places[0] == len(places) - 1
            and all(each.mark in remembered for each in known)  # consumes it, so order counts
        )
        kept_times = not known or any(times[each.mark] == each.arrived for each in known)

        def is_new(place: int, entry: Entry) -> bool:
            if entry.mark in times:
                return False
            if kept_order:
                return place > places[-1] or (kept_times and entry.arrived > self.arrived)
            # With neither to go by, a repeat is the lesser harm.
            return entry.arrived >= self.arrived

        return [entry for place, entry in enumerate(folder) if is_new(place, entry)]
