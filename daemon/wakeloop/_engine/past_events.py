"""The events that an instance has taken, read from its log a page at a time.

Before `max_log` drops commits, the events that tools are likely to need are copied into a `Kept`
record. A reply tool finds its pull request, thread or mail there.
"""

from collections import Counter
from collections.abc import AsyncIterator

from .._core import records as r
from .._core.events import Event, frozen_event
from .._core.instance import Address, Instance
from .._core.values import encode
from .._store.journal import Journal

_MOST_KINDS = 32  # a kind is a source and a type
_MOST_OF_A_KIND = 4
_EXTRA_BYTES = 256 * 1024  # for all but the newest of each kind
_EVENT, _KEPT = b'"type":"event"', b'"type":"kept"'  # most commits need no decoding


async def newest_first(journal: Journal, address: Address) -> AsyncIterator[Event]:
    async for _, event in _with_commits(journal, address):
        yield frozen_event(event)


async def _with_commits(journal: Journal, address: Address) -> AsyncIterator[tuple[int, Event]]:
    oldest = 1
    async for entry in journal.backwards(address):
        oldest = entry.seq
        for record in r.decode(entry.records) if _EVENT in entry.records else ():
            if isinstance(record, r.EventReceived):
                yield entry.seq, record.event
    # A second pass, because the log may have been trimmed again during the first.
    for seq, event in await _last_kept(journal, address) if oldest > 1 else ():
        if seq < oldest:
            yield seq, event


async def _last_kept(journal: Journal, address: Address) -> tuple[tuple[int, Event], ...]:
    async for entry in journal.backwards(address):
        for record in r.decode(entry.records) if _KEPT in entry.records else ():
            if isinstance(record, r.Kept):
                return record.events
    return ()


async def to_keep(journal: Journal, i: Instance, last: int) -> r.Kept | None:
    """Of the events up to commit `last`: those still in the inbox, and the newest of each kind."""
    unread = {(stored.event.source, stored.event.id) for stored in i.inbox}
    kept, kinds, room = [], Counter[tuple[str, str]](), _EXTRA_BYTES
    async for seq, event in _with_commits(journal, i.address):
        kind = event.source, event.type
        if seq > last:
            continue
        if (event.source, event.id) not in unread:
            if kind in kinds:
                if kinds[kind] == _MOST_OF_A_KIND or (size := len(encode(event))) > room:
                    continue
                room -= size
            elif len(kinds) == _MOST_KINDS:
                continue
            kinds[kind] += 1
        kept.append((seq, event))
    return r.Kept(tuple(kept)) if kept else None
