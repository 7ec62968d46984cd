"""What the HTTP handlers work with."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from aiohttp import web

from .._core.instance import Address
from .._engine.scheduler import Engine
from .._history.viewer import Viewer
from .._ingest.delivery_log import DeliveryLog
from .._ingest.intake import Intake
from .._ingest.listeners import Listener
from .._ingest.rationed_log import RationedLog
from .._ingest.router import Router
from .._store.redis.store import RedisStore
from .access import Reach
from .census import Census
from .feed import Feed
from .tokens import Tokens

Role = Literal["ingest", "worker", "all"]


@dataclass
class Service:
    """A reload replaces `router`, `listeners` and the engine's agents."""

    engine: Engine[RedisStore]
    intake: Intake
    delivery_log: DeliveryLog
    feed: Feed
    token: str
    review_token: str | None
    role: Role = "all"
    listeners: Sequence[Listener] = ()
    forking: set[Address] = field(default_factory=set)  # copies that are about to be stored
    requests: Counter[str] = field(default_factory=Counter)  # open ones, by a scoped token's id
    throttles: defaultdict[str, RationedLog] = field(
        default_factory=lambda: defaultdict(RationedLog)
    )

    @cached_property
    def census(self) -> Census:
        return Census(self.engine)

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.engine.store, self.token, self.review_token)

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.engine)

    @cached_property
    def viewer(self) -> Viewer:
        return Viewer(self.engine.journal)

    @property
    def router(self) -> Router:
        return self.intake.router


SERVICE = web.AppKey("service", Service)
