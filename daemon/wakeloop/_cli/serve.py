"""Run the daemon until a signal says to stop."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from .._app.app import App
from .._app.loader import file_of, load_app, split_target
from .._app.reloadable import Reloadable
from .._core.errors import SetupError
from .._server.systemd import Systemd
from .._tasks import Background, background, run_to_the_end
from .env_file import load_dotenv
from .logs import log_to_stderr
from .options import DATA_DIR, SERVING, DataDir, Json, Serving
from .signals import hangups, on_stop_signals
from .terminal import say, say_json

if TYPE_CHECKING:
    from .._server.daemon import Daemon

AppFile = Annotated[
    str | None,
    Parameter(
        help="FILE.py, FILE.py:NAME, MODULE:NAME or FILE.toml. By default app.py or wakeloop.toml."
    ),
]


def serve(app: AppFile = None, /, *, options: Serving = SERVING) -> None:
    """Run an app's agents, and take webhooks and API calls.

    SIGTERM or Ctrl-C lets work in flight finish; a second one stops at once. SIGHUP loads the
    app again.

    Example: `wakeloop serve app.py --redis redis://localhost`
    """
    with hangups() as hangup:
        log_to_stderr(json=options.log_format == "json")
        from .._server.reloading import Reloader

        systemd = Systemd()
        source = Reloadable(app or default_app(), load, track_reads=options.reload)

        async def keep_current(daemon: "Daemon") -> None:
            if link := link_for_terminal(daemon):
                say(("Console: ", "bold"), link)
            await Reloader(source, daemon, systemd).run(hangup, watch=options.reload)

        run_daemon(source.load(), options, keep_current, systemd)


def link_for_terminal(daemon: "Daemon") -> str | None:
    """The console's sign-in link, if the output is a terminal. Any other may be somebody's log."""
    from .._server.console import sign_in_link

    return sign_in_link(daemon.url, daemon.service.token) if sys.stdout.isatty() else None


def default_app() -> str:
    return str(file_of(".") or "app.py")


def load(app: str, unset: list[str] | None = None) -> App:
    if file := file_of(split_target(app)[0]):
        load_dotenv(file.parent)
    return load_app(app, unset)


def run_daemon(
    app: App,
    options: Serving,
    main: Callable[["Daemon"], Awaitable[object]],
    systemd: Systemd | None = None,
) -> None:
    """Serve until `main` returns or a signal comes, then drain."""
    import uvloop

    from .._server.allocator import return_large_blocks
    from .._server.daemon import serving
    from .._server.garbage import collect_less_often

    systemd = systemd or Systemd()
    phases: list[Background] = []  # starting, serving, draining: a signal ends the one at hand

    after_restart: list[Callable[[], object]] = []

    async def phase(work: Callable[[], Awaitable[object]]) -> None:
        phases.append(Background(work))
        await phases[-1].task

    async def live() -> None:
        async with serving(app, options.settings()) as daemon:
            collect_less_often()
            return_large_blocks()
            systemd.ready()
            await phase(partial(main, daemon))
            systemd.stopping()
            await phase(daemon.drain)

    async def supervise() -> None:
        after_restart.append(on_stop_signals(lambda: phases[-1].cancel()))
        async with background(systemd.feed_watchdog):
            await phase(live)

    run_to_the_end(supervise(), uvloop.new_event_loop, after_restart)


def url(*, data_dir: DataDir = DATA_DIR, json: Json = False) -> None:
    """Print the address of the embedded store, for other Redis clients.

    Example: `wakeloop store url`
    """
    from .._store.embedded.server import Embedded

    store = Embedded(data_dir)
    if not store.folder.is_dir():
        raise SetupError(
            f"There is no embedded store in {data_dir}. Start `wakeloop serve`, or pass --data-dir."
        )
    say_json({"url": store.url, "running": store.is_running}) if json else say(store.url)
    if not store.is_running:
        say("It is not running now. `wakeloop serve` starts it.", stderr=True)
