"""The app's agents as an eval runs them: with their schemas and hooks, and without their tools."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from typing import Any, NoReturn

from .._agent.agent import Agent
from .._agent.compiled import AppSettings, CompiledAgent, compile_agents, recall_names
from .._agent.lifespan import Lifespan
from .._app.app import App
from .._config import Limits
from .._core.errors import SetupError
from .._core.messages import ToolSpec
from .._core.values import encode
from .._engine.dry import acts
from ..models import Model
from ..testing._stand_ins import replace_tools, with_model
from ..tools import Tool, Toolset

Offered = Mapping[str, Sequence[ToolSpec]]  # by an agent's name
_VARIANTS_KEPT = 32


class _Listed(Toolset):
    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self._specs = specs

    def connect(self) -> AbstractAsyncContextManager[Sequence[Tool]]:
        return nullcontext(
            [
                Tool(_refuse, name=s.name, description=s.description, schema=s.schema)
                for s in self._specs
            ]
        )


class _Unopened(Lifespan):
    was_asked = False

    def value(self) -> NoReturn:
        self.was_asked = True
        raise SetupError("An eval does not enter the app's lifespan, unless it is given --deps.")


def _refuse(**_: object) -> NoReturn:
    raise AssertionError("an eval runs no tool")


class Agents:
    """Until `list_toolsets` is called, a toolset has the tools that the record shows."""

    def __init__(
        self,
        app: App,
        limits: Limits,
        *,
        model: str | Model | None = None,
        stand_ins: Mapping[str, Any] | None = None,
        former_names: dict[str, list[str]] | None = None,
        lifespan: Lifespan | None = None,
    ) -> None:
        self.stand_ins = stand_ins or {}
        self.top = [agent.name for agent in app.agents]
        self._agents = with_model(app.agents, model) if model else app.agents
        self._settings = AppSettings(
            limits, app.model, app.tools, version=app.version, lifespan=lifespan or _Unopened()
        )
        self._former_names = former_names or {}
        self._listed: Offered | None = None
        self._variants: dict[bytes, dict[str, CompiledAgent]] = {}
        self.all = self._compile({})
        self.by_name = self.all[0].family
        self.with_toolsets = [each for each in self.all if each.agent.toolsets]

    async def list_toolsets(self) -> None:
        """Connect each toolset for as long as it takes to learn its tools."""
        listed: dict[str, list[ToolSpec]] = {}
        for compiled in compile_agents(self._agents, self._settings):
            for toolset in compiled.agent.toolsets:
                async with toolset.connect() as tools:
                    listed.setdefault(compiled.agent.name, []).extend(tool.spec for tool in tools)
        self._listed = listed

    @property
    def guesses_toolsets(self) -> bool:
        return bool(self.with_toolsets) and self._listed is None

    @property
    def lacked_deps(self) -> bool:
        lifespan = self._settings.lifespan
        return isinstance(lifespan, _Unopened) and lifespan.was_asked

    async def ready_for(self, recorded: Offered) -> dict[str, CompiledAgent]:
        """Every agent, under each of its names, for a run that was offered these tools."""
        listed = self._listed if self._listed is not None else self._of_toolsets(recorded)
        if (key := encode(listed)) not in self._variants:
            agents = self._compile(listed)
            for compiled in agents:
                await compiled.connect(AsyncExitStack())
                compiled.tools |= {
                    n: _disarmed(t) for n, t in compiled.tools.items() if acts(compiled, t)
                }
            replace_tools(agents, self.stand_ins, all_known=not self.guesses_toolsets)
            if len(self._variants) == _VARIANTS_KEPT:
                self._variants.clear()
            self._variants[key] = agents[0].family
        return self._variants[key]

    def _of_toolsets(self, recorded: Offered) -> Offered:
        return {
            compiled.agent.name: [
                spec
                for spec in next((recorded[n] for n in compiled.names if n in recorded), ())
                if compiled.tool_name(spec.name) not in compiled.tools and not spec.agent
            ]
            for compiled in self.with_toolsets
        }

    def _compile(self, listed: Offered) -> list[CompiledAgent]:
        copies: dict[Agent, Agent] = {}

        def copied(agent: Agent) -> Agent:
            if agent not in copies:
                copies[agent] = new = copy.copy(agent)
                new.workspace = new.max_log = None
                new.toolsets = (_Listed(listed.get(agent.name, ())),) if agent.toolsets else ()
                new.agents = tuple(map(copied, agent.agents))
            return copies[agent]

        agents = compile_agents(list(map(copied, self._agents)), self._settings)
        recall_names(agents, self._former_names)
        return agents


def _disarmed(tool: Tool) -> Tool:
    """It still checks its arguments."""
    tool = copy.copy(tool)
    tool.function = _refuse
    return tool
