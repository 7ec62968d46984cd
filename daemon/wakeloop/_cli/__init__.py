"""The `wakeloop` command."""

import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from .._core.errors import WakeloopError


def main() -> None:
    if sys.argv[1:2] == ["serve"]:  # a reload that comes during start-up must not end the process
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    import cyclopts

    from . import (
        answering,
        chat,
        check,
        demo,
        history,
        init,
        inspecting,
        moving,
        once,
        serve,
        steering,
    )
    from .terminal import complain, load_dotenv

    cli = cyclopts.App(
        name="wakeloop",
        help="LLM agents that sleep in Redis, wake on events, and are steered by hooks.",
        version=lambda: version("wakeloop"),
        default_parameter=cyclopts.Parameter(negative=()),
        result_action="return_int_as_exit_code_else_zero",
    )
    store = cyclopts.App(name="store", help="The embedded store.")
    store.command(serve.url)
    groups: dict[str, list[Callable[..., object]]] = {
        "Run": [demo.demo, init.init, check.check, serve.serve, once.run],
        "Watch": [inspecting.ls, inspecting.show, inspecting.log, inspecting.tail],
        "Steer": [chat.chat, *steering.COMMANDS],
        "The past": [history.why, history.backtest, history.fork],
        "Answer calls": [answering.approve, answering.deny, answering.answer],
        "Back up and move": [moving.export, moving.import_],
    }
    for order, (title, commands) in enumerate(groups.items()):
        group = cyclopts.Group(title, sort_key=order)
        for place, command in enumerate(commands):
            cli.command(command, group=group, sort_key=place)
    cli.command(store)

    try:
        load_dotenv(Path.cwd())
        sys.exit(cli())
    except WakeloopError as error:
        complain(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as with `| head`; keep the interpreter from flushing into it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
