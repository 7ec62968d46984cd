"""What a test puts in the place of an app's secrets, models and tools."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

from .._agent.agent import Agent
from .._agent.compiled import CompiledAgent
from .._app.app import App
from .._app.loader import load_for_tests
from .._config import providing
from .._core.errors import SetupError
from .._core.spelling import suggest
from ..models import Model
from ..tools import Tool
from ._scripted import Scripted


def load(file: str | os.PathLike[str], env: Mapping[str, str]) -> App:
    """The app, with a placeholder for each variable that is not set."""
    with providing(**env):
        return load_for_tests(os.fspath(file))


def with_model(agents: Sequence[Agent], model: str | Model) -> list[Agent]:
    """Copies that use the model, as do those of their sub-agents that have no script."""
    copies: dict[Agent, Agent] = {}

    def copied(agent: Agent) -> Agent:
        if agent not in copies:
            keeps = agent not in agents and isinstance(agent.model, Scripted)
            copies[agent] = copy.copy(agent) if keeps else agent._with_model(model)
            copies[agent].agents = tuple(map(copied, agent.agents))
        return copies[agent]

    return list(map(copied, agents))


def replace_tools(
    compiled_agents: Sequence[CompiledAgent], stand_ins: Mapping[str, Any], *, all_known: bool
) -> None:
    """The model is offered the same tools, and its arguments are checked as before.

    A toolset's tools are not known until it is connected.
    """
    known = {name: tool for compiled in compiled_agents for name, tool in compiled.tools.items()}
    for name in stand_ins:
        if all_known and name not in known:
            raise SetupError(f"There is no tool {name!r} to stand in for. {suggest(name, known)}")
        if name in known and known[name].spec.agent:
            raise SetupError(f"{name!r} is a sub-agent. Script its model, or replace its tools.")
    for compiled in compiled_agents:
        for name in stand_ins.keys() & compiled.tools.keys():
            compiled.tools[name] = _in_place_of(compiled.tools[name], stand_ins[name])


def _in_place_of(real: Tool, stand_in: Any) -> Tool:
    if isinstance(stand_in, Tool):
        stand_in = stand_in.function
    return Tool(
        stand_in if callable(stand_in) else lambda **_: stand_in,
        name=real.name,
        description=real.description,
        schema=real.schema,
        idempotent=real.idempotent,
        timeout=real.timeout,
        formerly=real.formerly,
    )
