"""Load the app again when asked, or when its files change."""

import logging
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from .._agent.compiled import CompiledAgent
from .._app.app import App
from .._app.reloadable import Reloadable
from .._core.errors import SetupError, WakeloopError
from .._tasks import Bell, in_thread
from .._usercode import users_traceback
from .daemon import Daemon
from .deployment import checked_agents
from .systemd import Systemd

log = logging.getLogger("wakeloop")

_LOAD_SECONDS = 120
_SETTLE_SECONDS = 0.1
_RESCAN_SECONDS = 1


class Reloader:
    def __init__(self, app: Reloadable, daemon: Daemon, systemd: Systemd) -> None:
        self._app, self._daemon, self._systemd = app, daemon, systemd
        self._turn = anyio.Lock()

    async def run(self, asked: Bell, watch: bool) -> None:
        async with anyio.create_task_group() as tasks:
            if watch:
                tasks.start_soon(self._watch)
            while True:
                await asked.wait()
                async with self._turn:
                    await self._reload("SIGHUP")

    async def _watch(self) -> None:
        async for _ in _stirrings(self._app.folder):
            async with self._turn:
                if changes := await in_thread(self._app.changes):
                    await anyio.sleep(_SETTLE_SECONDS)
                    if changes == await in_thread(self._app.changes):  # or it is being written
                        await self._reload(", ".join(sorted(map(str, changes))))

    async def _reload(self, cause: str) -> None:
        self._systemd.reloading()
        try:
            with self._app.afresh():
                await self._replace()
        except (Exception, SystemExit) as error:
            why = str(error) if isinstance(error, WakeloopError) else users_traceback(error)
            log.error("Not reloaded; the last good app keeps running. %s", why.rstrip())
        else:
            log.info("Reloaded %s (%s).", self._app.target, cause)
        self._systemd.ready()

    async def _replace(self) -> None:
        with anyio.move_on_after(_LOAD_SECONDS):
            # In a thread, as a slow import would hold up requests and let leases run out.
            return await self._daemon.deployment.deploy(*await in_thread(self._load))
        raise SetupError(
            f"Loading it and connecting its toolsets took over {_LOAD_SECONDS} s. "
            "Move slow work out of the top level of its modules."
        )

    def _load(self) -> tuple[App, list[CompiledAgent]]:
        service = self._daemon.service
        try:
            app = self._app.load()
            return app, checked_agents(app, service.engine.limits, service.role)
        except WakeloopError:
            raise
        except BaseException as error:  # no signal reaches this thread, so the app raised it
            raise SetupError(users_traceback(error)) from None


async def _stirrings(folder: Path) -> AsyncIterator[None]:
    """Yields when anything happens in the folder, and now and then for what is deeper down.

    An atomic save replaces a file and a ConfigMap swaps a link, so no event's path can be trusted.
    """
    import watchfiles

    try:
        async for _ in watchfiles.awatch(
            folder,
            watch_filter=None,
            recursive=False,
            debounce=300,
            rust_timeout=_RESCAN_SECONDS * 1000,
            yield_on_timeout=True,
        ):
            yield
    except (OSError, RuntimeError) as error:
        log.warning("Cannot watch %s (%s). Looking at it every second instead.", folder, error)
    while True:
        await anyio.sleep(_RESCAN_SECONDS)
        yield
