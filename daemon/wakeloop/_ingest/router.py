"""Store each event for every instance that its source's routes pick."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from .._core.errors import WakeloopError
from .._core.events import Event, frozen_event
from .._core.instance import Address
from .._core.values import clean, encode
from .._store.mailbox import BacklogFull, IsAlias, Mailbox
from .._store.redaction import Redaction, RedactionError
from .._tasks import is_ours
from .._usercode import describe, users_traceback
from .delivery_log import DeliveryLog
from .fanout import Fanout
from .rationed_log import RationedLog
from .routes import DEFAULT_KEY, Audience, Route, given_keys, objection
from .sources import PushSource, Source

LINK_MS = 30 * 86_400_000
_MAY_NOT_CREATE = ""  # among the places of a target, and so in the spool. No key of ext is empty

Outcome = Literal["spooled", "stored", "duplicate", "ignored"]

_decoder = msgspec.json.Decoder(Event)


class RouteError(WakeloopError):
    """A route's own function raised."""


class Pick(NamedTuple):
    """What a route makes of an event. Without `keys`, it goes by the event's key and aliases."""

    agent: str
    keys: list[str] | None
    into: str
    audience: Audience = "keys"


class Routed(NamedTuple):
    event: Event
    stored: dict[Address, bool]  # False where it was a duplicate
    spooled: bool = False
    queued: bool = False  # for many instances

    @property
    def outcome(self) -> Outcome:
        if self.spooled:
            return "spooled"
        if self.queued:
            return "stored"
        return "stored" if any(self.stored.values()) else "duplicate" if self.stored else "ignored"


