"""An agent made ready to run: its definition, and the code behind each name in its state."""

import copy
import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from functools import partial

from msgspec.structs import replace

from .._config import Limits
from .._core.errors import SetupError
from .._core.records import Defined
from .._core.state import Action
from ..models import Model
from ..models._names import resolve
from ..tools import Tool
from .agent import Agent, refuse_repeats
from .hooks import Hook

log = logging.getLogger("wakeloop")

_UNDECLARED = "object:"


class Kit:
    """`peers` are the agents that it may send to, or None for any. Only a kit that no other
    process shares is `private`, and may take tools that were not declared."""

    def __init__(
        self,
        agent: Agent,
        limits: Limits,
        *,
        model: str | Model | None = None,
        tools: Sequence[Tool] = (),
        peers: Collection[str] | None = None,
        private: bool = False,
    ) -> None:
        if agent.model is None and model is not None:
            agent = copy.copy(agent)
            agent._use(model)
        if agent.model is None:
            raise SetupError(
                f"The agent {agent.name!r} has no model. Pass model= to it, or to its App."
            )
        self.agent = agent
        self.limits = limits
        self.peers = peers
        self.private = private
        specs = tuple(tool.spec for tool in agent.tools)
        self.definition = Defined(agent.system, specs, agent._model_name)
        of_hooks = [tool for hook in agent.hooks for tool in hook.tools]
        self.tools = {tool.name: tool for tool in (*tools, *of_hooks, *agent.tools)}
        self.hooks: dict[Action | None, list[Hook]] = {
            action: [hook for hook in agent.hooks if hook.before == action]
            for action in (None, "model", "tool", "rest")
        }
        others = [*([model] if isinstance(model, Model) else []), *agent.models]
        self._models = {each.name: each for each in others} | {agent._model_name: agent.model}
        self._warned: set[str] = set()

    def problems(self) -> list[str]:
        """What would stop this agent from working, each with its fix."""
        found = []
        agent = self.agent
        checks: list[Callable[[], object]] = [m.check for m in (agent.model, *agent.models) if m]
        checks += [partial(hook.check, agent) for hook in agent.hooks if hook.check]
        for check in checks:
            try:
                check()
            except SetupError as error:
                found.append(f"Agent {self.agent.name!r}: {error}")
            except Exception as error:
                found.append(f"Agent {self.agent.name!r}: a check raised {error!r}.")
        return found

    async def connect(self, stack: AsyncExitStack) -> None:
        """Add the tools of the agent's toolsets, which stay connected until `stack` closes."""
        for toolset in self.agent.toolsets:
            tools = await stack.enter_async_context(toolset.connect())
            specs = (*self.definition.tools, *(tool.spec for tool in tools))
            refuse_repeats(f"tools of agent {self.agent.name!r}", (spec.name for spec in specs))
            self.definition = replace(self.definition, tools=specs)
            self.tools |= {tool.name: tool for tool in tools}

    def model(self, name: str) -> Model:
        if name not in self._models:
            if name.startswith(_UNDECLARED):
                raise SetupError(
                    f"A hook set the model {name!r} in another process. "
                    "List that object in Agent(models=[...]), so that every daemon has it."
                )
            self._models[name] = resolve(name)
        return self._models[name]

    def name_of(self, model: str | Model) -> str:
        """The name under which `model()` finds it. Raises SetupError if it is no model."""
        if not isinstance(model, Model):
            self.model(model) if isinstance(model, str) else resolve(model)
            return model
        name = next((name for name, known in self._models.items() if known == model), None)
        if name is None:
            # Never the bare name: after a restart that would find the vendor's own endpoint.
            name = f"{_UNDECLARED}{model.name}"
            name += f"#{len(self._models)}" * (name in self._models)
            self._models[name] = model
        return name

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("Agent %r: %s", self.agent.name, message)
