"""An agent made ready to run: its definition, and the code behind each name in its state."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated, NamedTuple

from msgspec.structs import replace

from .._config import Limits
from .._core.errors import SetupError
from .._core.instance import Instance
from .._core.messages import ToolCall
from .._core.records import Defined, Setup
from .._core.spelling import suggest
from .._core.state import Action
from ..models import Model
from ..models._names import resolve
from ..tools import Tool, ToolError
from .agent import Agent, refuse_repeats
from .hooks import Hook
from .output import FINISH, finish_tool

log = logging.getLogger("wakeloop")

NO_SETUP = Setup()
_UNDECLARED = "object:"


class CompiledAgent:
    """Made by `compile_agents`. `family` has every agent of the app, by name."""

    def __init__(
        self, agent: Agent, family: dict[str, "CompiledAgent"], settings: "AppSettings"
    ) -> None:
        self.agent = agent
        self.family = family
        self.limits = settings.limits
        self.private = settings.private
        self.peers = family if settings.closed else None
        self.version = ".".join(f"{number:020}" for number in settings.version)  # sorts as text
        self.retain_ms = int(agent.retain.total_seconds() * 1000) if agent.retain else None
        self.inheritable: list[Hook] = []  # from any agent that has this one as a sub-agent
        self.toolset_of: dict[str, str] = {}  # a tool's name -> that of its toolset's first tool
        self.is_connecting = False  # it lacks the tools of its toolsets, and is not run
        self.has_blocked = False  # one of its hooks has kept the event loop for long
        self.large_rewrites: dict[str, int] = {}  # by hook: how often it has set a large ext key

        self._finish = finish_tool(agent._output)
        offered = [*agent.tools, *(_tool_for(child, self.limits) for child in agent.agents)]
        self._offered = tuple(tool.spec for tool in offered)
        of_hooks = [tool for hook in agent.hooks for tool in hook.tools]
        self.tools = {
            tool.name: tool for tool in (self._finish, *settings.tools, *of_hooks, *offered)
        }
        others = [*([settings.model] if isinstance(settings.model, Model) else []), *agent.models]
        self._models = {each.name: each for each in others}
        self._models |= {agent._model_name: agent.model} if agent.model else {}
        self._plain_definition: Defined | None = None
        self._hooks: dict[tuple[tuple[str, ...], Action | None], list[Hook]] = {}
        self._warned: set[str] = set()

    def definition(self, setup: Setup = NO_SETUP) -> Defined:
        """What an instance's model calls get, unless a patch says otherwise."""
        if setup == NO_SETUP and self._plain_definition:
            return self._plain_definition
        agent, tools, task = self.agent, self._offered, self.is_task(setup)
        if setup.tools is not None:
            tools = tuple(
                self.tools[n].spec for n in setup.tools if n in self.tools and n != FINISH
            )
        definition = Defined(
            system=agent.system if setup.system is None else setup.system,
            tools=(*tools, self._finish.spec) if task else tools,
            model=setup.model or agent._model_name,
            context=agent.context if setup.context is None else setup.context,
            instruction=agent._output.shape.instruction if agent._output and not task else "",
        )
        if setup == NO_SETUP:
            self._plain_definition = definition
        return definition

    def is_task(self, setup: Setup) -> bool:
        return self.agent.task if setup.task is None else setup.task

    def hooks(self, i: Instance, before: Action | None) -> list[Hook]:
        """An instance's plain hooks or gates: those it inherits, then its agent's own."""
        lineage = i.parent.lineage if i.parent else ()
        if (lineage, before) not in self._hooks:
            hooks = dict.fromkeys([*self.passed_down(lineage), *self.agent.hooks])
            self._hooks[lineage, before] = [hook for hook in hooks if hook.before == before]
        return self._hooks[lineage, before]

    def passed_down(self, lineage: Sequence[str]) -> list[Hook]:
        above = (self.family[name].agent for name in lineage if name in self.family)
        return [hook for agent in above for hook in agent.hooks if hook.inherit]

    def tool_for(self, i: Instance, call: ToolCall) -> Tool | None:
        """The model may call only what it is offered; a hook may redirect it to any known tool."""
        asked = i.messages.call(call.id)
        redirected = asked and asked.name != call.name
        offered = any(spec.name == call.name for spec in i.tools)
        return self.tools.get(call.name) if offered or redirected else None

    def problems(self) -> list[str]:
        """What would stop this agent from working, each with its fix."""
        found = []
        agent = self.agent
        checks: list[Callable[[], object]] = [m.check for m in (agent.model, *agent.models) if m]
        checks += [
            partial(hook.check, agent) for hook in (*self.inheritable, *agent.hooks) if hook.check
        ]
        checks += [partial(self._check_recipients, hook) for hook in agent.hooks]
        for check in checks:
            try:
                check()
            except SetupError as error:
                found.append(f"Agent {self.agent.name!r}: {error}")
            except Exception as error:
                found.append(f"Agent {self.agent.name!r}: a check raised {error!r}.")
        return found

    def _check_recipients(self, hook: Hook) -> None:
        for name in hook.sends_to:
            if self.peers is not None and name not in self.peers:
                raise SetupError(
                    f"The hook {hook.name!r} sends to {name!r}, and there is no such agent. "
                    f"{suggest(name, self.peers)}"
                )

    async def connect(self, stack: AsyncExitStack) -> None:
        """Add the tools of the agent's toolsets, which stay connected until `stack` closes."""
        tools: list[Tool] = []
        for toolset in self.agent.toolsets:
            tools += await stack.enter_async_context(toolset.connect())
        offered = (*self._offered, *(tool.spec for tool in tools))
        refuse_repeats(f"tools of agent {self.agent.name!r}", (spec.name for spec in offered))
        self._offered, self._plain_definition = offered, None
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

    def note_blocking(self, hook: Hook, seconds: float) -> None:
        self.has_blocked = True
        self.warn_once(
            f"slow {hook.name}",
            f"the hook {hook.name!r} is slow: it blocked every agent for {seconds:.2f} s. "
            "Make it async, and move the slow part to a thread or a tool.",
        )

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("Agent %r: %s", self.agent.name, message)


