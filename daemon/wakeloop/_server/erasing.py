"""`POST /v1/agents/{agent}/erase`: remove instances, their descendants, and their traces.

It notes in Redis whom it has found before it removes anyone, and forgets that last. So the same
request, sent again after a kill, finishes the job.
"""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import web
from msgspec.structs import replace

from .._core.events import Event
from .._core.instance import Address, Instance
from .._core.values import clean
from .._history.family import Family, Named, Relation
from .._ingest.delivery_log import Note
from .._ingest.sources import Rejected
from .._store.base import ArchiveDown, Owner
from .._store.journal import Trimmed, Unreadable
from .._store.redis.erasing import InFeed, Traces, Unfinished
from .._store.shared import Writer
from .call import Call
from .replies import json_reply
from .service import Service


class EraseBody(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None
    prefix: str | None = None
    dry_run: bool = False


class ErasedInstance(msgspec.Struct):
    agent: str
    key: str
    relation: Relation


class Erased(msgspec.Struct):
    """`instances` includes those that were removed before, if they have left traces.

    `warnings` says what could not be removed yet.
    """

    instances: list[ErasedInstance]
    feed_entries: int = 0
    dead_letters: int = 0
    delivery_notes: int = 0
    shared_entries: int = 0
    warnings: list[str] = []


async def erase(call: Call) -> web.Response:
    """Remove the instance `key`, or all whose key has a `prefix`, with their sub-agents and forks.

    Their feed entries, dead letters, delivery notes and archived objects go too, as does what they
    wrote in shared tables. With `dry_run`, it only lists the instances and counts the shared
    entries. If it is cut short, send it again.
    """
    body = await call.body(EraseBody)
    if (body.key is None) == (body.prefix is None) or not (key := body.key or body.prefix):
        raise Rejected(400, 'Send either {"key": ...} or {"prefix": ...}, which cannot be empty.')
    store, names = call.engine.store, call.engine.names
    traces = Traces(store)
    agents = {*call.engine.agents, *await traces.agents()}
    if (agent := call.request.match_info["agent"]) not in agents:  # the app need not have it
        call.known_agent(agent)
    named = Named(tuple(sorted(names.stored(agent))), clean(key), is_prefix=body.key is None)

    family = Family(traces, call.engine.journal, names, named)
    unfinished = Unfinished(traces, named)
    family.recall(await unfinished.owners())
    await family.search(agents)
    erased = Erased([])
    if family.members and not body.dry_run:
        await store.require_current_format()
        await _remove_instances(call.service, family, agents, unfinished)
        erased = await _remove_traces(call.service, traces, family)
    members = {address for address in family.addresses if await family.has(address)}
    is_theirs = partial(_is_among, named, members)
    erased.shared_entries = await store.tables.erase(is_theirs, body.dry_run)
    if not body.dry_run:
        await unfinished.clear()
    relations = {
        (names.present(agent), key): relation
        for ((agent, key), _), relation in family.members.items()
    }
    erased.instances = [ErasedInstance(*each, relations[each]) for each in sorted(relations)]
    return json_reply(erased)


def _is_among(named: Named, members: Collection[Address], writer: Writer) -> bool:
    """An entry outlives its writer, so that may be gone without any other trace."""
    address = Address(writer.agent, writer.key)
    return address in members or named.has(address) or named.has(Address(*writer.root or address))


async def _remove_instances(
    service: Service, family: Family, agents: Collection[str], unfinished: Unfinished
) -> None:
    """One that is at work may start a sub-agent as it goes, so the search is repeated."""
    done = set[Owner]()
    while found := family.members.keys() - done:
        await unfinished.add(found)
        for owner in sorted(found):
            await _remove(service, owner, is_child=family.members[owner] == "sub-agent")
        done |= found
        await family.search(agents, only_children=True)


async def _remove(service: Service, owner: Owner, is_child: bool) -> None:
    """A parent that stays is told. Children are not: an input would make them again."""
    engine, instance = service.engine, Instance(*owner.address, owner.incarnation)
    origin = await engine.store.origin(owner.address)
    if origin and origin.incarnation != owner.incarnation:
        return
    await service.intake.spool.end_all_waits(owner.address)
    if not is_child and "/" in owner.address.key:  # it may be a sub-agent that was named
        with suppress(Unreadable, Trimmed, ArchiveDown):
            if loaded := await engine.journal.load(owner.address):
                answers = (send for send in loaded.instance.outbox if send.incarnation)
                instance = replace(loaded.instance, children={}, outbox=tuple(answers))
    await engine.retention.remove(instance)


async def _remove_traces(service: Service, traces: Traces, family: Family) -> Erased:
    def is_theirs(entry: InFeed) -> bool:
        # The entry of a deletion has no content, and tells readers to drop their own copies.
        return (entry.address, entry.incarnation) in family.members and not entry.is_deletion

    addresses = {address for address in family.addresses if await family.has(address)}
    await traces.drop_links(addresses)
    notes = await _notes_about(service, addresses)
    await _drop_recent_events(service, addresses, notes)
    erased = Erased(
        [],
        feed_entries=await traces.drop_from_feed(is_theirs),
        dead_letters=await traces.drop_dead_letters(addresses),
        delivery_notes=await traces.drop_notes(notes),
    )
    for obstacle in await traces.rewrite_feeds(family.addresses):
        erased.warnings.append(
            f"The feed's entries cannot be read any more, but since {obstacle}, their bytes stay "
            "in Redis and its files until the feed is trimmed past them."
        )
    if count := await service.engine.store.unremoved():
        erased.warnings.append(
            f"The archive still has objects of {count:,} removed instance(s). "
            "They go as soon as it can be reached."
        )
    return erased


async def _drop_recent_events(
    service: Service, addresses: Collection[Address], notes: list[bytes]
) -> None:
    """Of those kept for new subscriptions: each that went to one of these, or has its key."""
    ids = {(n.source, n.id) for n in (msgspec.json.decode(each, type=Note) for each in notes)}
    keys, engine = {address.key for address in addresses}, service.engine

    def is_theirs(body: bytes) -> bool:
        event = msgspec.json.decode(body, type=Event)
        return event.key in keys or (event.source, event.id) in ids

    for agent in {engine.names.first(address.agent) for address in addresses}:
        await engine.store.audiences.forget(agent, is_theirs)


async def _notes_about(service: Service, addresses: Collection[Address]) -> list[bytes]:
    """Every note of each delivery that went to one of these."""
    await service.delivery_log.wait_for_all()
    stored = await service.engine.store.deliveries.find(b"", ())
    notes = {each: msgspec.json.decode(each, type=Note) for each in stored}
    theirs = {
        (note.source, note.id)
        for note in notes.values()
        if any((agent, key) in addresses for agent, key, _ in note.targets)
    }
    return [each for each, note in notes.items() if (note.source, note.id) in theirs]
