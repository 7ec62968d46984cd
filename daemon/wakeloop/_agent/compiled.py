"""An agent made ready to run: its definition, and the code behind each name in its state."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple, get_args

from msgspec.structs import replace

from .._config import Limits
from .._core.errors import SetupError
from .._core.instance import Instance
from .._core.messages import ToolCall
from .._core.records import Defined, LentModel, Parent, Setup
from .._core.spelling import suggest
from ..models import Model
from ..tools import Tool, ToolError
from .agent import Agent, refuse_repeats
from .hooks import Gate, Hook
from .lifespan import Lifespan
from .model_names import LISTED, ModelNames
from .output import FINISH, finish_tool

log = logging.getLogger("wakeloop")

HooksByGate = dict[Gate | None, list[Hook]]

NO_SETUP = Setup()
NO_LIFESPAN = Lifespan()


class CompiledAgent:
    """Made by `compile_agents`. `family` has every agent of the app, under each of its names."""

    def __init__(
        self,
        agent: Agent,
        family: dict[str, "CompiledAgent"],
        settings: "AppSettings",
        parent: "CompiledAgent | None",
    ) -> None:
        self.has_own_model = agent.model is not None
        self.agent = agent = _with_a_model(agent, settings, parent)
        self.names = (*agent.formerly, agent.name)  # its instances are stored under the first
        self.migrations = len(agent.migrations)
        self.family = family
        self.limits = settings.limits
        self.lifespan = settings.lifespan
        self.private = settings.private
        self.peers = family if settings.closed else None
        self.version = ".".join(f"{number:020}" for number in settings.version)  # sorts as text
        self.is_metered = any(hook.tracks_cost for hook in agent.hooks)
        self.version_name = ".".join(map(str, settings.version))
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
        self._renamed_tools: dict[str, str] = {}
        self._app_has_model = settings.model is not None
        shared = settings.model if isinstance(settings.model, Model) else None
        assert agent.model is not None
        self.models = ModelNames(agent._model_name, agent.model, agent.models, shared)
        self.model, self.name_of = self.models.get, self.models.name_of
        self._plain_definition: Defined | None = None
        self._hooks: dict[tuple[str, ...], HooksByGate] = {}
        self._warned: set[str] = set()

    def definition(self, setup: Setup = NO_SETUP, parent: Parent | None = None) -> Defined:
        """What an instance's model calls get, unless a patch says otherwise."""
        if parent and not setup.model and (lent := self._lent_by(parent)):
            name = lent.name.removeprefix(LISTED) or self.family[lent.agent].models.own_name
            return replace(self.definition(setup), model=name)
        if setup == NO_SETUP and self._plain_definition:
            return self._plain_definition
        agent, tools, task = self.agent, self._offered, self.is_task(setup)
        if setup.tools is not None:
            names = dict.fromkeys(map(self.tool_name, setup.tools))
            tools = tuple(self.tools[n].spec for n in names if n in self.tools and n != FINISH)
        definition = Defined(
            system=agent.system if setup.system is None else setup.system,
            tools=(*tools, self._finish.spec) if task else tools,
            model=setup.model or agent._model_name,
            context=agent.context if setup.context is None else setup.context,
            instruction=agent._output.shape.instruction if agent._output and not task else "",
            models=tuple(self.models.listed),
            renamed_tools=self._renamed_tools,
            renamed_agents={n: c.agent.name for n, c in self.family.items() if n != c.agent.name},
        )
        if setup == NO_SETUP:
            self._plain_definition = definition
        return definition

    @property
    def formerly(self) -> set[str]:
        return {*self.names, *self.agent.formerly} - {self.agent.name}

    def is_task(self, setup: Setup) -> bool:
        return self.agent.task if setup.task is None else setup.task

    def hooks(self, lineage: tuple[str, ...]) -> HooksByGate:
        """An instance's plain hooks and gates: those it inherits, then its agent's own."""
        if lineage not in self._hooks:
            hooks = dict.fromkeys([*self.passed_down(lineage), *self.agent.hooks])
            self._hooks[lineage] = {
                gate: [hook for hook in hooks if hook.before == gate]
                for gate in (None, *get_args(Gate))
            }
        return self._hooks[lineage]

    @cached_property
    def sources(self) -> list[Any]:
        """Those that its instances may subscribe to."""
        hooks = (*self.inheritable, *self.agent.hooks)
        return list({id(each): each for hook in hooks for each in hook.sources}.values())

    def passed_down(self, lineage: Sequence[str]) -> list[Hook]:
        above = (self.family[name].agent for name in lineage if name in self.family)
        return [hook for agent in above for hook in agent.hooks if hook.inherit]

    def shares_with_parent(self, i: Instance) -> bool:
        """Whether its tools work on its parent's checkpoints, which its answer then updates."""
        parent = self.family.get(i.parent.agent) if i.parent and self.agent.workspace else None
        return parent is not None and parent.agent.workspace is self.agent.workspace

    def tool_for(self, i: Instance, call: ToolCall) -> Tool | None:
        """The model may call only what it is offered; a hook may redirect it to any known tool."""
        if i.offers(call.name):
            return self.tools.get(call.name)
        asked = i.messages.call(call.id)
        redirected = asked and asked.name != call.name and self.tool_name(asked.name) != call.name
        return self.tools.get(call.name) if redirected else None

    def tool_name(self, name: str) -> str:
        """The present name of a tool."""
        return self._renamed_tools.get(name, name)

    def note_names(self) -> None:
        """Take in the former names of its tools, once there are new tools or new names."""
        formers = [
            (former, name)
            for name, tool in self.tools.items()
            for former in (self.family[name].formerly if tool.spec.agent else tool.formerly)
        ]
        refuse_repeats(
            f"tools of agent {self.agent.name!r}, now or formerly,",
            [*self.tools, *(former for former, _ in formers)],
        )
        self._renamed_tools, self._plain_definition = dict(sorted(formers)), None

    def _lent_by(self, parent: Parent | None) -> LentModel | None:
        lent = None if self.has_own_model or not parent else parent.model
        return lent if lent and lent.agent in self.family else None

    def borrowed_model(self, i: Instance) -> LentModel | None:
        """Whose model a sub-agent is on, unless it has chosen its own."""
        is_as_defined = i.parent and i.model == i.definition.model and not i.setup.model
        return self._lent_by(i.parent) if is_as_defined else None

    def model_to_lend(self, i: Instance) -> LentModel | None:
        """For a child with no model: the one chosen for `i`, else the app's, else this agent's."""
        if borrowed := self.borrowed_model(i):
            return borrowed
        if i.model != self.models.own_name:
            return LentModel(i.agent, i.key, self.models.exact(i.model))
        return None if self._app_has_model else LentModel(i.agent, i.key)

    def model_of(self, i: Instance) -> Model:
        """Raises SetupError if the model that the instance chose is gone."""
        if i.parent and (lent := self.borrowed_model(i)):
            models = self.family[lent.agent].models
            return models.get(lent.name or models.own_name)
        return self.model(i.model)

    def problems(self) -> list[str]:
        """What would stop this agent from working, each with its fix."""
        found = []
        agent = self.agent
        checks: list[Callable[[], object]] = [m.check for m in (agent.model, *agent.models) if m]
        checks += [
            partial(hook.check, agent) for hook in (*self.inheritable, *agent.hooks) if hook.check
        ]
        checks += [partial(self._check_recipients, hook) for hook in agent.hooks]
        checks += [partial(agent.workspace._check, self.tools)] if agent.workspace else []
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
        self.note_names()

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
    lifespan: Lifespan = NO_LIFESPAN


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
            family[agent.name] = CompiledAgent(agent, family, settings, parent)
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
    compiled_agents = list(family.values())
    refuse_repeats("agents, now or formerly,", (n for each in compiled_agents for n in each.names))
    _share_names(compiled_agents)
    return compiled_agents


