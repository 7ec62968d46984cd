"""One authorised request to the API, and the things that most handlers need from it."""

import logging
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import TypeVar

import msgspec
from aiohttp import web

from .._agent.agent import Agent
from .._core.instance import Address, Instance
from .._core.messages import ToolCall
from .._core.state import State
from .._ingest.sources import Rejected
from .._store.journal import Trimmed, Unreadable
from .access import READERS, REVIEWERS, Caller, TokenRole
from .bodies import read_request
from .census import Census
from .chat_view import vetted, visible_state
from .schemas import WindowQuery
from .scoped_census import ScopedCensus
from .service import SERVICE

T = TypeVar("T")
log = logging.getLogger("wakeloop")


class Call:
    """`address` is within the caller's scope, and `view` has only what its role may see."""

    def __init__(self, request: web.Request, caller: Caller) -> None:
        self.request, self.caller = request, caller
        self.service = request.app[SERVICE]
        self.engine = self.service.engine
        self._agent = request.match_info.get("agent")
        self._is_in_scope = caller.scope is None
        self._stored_as: str | None = None  # the agent's name in the instance's address
        # A browser folds the path segments . and .., so the key may come in the query instead.
        self._key = request.match_info.get("key")
        if self._key is not None:
            self._key = request.query.get("key", self._key)

    async def about(self, key: str | None, agent: str | None = None) -> "Call":
        """The same request, for another instance. It is refused if that is out of scope."""
        other = Call(self.request, self.caller)
        other._agent, other._key = self._agent if agent is None else agent, key
        await other.locate()
        return other

    async def locate(self) -> None:
        """Find under which of a renamed agent's names the instance is stored, if it is in scope."""
        if self._agent is None or self._key is None:
            return
        names, store = self.engine.names, self.engine.store
        if self.caller.scope is None and len(names.stored(self._agent)) == 1:
            return
        found = await names.locate(store, self._unchecked_address())
        if not await self.reaches(found):
            raise self.out_of_scope()
        self._stored_as, self._is_in_scope = found.agent, True

    async def reaches(self, address: Address) -> bool:
        """Whether the instance that is stored there, if any, is within the caller's scope."""
        scope = self.caller.scope
        return scope is None or await self.service.reach.includes(scope, address)

    async def may_stream(self, address: Address) -> bool:
        """Whether the caller may see an answer as it is written, which is before any hook has."""
        if (scope := self.caller.scope) and self.caller.sees_only_chat:
            above = () if self.service.reach.names(scope, address.agent) else scope.agents
            agents = filter(None, map(self.engine.agents.get, (address.agent, *above)))
            if not all(each.agent.chat_streams for each in agents):
                return False
        return await self.reaches(address)

    @cached_property
    def census(self) -> Census:
        """Agents, counts and lists, within the caller's scope."""
        whole, scope = self.service.census, self.caller.scope
        return whole if scope is None else ScopedCensus(whole, self.service.reach, scope)

    def out_of_scope(self) -> Rejected:
        return Rejected(403, f"This token is only for {self.caller.scope}, and their sub-agents.")

    def require(self, roles: Collection[TokenRole]) -> None:
        if (role := self.caller.role) in roles:
            return
        if self.caller.scope is None:
            raise Rejected(403, "The review token can only read and approve. Use WAKELOOP_TOKEN.")
        names = ", ".join(sorted(roles))
        needed = f"{'one of the roles' if len(roles) > 1 else 'the role'} {names}"
        needed = needed if roles else "WAKELOOP_TOKEN"
        raise Rejected(403, f"This takes {needed}. This scoped token has the role {role}.")

    @property
    def agent(self) -> str:
        return self.known_agent(self._agent or "")

    def known_agent(self, name: str) -> str:
        scope = self.caller.scope
        if scope and self.engine.names.present(name) not in self.service.reach.agents(scope):
            raise self.out_of_scope()
        if name not in self.engine.agents:
            if scope and name not in self.service.census.seen:  # with no hint of the others
                raise Rejected(404, f"There is no agent {name!r} any more.")
            self.service.census.require_removed(name, self.request.method)
        return name

    @property
    def address(self) -> Address:
        if not self._is_in_scope:
            raise self.out_of_scope()
        return self._unchecked_address()

    @property
    def own_address(self) -> Address:
        """The address, for an input that may create the instance. So it is not a sub-agent's."""
        address, scope = self.address, self.caller.scope
        if scope and not self.service.reach.names(scope, address.agent):
            raise Rejected(403, "A scoped token cannot do this to a sub-agent. Use its parent.")
        return address

    def _unchecked_address(self) -> Address:
        agent = self._stored_as or self.engine.names.first(self.agent)
        self.query(WindowQuery)  # a bad one must be refused before the request has any effect
        try:
            return Address(agent, self.engine.limits.check_key(self._key))
        except ValueError as error:
            raise Rejected(400, str(error)) from None

    def view(self, instance: Instance) -> State:
        """As much of its state as the caller may see."""
        if not self.caller.sees_only_chat:
            return self.service.census.view(instance)
        state = self.service.census.view(vetted(instance))
        return visible_state(state, self.chat_ext(instance), partial(self.may_answer, instance))

    def chat_ext(self, instance: Instance) -> Sequence[str]:
        """As the app has it now. A reload may change it during a request."""
        compiled = self.engine.agents.get(instance.agent)
        return compiled.agent.chat_ext if compiled else ()

    def may_answer(self, instance: Instance, held: ToolCall) -> bool:
        """Whether the caller may approve or deny a call that is in its `view`, as the call is."""
        if self.caller.sees_only_chat:
            return self.is_listed(instance, held, lambda agent: agent.chat_approves)
        return self.caller.role in REVIEWERS

    def is_listed(
        self, instance: Instance, held: ToolCall, option: Callable[[Agent], Sequence[str]]
    ) -> bool:
        """Whether the instance's agent, or one above it, has the call's tool in an option."""
        agents = self.engine.agents
        if instance.agent not in agents:
            return False
        name = agents[instance.agent].tool_name(held.name)
        family = (agents[n].agent for n in (*instance.lineage, instance.agent) if n in agents)
        return any(fnmatchcase(name, glob) for agent in family for glob in option(agent))

    def query(self, kind: type[T]) -> T:
        given = dict(self.request.query)
        query = converted(given, kind, "query string", strict=False)
        for name in given:
            if getattr(query, name, "") is None:  # msgspec reads "null" so
                raise Rejected(400, f"The query string is wrong: {name} is null. Leave it out.")
        return query

    async def body(self, kind: type[T]) -> T:
        request = await read_request(self.request, self.engine.limits)
        return converted(request.json() if request.body.strip() else {}, kind, "body", strict=True)

    async def instance(self, at: int | None = None) -> Instance:
        if at is not None:  # an earlier state has what hooks have since taken out
            self.require(READERS)
        try:
            instance = await self.service.viewer.state(self.address, at)
        except Trimmed as error:
            if at is None:
                raise Unreadable(
                    f"{error} Restore it from a backup, or `wakeloop rm` it."
                ) from None
            raise Rejected(410, f"{error} Its agent has max_log=.") from None
        if instance is None:
            raise self.no_instance()
        if at is not None and at > instance.seq:
            raise Rejected(404, f"There is no commit {at}: the last is {instance.seq}.")
        return instance

    def disconnect(self) -> None:
        if self.request.transport:
            self.request.transport.abort()

    def note(self, did: str, what: object) -> None:
        """Name a scoped token in the daemon's log, for an act that no instance's log will show."""
        if self.caller.name:
            log.info("%r %s %s.", self.caller.name, did, what)

    def no_instance(self) -> Rejected:
        return Rejected(
            404,
            f"There is no instance {self.address}. `wakeloop ls {self.agent}` lists them; "
            "a message or an event creates one.",
        )

    async def seq(self) -> int:
        origin = await self.engine.store.origin(self.address)
        return origin.seq if origin else 0


def converted(value: object, kind: type[T], where: str, strict: bool) -> T:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        fields = ", ".join(getattr(kind, "__struct_fields__", ()))
        takes = f" It takes: {fields}." if fields else ""
        raise Rejected(400, f"The {where} is wrong: {error}.{takes}") from None
