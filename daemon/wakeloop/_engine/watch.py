"""Follow an instance's log until the run that took a message has ended."""

from .._core import records as r
from .._core.instance import Address, Instance
from .._store.journal import Journal, Trimmed

POLL_SECONDS = 0.2  # only another daemon's commits need polling for


class RunWatch:
    """With no `message_id`, it is the next run to end."""

    def __init__(self, journal: Journal, address: Address, after: int, message_id: str | None):
        self.records: list[r.Record] = []  # from the commit that took the message
        self._journal, self._address = journal, address
        self._after, self._message_id = after, message_id

    async def ended(self) -> Instance | None:
        """The instance as it was when that run ended, failed or was paused, if it has."""
        async for entry in self._journal.entries(self._address, self._after):
            self._after, records = entry.seq, r.decode(entry.records)
            if self._message_id is None:
                over = any(isinstance(each, r.Rested | r.Failed | r.Paused) for each in records)
            elif self.records or self._takes_message(records[0]):
                over = entry.status in ("idle", "paused", "failed")
            else:
                continue
            self.records += records
            if over:
                try:
                    loaded = await self._journal.load(self._address, at=entry.seq)
                except Trimmed:
                    loaded = await self._journal.load(self._address)
                return loaded.instance if loaded else None
        return None

    def _takes_message(self, record: r.Record) -> bool:
        return isinstance(record, r.MessageReceived) and record.id == self._message_id