def _share_names(compiled_agents: Sequence[CompiledAgent]) -> None:
    for compiled in compiled_agents:
        compiled.family.update(dict.fromkeys(compiled.names, compiled))
    for compiled in compiled_agents:
        compiled.note_names()


def recall_names(
    compiled_agents: Sequence[CompiledAgent], remembered: dict[str, list[str]]
) -> None:
    """Add the former names that a store remembers, since an app need not list them for ever."""
    owners = {name: compiled for compiled in compiled_agents for name in compiled.names}
    for compiled in compiled_agents:
        # The first name that the store knows of stays the first, whatever the app lists.
        known = [each for name in reversed(compiled.names) for each in remembered.get(name, ())]
        for name in known:
            if owners.setdefault(name, compiled) is not compiled:
                raise SetupError(
                    f"The instances of {compiled.agent.name!r} are stored under its former name "
                    f"{name!r}, so no other agent can have that name. Choose another."
                )
        present = compiled.agent.name
        formers = dict.fromkeys(name for name in (*known, *compiled.names) if name != present)
        compiled.names = (present,) if known[:1] == [present] else (*formers, present)
    _share_names(compiled_agents)


def _with_a_model(agent: Agent, settings: AppSettings, parent: CompiledAgent | None) -> Agent:
    if agent.model is not None:
        return agent
    if not (default := settings.model or (parent and parent.agent.model)):
        raise SetupError(
            f"The agent {agent.name!r} has no model. Pass model= to it, or to its App."
        )
    return agent._with_model(default)


def warnings_about(compiled_agents: Iterable[CompiledAgent]) -> list[str]:
    """Rules that name no tool, and models that cannot be told apart. Connect toolsets first."""
    agents = list(dict.fromkeys(compiled_agents))
    found = [(each, warning) for each in agents for warning in each.models.warnings()]
    for compiled in agents:
        for hook in (hook for hook in compiled.agent.hooks if hook.watches):
            users = [each for each in agents if hook in (*each.inheritable, *each.agent.hooks)]
            if not any(each.is_connecting for each in users):
                found += [(compiled, warning) for warning in _idle_rules(hook, users)]
    return list(dict.fromkeys(f"Agent {each.agent.name!r}: {text}" for each, text in found))


def _idle_rules(hook: Hook, users: Sequence[CompiledAgent]) -> list[str]:
    tools = {name for each in users for name in each.tools}
    names = tools.union(*(each._renamed_tools for each in users))
    return [
        f"the hook {hook.name!r} has a rule for {glob!r}, which matches no tool. "
        f"{suggest(glob, tools - {FINISH})} If a tool was renamed, give it formerly=."
        for glob in hook.watches
        if not any(fnmatchcase(name, glob) for name in names)
    ]


def log_warnings(compiled_agents: Iterable[CompiledAgent]) -> None:
    for warning in warnings_about(compiled_agents):
        log.warning("%s", warning)


def require_no_problems(compiled_agents: Sequence[CompiledAgent]) -> None:
    if problems := [problem for compiled in compiled_agents for problem in compiled.problems()]:
        raise SetupError("\n".join(problems))
