"""The `wakeloop` command."""

import os
import signal
import sys
from pathlib import Path

from .._core.errors import WakeloopError
from ..models._loading import allow_freezing, hidden_from_the_collector


def main() -> None:
    if sys.argv[1:2] == ["serve"]:  # a reload that comes during start-up must not end the process
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with hidden_from_the_collector():
        from .commands import command_line
        from .env_file import load_dotenv
        from .terminal import complain

    allow_freezing()
    try:
        load_dotenv(Path.cwd())
        sys.exit(command_line()())
    except WakeloopError as error:
        complain(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as with `| head`; keep the interpreter from flushing into it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
