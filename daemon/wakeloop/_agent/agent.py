"""The definition of an agent."""

import copy
import inspect
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from .. import tools
from .._core.errors import SetupError
from .._core.events import INBOX
from .._core.values import as_text, clean
from ..models import Model
from ..models._names import resolve
from ..tools import Toolset
from ..tools._tool import former_names
from .hooks import Hooks, ToolLike, as_tools, flatten
from .output import FINISH, Fallback, Guard, Output

Migration = Callable[[dict[str, Any]], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]


class Agent:
    """A definition. Each key that it is given input for becomes an instance with its own state.

    Args:
        name: Lower-case letters, digits, `_` and `-`.
        model: A name such as "claude-opus-5-5" or "ollama:qwen3", or an object from
            `wakeloop.models`. Defaults to the app's.
        system: The system prompt.
        tools: Tools, functions to make tools of, and toolsets such as `MCP(...)`.
        hooks: Hooks, or functions of the state. Lists may nest.
        max_turns: How many model calls one run may complete.
        description: What it does, for the model of an agent that has it as a sub-agent.
        agents: Sub-agents. Each is a tool that takes a `task`, and runs as a child instance.
        context: Text or JSON that the model gets before the first message, hidden from chat views.
        task: Add the tool `agent_finish(result)`, which ends the run as `finished`.
        output: A type or a JSON Schema that the answer, or the task's result, must fit.
        guards: Functions of that data that return a complaint, or None.
        retries: How often an invalid answer goes back to the model with the complaint.
        fallback: A function of the raw text and the error. It gives the data when retries, turns or
            the model give out.
        notify: A URL that gets a signed call when a run ends, a call is held or the instance fails.
        retain: Remove an instance that has rested this long: "30d", "12h", or seconds.
        max_instances: Refuse new keys past this many instances.
        max_log: Keep at least this many of an instance's commits, and at most twice as many.
        models: Further model objects, which a patch may then name on any daemon.
        redact: A function from text to text. It maps what comes in, before that is stored:
            messages, events with their data, and the results of tools, also in its sub-agents.
        formerly: Its earlier name, or several, oldest first. Their instances become this agent's.
        migrations: Functions from an `ext` to a new one. Each runs once for each instance that is
            older than it, in order, before any hook. Only ever add to the end of this list.
        workspace: Gives each instance a folder of its own, and tools that work in it. A sub-agent
            that has the same object as its parent shares its parent's files.
        index: Top-level keys of `ext` by which its instances can be found, archived ones too.
        chat_ext: The keys of `ext` that a `chat` token may see. They are AG-UI's state.
        chat_approves: Tools whose held calls a `chat` token may approve or deny, in its sub-agents
            too. A name may be a glob.
        chat_streams: Whether a `chat` token gets an answer as it is written, which is before any
            hook has seen it.
        mcp_approves: Tools whose held calls an MCP client may approve or deny, if its token is
            `review` or `full`. It takes what `chat_approves` takes.
    """

    def __init__(
        self,
        name: str,
        *,
        model: str | Model | None = None,
        system: str = "",
        tools: Sequence[ToolLike | Toolset] = (),
        hooks: Hooks = (),
        max_turns: int = 100,
        description: str = "",
        agents: Sequence["Agent"] = (),
        context: Any = None,
        task: bool = False,
        output: Any = None,
        guards: Sequence[Guard] = (),
        retries: int = 2,
        fallback: Fallback | None = None,
        notify: str | None = None,
        retain: str | float | timedelta | None = None,
        max_instances: int | None = None,
        max_log: int | None = None,
        models: Sequence[Model] = (),
        redact: Callable[[str], str] | None = None,
        formerly: str | Sequence[str] = (),
        migrations: Sequence[Migration] = (),
        workspace: "tools.Workspace | None" = None,
        index: Sequence[str] = (),
        chat_ext: Sequence[str] = (),
        chat_approves: Sequence[str | ToolLike] = (),
        chat_streams: bool = True,
        mcp_approves: Sequence[str | ToolLike] = (),
    ) -> None:
        self.formerly = former_names(formerly, name)
        for each in (name, *self.formerly):
            if not isinstance(each, str) or not re.fullmatch(r"[a-z0-9_-]+", each):
                raise SetupError(
                    f"An agent cannot be named {each!r}. Use lower-case letters, digits, _ and -."
                )
        if not (isinstance(migrations, list | tuple) and all(map(callable, migrations))):
            raise SetupError(f"The migrations= of agent {name!r} is a list of functions of ext.")
        self.migrations = tuple(migrations)
        if not isinstance(system, str):
            raise SetupError(f"The system prompt of agent {name!r} must be a string.")
        counts = {"max_turns": max_turns, "max_instances": max_instances, "max_log": max_log}
        for option, count in counts.items():
            if (count is not None or option == "max_turns") and not (
                isinstance(count, int) and count > 0
            ):
                raise SetupError(f"{option} of agent {name!r} must be 1 or more, not {count!r}.")
        if redact is not None and (not callable(redact) or inspect.iscoroutinefunction(redact)):
            raise SetupError(
                f"The redact= of agent {name!r} is a plain function from text to text."
            )
        self.name = name
        self.redact = redact
        self.system = clean(system)
        if not isinstance(tools, list | tuple):
            raise SetupError(f"The tools= of agent {name!r} is a list, not {tools!r}.")
        _check_workspace(workspace, name)
        self.workspace = workspace
        tools = [*(workspace._tools if workspace else ()), *tools]
        self.tools = as_tools([each for each in tools if not isinstance(each, Toolset)])
        self.toolsets = tuple(each for each in tools if isinstance(each, Toolset))
        self.hooks = tuple(flatten(hooks))
        self.max_turns = max_turns
        self.description = description
        self.agents = tuple(agents)
        if not all(isinstance(each, Agent) for each in self.agents):
            raise SetupError(f"The agents= of agent {name!r} is a list of Agent(...).")
        self.context = as_context(context)
        self.task = task
        self.retain = None if retain is None else as_duration("retain=", retain)
        self.max_instances = max_instances
        self.max_log = max_log
        self.notify = notify and as_url(notify)
        if output is None and (guards or fallback):
            raise SetupError(f"Agent {name!r} has guards= or fallback=, which need output=.")
        self._output = None if output is None else Output(output, guards, retries, fallback)
        self.index = _indexed(f"The index= of agent {name!r}", index)
        self.chat_ext = _names(f"chat_ext= of agent {name!r}", chat_ext)
        self.chat_approves = _names(f"chat_approves= of agent {name!r}", chat_approves)
        self.chat_streams = chat_streams
        self.mcp_approves = _names(f"mcp_approves= of agent {name!r}", mcp_approves)
        self.models = tuple(map(resolve, models))
        self.model: Model | None = None
        self._model_name = ""
        if model is not None:
            self._use(model)
        names = [*(tool.name for tool in self.tools), *(each.name for each in self.agents)]
        refuse_repeats(f"tools or sub-agents of agent {name!r}", names + [FINISH] * task)

    def _use(self, model: str | Model) -> None:
        self.model = resolve(model)
        self._model_name = model if isinstance(model, str) else model.name

    def _with_model(self, model: str | Model) -> "Agent":
        agent = copy.copy(self)
        agent._use(model)
        return agent

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"


