"""What became of an event: whether it arrived, where it went, and what it is waiting for."""

from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import Literal

import msgspec

from .._config import Limits
from .._core import records as r
from .._core.events import Event
from .._core.instance import Address, Instance
from .._core.state import moment
from .._core.subscriptions import id_of
from .._core.values import encode
from .._engine.queue import inbox_is_full
from .._ingest.delivery_log import DeliveryLog, Note, Outcome
from .._store.base import Entry, Inputs
from .._store.journal import Journal
from .._store.mailbox import event_id, match_id
from .viewer import Viewer
from .why import Cause, why

Fate = Literal["refused", "duplicate", "ignored", "spooled", "queued", "pending", "applied", "gone"]

_TELLING: tuple[Fate, ...] = ("pending", "applied", "gone")


class Finding(msgspec.Struct):
    time: datetime
    source: str
    type: str | None
    outcome: Fate
    text: str
    agent: str | None = None
    key: str | None = None
    seq: int | None = None
    causes: list[Cause] = []


class Whereabouts(msgspec.Struct):
    id: str
    summary: str
    findings: list[Finding]


class Search:
    """For the events with one id, from any source or from the given one."""

    def __init__(
        self,
        id: str,
        source: str | None,
        store: Inputs,
        journal: Journal,
        viewer: Viewer,
        limits: Limits,
    ) -> None:
        self._id, self._source, self._store = id, source, store
        self._journal, self._viewer, self._limits = journal, viewer, limits

    async def run(
        self,
        delivery_log: DeliveryLog,
        sources: Iterable[str],
        also_in: Address | None,
        reaches: Callable[[Address], Awaitable[bool]] | None = None,
    ) -> Whereabouts:
        """With `reaches`, it tells only of deliveries to the instances that this accepts."""
        notes = await delivery_log.find(self._id, sources)
        notes = [note for note in notes if self._source in (None, note.source)]
        notes = await _within(notes, reaches) if reaches else notes
        # A sender that tries again and again is told the same each time. The last stands for all.
        latest = {(n.source, n.outcome, *n.reasons): n for n in notes if n.outcome != "stored"}
        if any(note.targets for note in notes):  # it has left the queue, but for those with reasons
            latest = {each: n for each, n in latest.items() if n.outcome != "queued" or n.reasons}
        findings = [_noted(note) for note in latest.values()]

        reached: dict[tuple[Address, str], Note] = {}
        for note in notes:
            for agent, key, _ in note.targets:
                reached.setdefault((Address(agent, key), note.source), note)
        findings += [await self._follow(address, note) for (address, _), note in reached.items()]
        unnoted = also_in and all(address != also_in for address, _ in reached)
        if also_in and unnoted and (found := await self._applied(also_in, self._source)):
            findings.append(found)

        if not findings:
            return Whereabouts(self._id, _unknown(await delivery_log.since(), also_in), [])
        findings.sort(key=lambda finding: finding.time)
        return Whereabouts(self._id, _summary(findings, notes), findings)

    async def _follow(self, address: Address, note: Note) -> Finding:
        # In this order, since an input that stops being pending is in the log from then on.
        instance = await self._viewer.state(address)
        inputs = [event_id(address, note.source, self._id)]
        for each in instance.subscriptions.items() if instance else ():
            inputs.append(match_id(address, id_of(*each), note.source, self._id))
        places = [await self._store.place(address, input) for input in inputs]
        ahead = min((place for place in places if place is not None), default=None)
        if ahead is None and (found := await self._applied(address, note.source)):
            return found
        outcome: Fate = "gone"
        if instance is None:
            text = f"It was stored for {address}, which has been deleted since."
        elif ahead is None:
            text = (
                f"It was stored for {address}, whose log no longer has it: the log was trimmed "
                "(max_log=), or the instance was deleted and made again."
            )
        else:
            outcome = "pending"
            place = f", behind {ahead} other input(s)" if ahead else ""
            text = f"It is pending for {address}{place}. {self._obstacle(instance)}"
        return Finding(moment(note.time), note.source, note.type, outcome, text, *address)

    def _obstacle(self, i: Instance) -> str:
        limits = self._limits
        if i.held:
            state = "has failed" if i.failure else "is paused"
            return f"The instance {state} ({i.status_reason}). `wakeloop resume` lets it go on."
        if inbox_is_full(i, limits):
            cited = f"{limits.cite('inbox_events')}, {limits.cite('inbox_bytes')}"
            return f"Its inbox is full ({cited}). A hook such as deliver() must empty it."
        return "Nothing holds it back. If it stays, check that a daemon runs this agent."

    async def _applied(self, address: Address, source: str | None) -> Finding | None:
        written = b'"id":' + encode(self._id)
        ignored = None  # by one subscription, though an earlier commit may have taken it
        async for entry in self._journal.backwards(address):
            match r.decode(entry.records)[0] if written in entry.records else None:
                case r.EventReceived(event=event) as record if self._is_it(event, source):
                    return await self._described(address, entry, record)
                case r.Matched(event=event) if self._is_it(event, source):
                    return await self._matched(address, entry, event)
                case r.Ignored(input=r.Matched(event=e), why=why) if self._is_it(e, source):
                    text = f"It reached {address} in commit {entry.seq}, but {why}."
                    time = moment(entry.time)
                    ignored = Finding(time, e.source, e.type, "applied", text, *address, entry.seq)
        return ignored

    def _is_it(self, event: Event, source: str | None) -> bool:
        return event.id == self._id and source in (None, event.source)

    async def _matched(self, address: Address, entry: Entry, event: Event) -> Finding:
        text = f"It matched a subscription of {address} in commit {entry.seq}."
        if not any(isinstance(record, r.Patched) for record in r.decode(entry.records)):
            text += " No hook acted on it: check the hook's when=."
        causes = await why(self._journal, address, entry.seq)
        time = moment(entry.time)
        return Finding(time, event.source, event.type, "applied", text, *address, entry.seq, causes)

    async def _described(self, address: Address, entry: Entry, record: r.EventReceived) -> Finding:
        event, i = record.event, await self._viewer.state(address)
        into = " and ".join(f"ext.{name}" for name in record.into)
        text = f"It was applied to {address} in commit {entry.seq}, into {into}."
        if i and any((e.event.source, e.event.id) == (event.source, event.id) for e in i.inbox):
            text += " It is still in the inbox: no hook, such as deliver(), has taken it yet."
        causes = await why(self._journal, address, entry.seq)
        time = moment(entry.time)
        return Finding(time, event.source, event.type, "applied", text, *address, entry.seq, causes)


