"""Run one of an app's agents once, with no server."""

import logging
import sys
from typing import Annotated

from cyclopts import Parameter

from .._agent.compiled import AppSettings
from .._agent.lifespan import Lifespan
from .._config import Limits
from .._core.errors import SetupError
from .._core.messages import ToolCall
from .._core.spelling import suggest
from .._core.state import spelled_out
from .._core.values import as_text, thaw
from .._tasks import in_thread, run_to_the_end
from .logs import log_to_stderr
from .options import Json
from .render import call_text
from .serve import default_app, load
from .steering import text_or_stdin
from .terminal import say, say_json


def run(
    prompt: Annotated[str, Parameter(help="The text; - reads stdin.", allow_leading_hyphen=True)],
    /,
    *,
    app: Annotated[str | None, Parameter(help="By default app.py or wakeloop.toml.")] = None,
    agent: Annotated[str | None, Parameter(help="By default the app's first.")] = None,
    timeout: Annotated[float | None, Parameter(help="Seconds after which to give up.")] = None,
    json: Json = False,
) -> int:
    """Run one of an app's agents once, in memory, and print its answer.

    On a terminal it asks about held calls. It exits with 1 if the run was stopped.

    Example: `wakeloop run 'Summarise README.md' --agent writer`
    """
    from .._run.run import Options, run_with

    log_to_stderr(logging.CRITICAL)  # a failure is reported once, as the command's error
    loaded = load(app or default_app())
    agents = {each.name: each for each in loaded.agents}
    if (name := agent or next(iter(agents), "")) not in agents:
        raise SetupError(f"The app has no agent {name!r}. {suggest(name, agents)}")

    settings = AppSettings(Limits.from_env(), loaded.model, loaded.tools, private=True)
    settings = settings._replace(lifespan=Lifespan(loaded.lifespan))
    approve = _ask if sys.stdin.isatty() else None
    options = Options(timeout=timeout, approve=approve)
    result = run_to_the_end(run_with(agents[name], settings, text_or_stdin(prompt), options))
    if json:
        say_json({name: value for name, value in spelled_out(result).items() if name != "state"})
    elif result.outcome == "stopped":
        say((f"Stopped: {result.state.reason or 'by a hook'}", "yellow"), stderr=True)
    else:
        say(result.text if result.data is None else as_text(result.data))
    return int(result.outcome == "stopped")


async def _ask(call: ToolCall) -> bool:
    say((call_text(thaw(call)), "bold"), f" is held: {call.reason}", stderr=True)
    say("Run it? [y/N] ", end="", stderr=True)
    return (await in_thread(sys.stdin.readline)).strip().lower() in ("y", "yes")