def _names(option: str, given: Sequence[str | ToolLike]) -> tuple[str, ...]:
    if not isinstance(given, list | tuple):
        raise SetupError(f"The {option} is a list, not {given!r}.")
    return tuple(each if isinstance(each, str) else as_tools([each])[0].name for each in given)


def _check_workspace(workspace: object, agent: str) -> None:
    if workspace is not None and not isinstance(workspace, tools.Workspace):
        raise SetupError(f"The workspace= of agent {agent!r} is a Workspace(...).")


def _indexed(option: str, names: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(names, list | tuple):
        raise SetupError(f'{option} is a list of keys of ext, such as ["customer"], not {names!r}.')
    for name in names:
        if not isinstance(name, str) or name == INBOX or not re.fullmatch(r"[^.=]+", name):
            raise SetupError(
                f"{option} cannot have {name!r}. It takes top-level keys of ext, with no . or =, "
                "other than the inbox. Have a hook copy the value to such a key."
            )
    return tuple(dict.fromkeys(names))


def as_duration(option: str, value: str | float | timedelta) -> timedelta:
    units = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
    if isinstance(value, str) and (
        found := re.fullmatch(r"\s*([\d]{1,6}(?:\.\d+)?) ?([smhdw])\s*", value)
    ):
        value = timedelta(**{units[found[2]]: float(found[1])})
    elif isinstance(value, int | float) and 0 < value < 1e12:
        value = timedelta(seconds=value)
    if not isinstance(value, timedelta) or value < timedelta(seconds=0.1):
        raise SetupError(f'{option} is a time such as "30d", "12h" or "90m", not {value!r}.')
    return value


def as_context(context: Any) -> str:
    try:
        return "" if context is None else as_text(context).strip()
    except (TypeError, ValueError) as error:
        raise SetupError(f"context= is text or JSON, and {error}.") from None


def as_url(url: str) -> str:
    if not isinstance(url, str) or not url.startswith(("http://", "https://")):
        raise SetupError("notify= is a URL that starts with http:// or https://.")
    return url


def refuse_repeats(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SetupError(f"Two {what} are named {name!r}. Give one of them another name.")