async def _within(notes: list[Note], reaches: Callable[[Address], Awaitable[bool]]) -> list[Note]:
    """Their reasons and counts are left out, since those may be about other instances."""
    kept = []
    for note in notes:
        if targets := [each for each in note.targets if await reaches(Address(*each[:2]))]:
            outcome: Outcome = "stored" if any(new for *_, new in targets) else "duplicate"
            kept.append(Note(note.id, note.time, note.source, outcome, note.type, targets))
    return kept


def _noted(note: Note) -> Finding:
    reasons = " ".join(each if each.endswith(".") else f"{each}." for each in note.reasons)
    outcome: Fate = "duplicate" if note.outcome == "stored" else note.outcome
    text = {
        "refused": f"It was refused{f' with {note.status}' if note.status else ''}.",
        "duplicate": "It was a duplicate: an instance takes each source and id once.",
        "ignored": "No route wanted it.",
        "queued": "It was queued for many instances, to be delivered in the background.",
        "spooled": "It went to a daemon's spool, to be forwarded from there.",
    }[outcome]
    said = f"{text} {reasons}".rstrip()
    return Finding(moment(note.time), note.source, note.type or None, outcome, said)


def _summary(findings: list[Finding], notes: list[Note]) -> str:
    """Where it is now matters more than what happened on its way."""
    reached = [each for each in findings if each.agent]
    told = min(reached, key=lambda each: _TELLING.index(each.outcome)) if reached else findings[-1]
    others = len(reached) - 1 + max((note.others for note in notes), default=0)
    more = f" It also went to {others} other instance(s)." if others > 0 else ""
    again = any(each.outcome == "duplicate" for each in findings) and reached
    return told.text + more + (" It came again, which changed nothing." if again else "")


def _unknown(since: int | None, also_in: Address | None) -> str:
    reach = f" since {moment(since):%Y-%m-%d %H:%M} UTC" if since else ""
    log = (
        f"The log of {also_in} does not have it either."
        if also_in
        else "For an older event, or one from emit, name the agent and the key to search that log."
    )
    return (
        f"No delivery with this id is on record{reach}. Check the sender's URL and what it was "
        "answered. The id is the one in that answer, and one that was refused may have had none: "
        f"the console's overview lists refusals. {log}"
    )
