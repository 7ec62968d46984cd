"""Put an app to work in a daemon, and another in its place while that runs."""

import logging
from collections.abc import Sequence
from functools import partial

import anyio

from .._agent.compiled import CompiledAgent, log_warnings, require_no_problems
from .._app.app import App, compile_app, warnings_of
from .._config import Limits, providing
from .._ingest.listeners import Listener
from .._ingest.router import Router
from .._ingest.sources import PullSource
from .._tasks import Background
from .oversight import Oversight
from .service import Role, Service
from .toolsets import Toolsets

log = logging.getLogger("wakeloop")

_RETIRE_POLL_SECONDS = 0.5


def checked_agents(app: App, limits: Limits, role: Role) -> list[CompiledAgent]:
    compiled_agents = compile_app(app, limits)
    if role != "ingest":
        require_no_problems(compiled_agents)
    return compiled_agents


class Deployment:
    def __init__(self, service: Service, redis_url: str) -> None:
        self._service, self._redis_url = service, redis_url
        self._toolsets: Toolsets | None = None
        self._retiring: dict[Toolsets, Background] = {}
        self._listening: list[Background] = []
        self._oversight = Oversight(service)

    async def deploy(self, app: App, compiled_agents: Sequence[CompiledAgent]) -> None:
        """If this raises, the app that was running still is."""
        service = self._service
        await self._oversight.prepare(compiled_agents)
        toolsets = Toolsets(() if service.role == "ingest" else compiled_agents)
        try:
            await toolsets.connected(starting=self._toolsets is None)
        except BaseException:
            await toolsets.close()
            raise
        for warning in warnings_of(app):
            log.warning("%s", warning)
        if service.role != "ingest":
            log_warnings(compiled_agents)

        with anyio.CancelScope(shield=True):
            old, self._toolsets = self._toolsets, toolsets
            service.engine.replace_agents(compiled_agents)
            if old:
                self._retiring[old] = Background(lambda: self._retire(old))
            await service.intake.reroute(
                Router(app._all_routes, service.engine.mailbox, service.delivery_log)
            )
            await self.stop_listening()
            if service.role != "worker":
                self._listen()
            await self._oversight.follow(is_reload=old is not None)

    def _listen(self) -> None:
        router, engine = self._service.router, self._service.engine
        self._service.listeners = [
            Listener(source, name, router, engine.store, engine.lease_seconds)
            for name, source in router.sources.items()
            if isinstance(source, PullSource)
        ]
        with providing(WAKELOOP_REDIS_URL=self._redis_url):  # a source's default server
            self._listening = [
                Background(partial(engine.supervisor.keep, f"source {each.source.name}", each.run))
                for each in self._service.listeners
            ]

    async def stop_listening(self) -> None:
        listening, self._listening = self._listening, []
        await Background.stop_all(listening)

    async def _retire(self, toolsets: Toolsets) -> None:
        """Close them once no worker is left that may have begun something with the old code."""
        engine = self._service.engine
        earlier = set(engine.workers)
        while True:
            await anyio.sleep(_RETIRE_POLL_SECONDS)
            earlier &= set(engine.workers)
            if not earlier and all(w.lease.address.agent in engine.agents for w in engine.workers):
                break
        await toolsets.close()
        del self._retiring[toolsets]

    async def disconnect(self) -> None:
        await self._oversight.stop()
        for toolsets, retiring in list(self._retiring.items()):
            await retiring.stop()
            await toolsets.close()
        if self._toolsets:
            await self._toolsets.close()
