"""Run real daemons on a small app, kill the first, and show what happens."""

import logging
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import anyio
from cyclopts import Parameter

from .._app.loader import load_app
from .._client import ApiError, Client
from .._config import DEFAULT_PORT
from .._core.errors import SetupError
from .._tasks import Background, background
from .history import why
from .logs import log_to_stderr
from .options import Remote, Serving
from .render import say_commit
from .serve import link_for_terminal, run_daemon
from .stats import stats
from .terminal import say
from .tour import AGENT, KEY, SECOND_KEY, Tour

if TYPE_CHECKING:
    from .._server.daemon import Daemon

_APP_FILE = str(files(__package__) / "templates" / "demo" / "app.py")


def demo(
    *,
    once: Annotated[bool, Parameter(help="Exit after the tour, instead of serving on.")] = False,
    model: Annotated[str | None, Parameter(help="A real model, such as claude-opus-5-5.")] = None,
    port: Annotated[
        int | None, Parameter(help=f"By default {DEFAULT_PORT}, or any free one.")
    ] = None,
    data_dir: Annotated[Path | None, Parameter(help="By default a temporary folder.")] = None,
) -> None:
    """Watch an agent react to GitHub events and survive a kill. It needs no key and no Redis.

    Example: `wakeloop demo --once`
    """
    if model:
        say(f"The model is {model}. The daemon, its store and the webhooks are real too.")
    else:
        say("The model is scripted, so no key is needed; --model NAME uses a real one.")
        say("Everything else is real: the daemon, its store and the signed webhooks.")
    log_to_stderr(logging.INFO)
    secret = secrets.token_hex(12)
    os.environ.update(WAKELOOP_DEMO_SECRET=secret, WAKELOOP_DEMO_MODEL=model or "")
    app, tour = load_app(_APP_FILE), Tour(secret)

    with ExitStack() as stack:
        folder = data_dir or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="wakeloop-"))
        )
        options = Serving(port=_free_port(port), data_dir=folder)

        async def second_half(daemon: "Daemon") -> None:
            remote = Remote(url=daemon.url, data_dir=folder.absolute())
            async with remote.client() as client, client.feed() as feed:
                await tour.second_half(client, feed)
                await tour.announce("`wakeloop stats` compares scores by prompt and model:")
                await stats(remote=remote)
                await tour.announce("Every step can be explained. This is `wakeloop why`:")
                await why(AGENT, KEY, tour.commit_to_explain(), remote=remote)
                if not once and not model:
                    await tour.leave_a_call_held(client, feed)
                    await tour.announce(f"Your turn: in the console, {SECOND_KEY} needs approval.")
                await _say_what_next(daemon, remote, secret, tour.commit_to_explain(), once)
                while not once:
                    say_commit(await anext(feed))

        if anyio.run(_first_half, tour, options):
            run_daemon(app, options, second_half)


async def _first_half(tour: Tour, options: Serving) -> bool:
    """Returns False if a signal cut it short."""
    from .._store.embedded.server import Embedded

    async def present() -> None:
        async with (
            Embedded(options.data_dir).serving() as redis,
            _daemon_to_kill(options, redis) as client,
        ):
            for key in (KEY, SECOND_KEY):
                with suppress(ApiError):
                    await client.delete(AGENT, key)  # left by an earlier tour in this --data-dir
            async with client.feed() as feed:
                await tour.first_half(client, feed)
            await tour.announce("The daemon is killed with SIGKILL, and a new one starts.")

    async def stop_at_a_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            async for _ in signals:
                stopped.set()
                presenting.cancel()

    stopped, presenting = anyio.Event(), Background(present)
    async with background(stop_at_a_signal):
        await presenting.task
    return not stopped.is_set()


@asynccontextmanager
async def _daemon_to_kill(options: Serving, redis: str) -> AsyncIterator[Client]:
    """A client of `wakeloop serve` in another process, which gets SIGKILL at the end."""
    # Each of these is given, so that no variable of the user's points it at their own store.
    names = ("host", "port", "data_dir", "namespace", "role", "log_format")
    flags = [f"--{name.replace('_', '-')}={getattr(options, name)}" for name in names]
    command = [*_this_program(), "serve", _APP_FILE, *flags, f"--redis={redis}", "--archive", ""]
    remote = Remote(url=f"http://{options.host}:{options.port}", data_dir=options.data_dir)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        while not await _is_serving(remote):
            if process.poll() is not None:
                sys.exit(1)  # it has said why
            await anyio.sleep(0.05)
        async with remote.client() as client:
            yield client
    finally:
        process.kill()
        process.wait()


async def _is_serving(remote: Remote) -> bool:
    with suppress(ApiError, SetupError):  # it is not listening yet, or has yet to write its token
        async with remote.client() as client:
            return bool(await client.agents())
    return False


def _free_port(wanted: int | None) -> int:
    """Both daemons use it. One that was asked for and is busy is an error."""
    from .._server.daemon import bind

    if wanted is None:
        with suppress(SetupError):
            return _free_port(DEFAULT_PORT)
    with bind("127.0.0.1", wanted or 0) as listening:
        return int(listening.getsockname()[1])


async def _redis_cli() -> str:
    from .._store.embedded.install import find_server

    if shutil.which("redis-cli"):
        return "redis-cli"
    beside = str((await find_server() or Path()).parent)
    found = shutil.which("redis-cli", path=beside) or shutil.which("valkey-cli", path=beside)
    return found or "redis-cli"


def _this_program() -> list[str]:
    """How another terminal runs this very Wakeloop. It may not have this one's PATH."""
    script = Path(sys.executable).with_name("wakeloop")
    return [str(script)] if script.exists() else [sys.executable, "-m", "wakeloop"]


def _console_link(daemon: "Daemon", folder: Path) -> str:
    where = "$WAKELOOP_TOKEN" if os.environ.get("WAKELOOP_TOKEN") else folder / "token"
    return link_for_terminal(daemon) or f"{daemon.url}/  (its token is in {where})"


async def _say_what_next(
    daemon: "Daemon", remote: Remote, secret: str, seq: int, once: bool
) -> None:
    from .._store.embedded.server import Embedded

    url, folder = remote.url, remote.data_dir
    post = ["curl", f"{url}/webhooks/webhook?key=mine", "-H", f"Authorization: Bearer {secret}"]
    watch = [await _redis_cli(), "-s", str(Embedded(folder).socket), "-r", "-1"]
    read = ["XREAD", "BLOCK", "0", "STREAMS", "wakeloop:{0}:feed", "$"]
    ask = ["why", AGENT, KEY, str(seq), "--url", url, "--data-dir", str(folder)]

    stays = "Without --once, the daemon stays up for these." if once else "Ctrl-C stops the demo."
    say(f"\n`wakeloop init` writes an app of your own. {stays}")
    for caption, line in (
        ("Open the console:", _console_link(daemon, folder)),
        ("Push your own event:", shlex.join([*post, "-d", "The nightly build failed."])),
        ("Watch with redis-cli:", shlex.join([*watch, *read])),
        (f"Ask why commit {seq} happened:", shlex.join([*_this_program(), *ask])),
    ):
        say((f"\n{caption}", "bold"), f"\n  {line}")
