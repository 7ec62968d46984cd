"""For hooks that give the model tools of their own."""

from collections.abc import Callable, Sequence

from wakeloop import Agent, SetupError, Tool


def check_names(hook: str, tools: Sequence[Tool]) -> Callable[[Agent], None]:
    """A `Hook(check=)` that refuses another tool with the name of one of these."""
    ours = {tool.name: tool for tool in tools}

    def check(agent: Agent) -> None:
        for tool in (*agent.tools, *(each for other in agent.hooks for each in other.tools)):
            if ours.get(tool.name, tool) is not tool:
                raise SetupError(
                    f"{hook} has a tool {tool.name!r}, and so has something else. "
                    f"Rename the other or, if {hook} is listed twice, remove one."
                )

    return check
