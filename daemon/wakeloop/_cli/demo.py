"""Run the real daemon on a small app, and show what happens."""

import logging
import os
import secrets
import shlex
import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from .._app.loader import load_app
from .._client import ApiError, Client
from .._config import DEFAULT_PORT
from .._core.errors import SetupError
from .logs import log_to_stderr
from .options import Serving
from .render import say_commit
from .serve import link_for_terminal, run_daemon
from .terminal import say
from .tour import AGENT, KEY, give_tour

if TYPE_CHECKING:
    from .._server.daemon import Daemon


def demo(
    *,
    once: Annotated[bool, Parameter(help="Exit after the tour.")] = False,
    model: Annotated[str | None, Parameter(help="A real model, such as claude-opus-5-5.")] = None,
    port: Annotated[
        int | None, Parameter(help=f"By default {DEFAULT_PORT}, or any free one.")
    ] = None,
    data_dir: Annotated[Path | None, Parameter(help="By default a temporary folder.")] = None,
) -> None:
    """Watch GitHub events wake, steer and stop an agent. It needs no key and no Redis.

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
    app = load_app(str(files(__package__) / "templates" / "demo" / "app.py"))

    with ExitStack() as stack:
        folder = data_dir or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="wakeloop-"))
        )

        async def present(daemon: "Daemon") -> None:
            async with Client(daemon.url, token=daemon.service.token) as client:
                with suppress(ApiError):
                    await client.delete(AGENT, KEY)  # left by an earlier tour in this --data-dir
                async with client.feed() as feed:
                    seq = await give_tour(client, feed, secret)
                    await _say_what_next(daemon, folder.absolute(), secret, seq, once)
                    while not once:
                        say_commit(await anext(feed))

        run_daemon(
            app, Serving(port=_free_port() if port is None else port, data_dir=folder), present
        )


def _free_port() -> int:
    from .._server.daemon import bind

    try:
        bind("127.0.0.1", DEFAULT_PORT).close()
    except SetupError:
        return 0
    return DEFAULT_PORT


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


async def _say_what_next(daemon: "Daemon", folder: Path, secret: str, seq: int, once: bool) -> None:
    from .._store.embedded.server import Embedded

    url = daemon.url
    post = ["curl", f"{url}/webhooks/webhook?key=mine", "-H", f"Authorization: Bearer {secret}"]
    watch = [await _redis_cli(), "-s", str(Embedded(folder).socket), "-r", "-1"]
    read = ["XREAD", "BLOCK", "0", "STREAMS", "wakeloop:{0}:feed", "$"]
    why = ["why", AGENT, KEY, str(seq), "--url", url, "--data-dir", str(folder)]

    stays = "Without --once, the daemon stays up for these." if once else "Ctrl-C stops the demo."
    say(f"\n`wakeloop init` writes an app of your own. {stays}")
    for caption, line in (
        ("Open the console:", _console_link(daemon, folder)),
        ("Push your own event:", shlex.join([*post, "-d", "The nightly build failed."])),
        ("Watch with redis-cli:", shlex.join([*watch, *read])),
        (f"Ask why commit {seq} happened:", shlex.join([*_this_program(), *why])),
    ):
        say((f"\n{caption}", "bold"), f"\n  {line}")