class AppSettings(NamedTuple):
    """What all the agents of an app share.

    `model` is the default. Only agents that no other process shares are `private`, and may take
    tools that were not declared. A `closed` app knows every agent that a hook may send to.
    """

    limits: Limits
    model: str | Model | None = None
    tools: Sequence[Tool] = ()
    private: bool = False
    closed: bool = True
    version: tuple[int, ...] = ()


def _tool_for(child: Agent, limits: Limits) -> Tool:
    """A sub-agent as a tool. The function runs only for a call that started no child."""

    async def refuse(
        task: Annotated[str, "What to do. It sees nothing of this conversation."],
    ) -> None:
        if not task.strip():
            raise ToolError("The task is empty. Say what the agent should do.")
        raise ToolError(f"Sub-agents are nested too deeply ({limits.cite('subagent_depth')}).")

    description = child.description or f"Hand a task to the agent {child.name}."
    tool = Tool(refuse, name=child.name, description=description, idempotent=True)
    tool.spec = replace(tool.spec, agent=child.name)
    return tool


def compile_agents(agents: Sequence[Agent], settings: AppSettings) -> list[CompiledAgent]:
    """Each agent and then each of their sub-agents, ready to run."""
    family: dict[str, CompiledAgent] = {}
    defined: dict[str, Agent] = {}
    queue: list[tuple[Agent, CompiledAgent | None]] = [(agent, None) for agent in agents]
    for agent, parent in queue:
        if defined.setdefault(agent.name, agent) is not agent:
            refuse_repeats("agents", [agent.name] * 2)
        if agent.name not in family:
            family[agent.name] = CompiledAgent(
                _with_a_model(agent, settings, parent), family, settings
            )
        compiled = family[agent.name]
        if parent:
            passed = [h for h in (*parent.inheritable, *parent.agent.hooks) if h.inherit]
            compiled.retain_ms = compiled.retain_ms or (
                None if agent in agents else parent.retain_ms
            )
            compiled.inheritable = list(dict.fromkeys([*compiled.inheritable, *passed]))
            compiled.tools = {
                tool.name: tool for hook in passed for tool in hook.tools
            } | compiled.tools
        queue += [(child, compiled) for child in agent.agents]
    return list(family.values())


def _with_a_model(agent: Agent, settings: AppSettings, parent: CompiledAgent | None) -> Agent:
    if agent.model is not None:
        return agent
    if not (default := settings.model or (parent and parent.agent.model)):
        raise SetupError(
            f"The agent {agent.name!r} has no model. Pass model= to it, or to its App."
        )
    return agent._with_model(default)


def require_no_problems(compiled_agents: Sequence[CompiledAgent]) -> None:
    if problems := [problem for compiled in compiled_agents for problem in compiled.problems()]:
        raise SetupError("\n".join(problems))
