"""Every command, in the order of `wakeloop --help`."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Literal

import cyclopts

from . import (
    accounts,
    answering,
    backtesting,
    capturing,
    chat,
    check,
    dead_letters,
    demo,
    erasing,
    evaluating,
    history,
    init,
    inspecting,
    moving,
    once,
    serve,
    shared,
    stats,
    steering,
    tokens,
)


def command_line() -> cyclopts.App:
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
        "Run": [demo.demo, init.init, check.check, serve.serve, tokens.token, once.run],
        "Watch": [
            inspecting.ls,
            inspecting.show,
            inspecting.log,
            inspecting.tail,
            stats.stats,
            accounts.accounts,
        ],
        "The past": [
            history.why,
            backtesting.backtest,
            evaluating.eval_,
            capturing.capture,
            history.fork,
            erasing.erase,
        ],
        "Steer": [chat.chat, *steering.COMMANDS, dead_letters.dead_letters, shared.shared],
        "Answer calls": [answering.approve, answering.deny, answering.answer],
        "Back up and move": [moving.export, moving.import_],
    }
    for order, (title, commands) in enumerate(groups.items()):
        group = cyclopts.Group(title, sort_key=order)
        for place, command in enumerate(commands):
            cli.command(command, group=group, sort_key=place)
    cli.command(store)
    cli.command(completion)
    return cli


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], cyclopts.Parameter(help="The shell.")], /
) -> None:
    """Print the script that lets a shell complete commands and options.

    Example: `wakeloop completion bash`
    """
    script = command_line().generate_completion(shell=shell)
    if shell == "zsh":  # as it comes, it only defines the function
        script += "compdef _cyclopts_wakeloop wakeloop\n"
    sys.stdout.write(script)
