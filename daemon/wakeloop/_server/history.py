"""The API's routes about an instance's past."""

import re

import anyio
from aiohttp import web
from msgspec.structs import replace

from .._core.instance import Address
from .._core.values import clean
from .._history.differences import differences
from .._history.event_trace import Search, Whereabouts
from .._history.fork import copy_of, dry_copy_of
from .._history.why import Cause, why
from .._ingest.sources import Rejected
from . import schemas as s
from .call import Call
from .replies import json_reply
from .state_replies import reply_once


async def commit_number(call: Call, given: str) -> int:
    last = (await call.instance()).seq
    seq = last if given == "last" else int(given) if re.fullmatch("[0-9]{1,17}", given) else 0
    if not 0 < seq <= last:
        raise Rejected(404, f"There is no commit {given[:20]!r}: they go from 1 to {last}.")
    return seq


def trimmed(address: Address, seq: int) -> Rejected:
    return Rejected(410, f"The log of {address} no longer reaches commit {seq} (max_log=).")


async def explain_commit(call: Call) -> web.Response:
    """The chain of causes behind a commit, newest first. `seq` may be "last".

    With `ext` or `system`, it starts from whatever last set that key or the system prompt.
    """
    causes = await causes_of(call, call.request.match_info["seq"], call.query(s.WhyQuery))
    return json_reply(s.Causes(causes))


async def causes_of(call: Call, commit: str, query: s.WhyQuery) -> list[Cause]:
    seq = await commit_number(call, commit)
    causes = await why(call.engine.journal, call.address, seq, ext=query.ext, system=query.system)
    if not causes and query.ext is None and not query.system:
        raise trimmed(call.address, seq)
    return await _within_scope(call, causes)


async def _within_scope(call: Call, causes: list[Cause]) -> list[Cause]:
    """The chain, up to where it leaves the caller's scope."""
    for place, cause in enumerate(causes):
        if not await call.reaches(Address(cause.agent, cause.key)):
            return causes[:place]
    return causes


async def explain_event(call: Call) -> web.Response:
    """What became of the events with an id: refused, ignored, spooled, pending or applied.

    With `agent` and `key`, that instance's log is searched too, however old the event is. A scoped
    token learns only of deliveries to its own instances.
    """
    return json_reply(await find_event(call, call.query(s.EventQuery)))


async def find_event(call: Call, query: s.EventQuery) -> Whereabouts:
    service, engine = call.service, call.engine
    also_in = None
    if query.agent and query.key:
        also_in = (await call.about(clean(query.key), query.agent)).address
    elif query.agent or query.key:
        raise Rejected(400, "Pass both `agent` and `key`, or neither.")
    search = Search(
        clean(query.id), query.source, engine.store, engine.journal, service.viewer, engine.limits
    )
    reaches = call.reaches if call.caller.scope else None
    found = await search.run(service.delivery_log, service.router.sources, also_in, reaches)
    for finding in found.findings:
        finding.causes = await _within_scope(call, finding.causes)
    if call.caller.scope and not found.findings:
        found.summary = (
            "No delivery with this id to an instance of this token's is on record. For an older "
            "event, or one from emit, name the agent and the key to search that log."
        )
    return found


async def show_differences(call: Call) -> web.Response:
    """Each patch of a commit, with its hook, its reason and the lines that it removed and added."""
    seq = await commit_number(call, call.request.match_info["seq"])
    before = await call.instance(seq - 1)
    async for entry in call.engine.journal.entries(call.address, seq - 1, seq):
        commit = entry.decoded()
        return json_reply(s.Differences(differences(before, commit)))
    raise trimmed(call.address, seq)


async def fork(call: Call) -> web.Response:
    """Make a paused copy of the state after commit `at`, under the new key `to`.

    A `dry` copy runs no tool and sends nothing. Its calls get the original's recorded results, or
    wait for a `result`. Its model calls are real, and are paid for. A copy of a dry one is dry.
    """
    body = await call.body(s.ForkBody)
    original, copy = await call.instance(body.at), await call.about(body.to)
    address, forking = copy.own_address, call.service.forking
    taken = Rejected(409, f"{address} exists already. Choose another key, or remove it first.")
    if address in forking:
        raise taken
    forking.add(address)
    try:
        if await call.engine.store.origin(address):
            raise taken
        is_dry = body.dry or original.dry
        forked, *more = dry_copy_of(original) if is_dry else (copy_of(original),)
        await call.engine.mailbox.fork(address, replace(forked, by=call.caller.by()), *more)
        if not is_dry:
            services = call.engine.services
            with anyio.CancelScope(shield=True):  # the fork exists, whether or not its client waits
                await services.persist(services.storages.copy, original, address)
    finally:
        forking.remove(address)
    return await reply_once(copy, 0, lambda _: True)