class Router:
    def __init__(
        self, routes: Sequence[Route], mailbox: Mailbox, delivery_log: DeliveryLog | None = None
    ) -> None:
        self.delivery_log = delivery_log
        self.sources: dict[str, Source] = {route.source.name: route.source for route in routes}
        self.push_sources = {n: s for n, s in self.sources.items() if isinstance(s, PushSource)}
        self._routes = routes
        self._mailbox = mailbox
        self._failures = RationedLog()
        self.fanout = Fanout(mailbox, delivery_log)
        mailbox.on_look_back = delivery_log.reached if delivery_log else None
        mailbox.redactions.above = {route.to: route._above for route in routes if route._above}
        mailbox.redactions.by_source = {
            name: method
            for name, source in self.sources.items()
            if (method := getattr(source, "redacted_data", None))
        }

    async def accept(self, source: str, events: Sequence[Event]) -> list[Routed]:
        return await self.store(source, [checked(event, source) for event in events])

    async def store(
        self, source: str, events: Sequence[Event], is_owed: Callable[[Address], bool] | None = None
    ) -> list[Routed]:
        """Store what it can of `checked` events, then raise the first error: some never come again.

        ValueError means that the event is at fault. After any other, sending it again may help.
        An instance that `is_owed` older events is refused new ones.
        """
        routed: list[Routed] = []
        errors: list[Exception] = []
        full: dict[Address, BacklogFull] = {}
        for event in events:
            passes: list[str] = []
            earlier, picks = len(errors), await self.picks(source, event, errors, passes)
            if not (full or is_owed) and (stored := await self._put_by_key(event, picks)):
                routed.append(Routed(event, stored))
                self.note(source, routed[-1], errors[earlier:], passes)
                continue
            stored = {}
            for address, into in (await self.targets(source, event, picks, passes)).items():
                try:
                    if is_owed and is_owed(address):
                        raise self._crowded(address)
                    if address in full:  # or it might overtake the one that was refused
                        errors.append(full[address])
                    else:
                        stored[address] = await self.put(address, event, into)
                except BacklogFull as error:
                    full[address] = error
                    errors.append(error)
                except (ValueError, RedactionError) as error:
                    errors.append(error)
            queued = await self.spread(event, picks, stored, errors, passes)
            routed.append(Routed(event, stored, queued=queued))
            self.note(source, routed[-1], errors[earlier:], passes)
        if errors:
            raise min(errors, key=lambda error: isinstance(error, ValueError))
        return routed

    async def _put_by_key(self, event: Event, picks: Sequence[Pick]) -> dict[Address, bool]:
        """Store the usual event in one call, which also checks that its key is not an alias.

        If this stores nothing, the general way finds the event's instances, or meets its error.
        """
        mailbox = self._mailbox
        if len(picks) != 1 or event.aliases or mailbox.store.shards > 1:
            return {}
        agent, keys, place, audience = picks[0]
        if keys is None and audience == "keys" and not mailbox.names.is_renamed(agent):
            address = Address(agent, event.key or DEFAULT_KEY)
            with suppress(IsAlias, BacklogFull, ValueError, RedactionError):
                return {address: await mailbox.event(address, event, [place], unless_alias=True)}
        return {}

    async def put(
        self, address: Address, event: Event, into: Sequence[str], is_redacted: bool = False
    ) -> bool:
        """Store an event for one of its `targets`."""
        places, create = [each for each in into if each], _MAY_NOT_CREATE not in into
        return await self._mailbox.event(
            address, event, places, is_redacted=is_redacted, create=create
        )

    async def spread(
        self,
        event: Event,
        picks: Sequence[Pick],
        stored: dict[Address, bool],
        errors: list[Exception],
        passes: list[str],
        is_redacted: bool = False,
    ) -> bool:
        """Serve the picks that name no instance, and say whether the event has been queued."""
        groups: dict[tuple[str, Audience], dict[str, None]] = {}
        for pick in picks:
            if pick.audience in ("all", "subscribers"):
                groups.setdefault((pick.agent, pick.audience), {})[pick.into] = None
        queued = False
        for (agent, audience), into in groups.items():
            try:
                redaction = None if is_redacted else self.redaction(agent, audience)
                copy = redaction.event(event) if redaction else event
                if audience == "all":
                    await self.fanout.broadcast(agent, copy, list(into))
                    queued = True
                elif (reached := await self.fanout.publish(agent, copy)) is None:
                    queued = True
                else:
                    stored |= {
                        each: new or stored.get(each, False) for each, new in reached.items()
                    }
                    passes.append(
                        f"No instance of {agent!r} was waiting for it. For an hour, one that "
                        "begins to may still get it"
                    )
            except (BacklogFull, ValueError, RedactionError) as error:
                errors.append(error)
        return queued

    def note(
        self, source: str, routed: Routed, errors: Sequence[Exception], reasons: Sequence[str]
    ) -> None:
        if self.delivery_log is None:
            return
        if routed.queued:
            self.delivery_log.held_up(routed.event, "queued", ())
        if routed.stored or routed.spooled or routed.queued or not errors:
            reasons = () if routed.stored or routed.queued else reasons
            self.delivery_log.took(source, routed.event, routed.outcome, routed.stored, reasons)
        if errors:
            self.delivery_log.held_up(routed.event, "refused", [str(error) for error in errors])

    def _crowded(self, address: Address) -> BacklogFull:
        cite = self._mailbox.limits.cite
        return BacklogFull(
            f"{address} has a full backlog ({cite('pending_inputs')}, {cite('pending_bytes')}), "
            "and older events wait in the spool. Check that it is not paused or failed."
        )

    async def targets(
        self, source: str, event: Event, picks: Sequence[Pick], passes: list[str]
    ) -> dict[Address, list[str]]:
        """An instance takes an event once, so the routes that pick it share one input."""
        if event.pinned and event.key and event.aliases:
            await self._link(source, event.key, event.aliases)
        targets: dict[Address, list[str]] = {}
        mailbox = self._mailbox
        for agent, keys, place, audience in picks:
            for key in [await self._default_key(agent, event)] if keys is None else keys:
                address = await mailbox.names.locate(mailbox.store, Address(agent, clean(key)))
                if audience == "keys":
                    if _MAY_NOT_CREATE in (into := targets.setdefault(address, [])):
                        into.remove(_MAY_NOT_CREATE)
                elif address in targets or await mailbox.store.origin(address):
                    into = targets.setdefault(address, [_MAY_NOT_CREATE])
                else:
                    passes.append(f"{address} does not exist, and its route has create=False")
                    continue
                into += [place] * (place not in into)
        return targets

    def redacts(self, source: str) -> bool:
        """Whether the source has a route to an agent with `redact=`."""
        routes = (route for route in self._routes if route.source.name == source)
        return any(self.redaction(route.to, route._audience) for route in routes)

    def redaction(self, agent: str, audience: Audience) -> Redaction | None:
        redactions = self._mailbox.redactions
        return (redactions.of_subscribers if audience == "subscribers" else redactions.of)(agent)

    async def picks(
        self, source: str, event: Event, errors: list[Exception], passes: list[str]
    ) -> list[Pick]:
        """`errors` gets what routes raise, and `passes` why each of the others picked nobody."""
        if event.echo_of:  # the reply may have been sent before its agent was renamed
            event = replace(event, echo_of=self._mailbox.names.present(event.echo_of))
        picks, timeout = [], self._mailbox.limits.hook_seconds
        for route in self._routes:
            if route.source.name != source:
                continue
            try:
                if reason := await objection(route, event, timeout):
                    passes.append(f"{route!r}: {reason}")
                    continue
                keys = None if route.key is None else await given_keys(route, event, timeout)
            except BaseException as error:
                if is_ours(error):
                    raise
                message, trace = "%r raised on a %r event.\n%s", users_traceback(error)
                self._failures.log(logging.ERROR, message, route, event.type, trace)
                errors.append(
                    RouteError(
                        f"{route!r} raised {describe(error)}. "
                        "Fix its when= or key=, then send the event again."
                    )
                )
                continue
            if route._audience in ("all", "subscribers"):
                picks.append(Pick(route.to, [], route.into, route._audience))
            elif keys == []:
                passes.append(f"{route!r}: key= gave no key")
            else:
                picks.append(Pick(route.to, keys, route.into, route._audience))
        return picks

    async def _default_key(self, agent: str, event: Event) -> str:
        store, key = self._mailbox.store, event.key or DEFAULT_KEY
        names, aliases = self._mailbox.names, () if event.pinned else event.aliases
        if aliases and (linked := await store.linked(names.first(agent), aliases)):
            key, aliases = linked, ()
        return await names.owner(store, agent, [key, *aliases]) or key

    async def _link(self, source: str, key: str, aliases: Sequence[str]) -> None:
        """Learn from a pinned event even if no route wants it.

        An agent that takes only failed runs never sees a pull request being opened, yet that is
        the only delivery which says whose commit a fork's run is for.
        """
        by_key = (r for r in self._routes if r._audience in ("keys", "existing keys"))
        for agent in {r.to for r in by_key if r.source.name == source and r.key is None}:
            await self._mailbox.store.link(self._mailbox.names.first(agent), aliases, key, LINK_MS)


def checked(event: Event, source: str, arrived: datetime | None = None) -> Event:
    """The event with its source's name, once it is certain to read back from the log."""
    if not isinstance(event, Event):
        raise TypeError(f"The source {source!r} gave a {type(event).__name__}, not an Event.")
    envelope = replace(event, source=event.source or source, data=None)
    try:
        sound = frozen_event(_decoder.decode(encode(envelope)))
    except (ValueError, RecursionError) as error:
        raise TypeError(f"The source {source!r} gave an invalid Event: {error}.") from None
    return replace(sound, time=sound.time or arrived, data=event.data)  # large, and any JSON
