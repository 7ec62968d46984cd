"""Which instances an event is for."""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, Protocol

from .. import _usercode as usercode
from .._agent.agent import Agent
from .._agent.compiled import CompiledAgent
from .._core.errors import SetupError
from .._core.events import INBOX, Event
from .sources import PullSource, PushSource, Source

DEFAULT_KEY = "default"

Keys = str | int | Sequence[str] | None
KeyFunction = Callable[[Event], Keys | Awaitable[Keys]]
Audience = Literal["keys", "existing keys", "all", "subscribers"]


class Named(Protocol):
    name: str


class Route:
    """Send a source's events to an agent.

    Args:
        source: Where the events come from.
        to: The agent, or its name.
        types: Globs, one of which the event's type must match.
        when: A function of the event that must return true. It may be async, as may `key`.
        key: The instance: a string, or a function of the event that returns a key, several or
            None. By default it is the event's own, or that of the instance whose alias it has.
        into: The key of `ext` that gets the event. "inbox" collects; any other keeps the latest.
        create: If false, the event reaches only instances that exist.
        broadcast: Send it to every instance that the agent has, after answering the sender.
    """

    def __init__(
        self,
        source: Source,
        *,
        to: Named | str,
        types: str | Sequence[str] | None = None,
        when: Callable[[Event], object] | None = None,
        key: str | KeyFunction | None = None,
        into: str = INBOX,
        create: bool = True,
        broadcast: bool = False,
    ) -> None:
        if isinstance(source, type) or not isinstance(source, PushSource | PullSource):
            raise SetupError(
                f"{source!r} is not a source. A source is an object with a name and an async "
                "receive() or listen() method, such as Webhook(secret=...)."
            )
        if not isinstance(source.name, str) or not re.fullmatch(r"\w[\w.-]*", source.name, re.A):
            raise SetupError(
                f"A source cannot be named {source.name!r}. Use letters, digits, _ . and -."
            )
        if not isinstance(getattr(to, "name", to), str):
            raise SetupError(f"A route's to= is one agent or its name, not {to!r}.")
        if when is not None and not callable(when):
            raise SetupError(f"A route's when= is a function of the event, not {when!r}.")
        if not (key is None or callable(key) or (key and isinstance(key, str))):
            raise SetupError(f"A route's key= is a string or a function of the event, not {key!r}.")
        if not into or not isinstance(into, str):
            raise SetupError(f"A route's into= names a key of ext, which {into!r} does not.")
        for option, value in (("create", create), ("broadcast", broadcast)):
            if not isinstance(value, bool):
                raise SetupError(f"A route's {option}= is true or false, not {value!r}.")
        if broadcast and key is not None:
            raise SetupError("A route with broadcast= goes to every instance. Remove its key=.")
        self.source = source
        self.to = to if isinstance(to, str) else to.name
        self.types = (types,) if isinstance(types, str) else types and tuple(types)
        self.when = when
        self.key = key
        self.into = into
        self._above: Sequence[str] = ()  # for subscribers: the agents that may have `to` below them
        self._audience: Audience = "all" if broadcast else "keys" if create else "existing keys"

    def __repr__(self) -> str:
        if self._audience == "subscribers":
            return f"The subscriptions of {self.to!r}"
        return f"Route({self.source.name!r}, to={self.to!r})"


def subscription_routes(agents: Sequence[CompiledAgent]) -> list[Route]:
    """One for each source that an agent's hooks list."""
    routes = []
    for each in agents:
        for source in each.sources:
            routes.append(route := Route(source, to=each.agent))
            route._audience = "subscribers"
            route._above = [other.agent.name for other in agents if _calls(other.agent, route.to)]
    return routes


def _calls(agent: Agent, name: str) -> bool:
    return any(child.name == name or _calls(child, name) for child in agent.agents)


async def objection(route: Route, event: Event, timeout: float) -> str | None:
    """Why the route does not take the event, or None if it does."""
    if event.for_subscribers and route._audience != "subscribers":
        return "it is only for subscriptions"
    if event.echo_of == route.to:
        return "it is that agent's own reply"
    if route.types is not None and not any(fnmatchcase(event.type, glob) for glob in route.types):
        return f"its type is not among types={list(route.types)}"
    if route.when is not None and not await _result(route.when(event), route, timeout):
        return "when= said no"
    return None


async def given_keys(route: Route, event: Event, timeout: float) -> list[str]:
    """The keys that a route with a `key` gives the event."""
    keys = await _result(route.key(event), route, timeout) if callable(route.key) else route.key
    several = keys if isinstance(keys, list | tuple | set | frozenset) else [keys]
    found: list[Any] = [
        str(key) if isinstance(key, int) else key for key in several if key is not None
    ]
    if not all(isinstance(key, str) for key in found):
        raise TypeError(f"key= must return a string, several or None, not {keys!r}")
    return found


async def _result(returned: object, route: Route, timeout: float) -> object:
    if not inspect.isawaitable(returned):
        return returned
    try:
        return await usercode.finish(returned, timeout, repr(route))
    except usercode.TimedOut:
        raise TimeoutError(f"no answer in {timeout:g} s") from None
    except usercode.Raised as raised:
        raise raised.error from None
