"""What the HTTP handlers work with."""

from collections.abc import Sequence
from typing import NamedTuple

from aiohttp import web

from .._engine.engine import Engine
from .._ingest.intake import Intake
from .._ingest.listeners import Listener
from .._ingest.router import Router
from .feed import Feed


class Service(NamedTuple):
    engine: Engine
    router: Router
    intake: Intake
    feed: Feed
    listeners: Sequence[Listener]
    token: str
    review_token: str | None


SERVICE = web.AppKey("service", Service)
