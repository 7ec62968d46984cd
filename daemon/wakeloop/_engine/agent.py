"""The definition of an agent."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from .._core.errors import SetupError
from .._core.values import clean
from ..models import Model
from ..models._names import resolve
from ..tools import Toolset
from .hooks import Hooks, ToolLike, as_tools, flatten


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
        models: Further model objects, which a patch may then name on any daemon.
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
        models: Sequence[Model] = (),
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9_-]+", name):
            raise SetupError(
                f"An agent cannot be named {name!r}. Use lower-case letters, digits, _ and -."
            )
        if not isinstance(system, str):
            raise SetupError(f"The system prompt of agent {name!r} must be a string.")
        if not isinstance(max_turns, int) or max_turns < 1:
            raise SetupError(f"max_turns of agent {name!r} must be 1 or more, not {max_turns!r}.")
        self.name = name
        self.system = clean(system)
        if not isinstance(tools, list | tuple):
            raise SetupError(f"The tools= of agent {name!r} is a list, not {tools!r}.")
        self.tools = as_tools([each for each in tools if not isinstance(each, Toolset)])
        self.toolsets = tuple(each for each in tools if isinstance(each, Toolset))
        self.hooks = tuple(flatten(hooks))
        self.max_turns = max_turns
        self.models = tuple(map(resolve, models))
        self.model: Model | None = None
        self._model_name = ""
        if model is not None:
            self._use(model)
        refuse_repeats(f"tools of agent {name!r}", (tool.name for tool in self.tools))

    def _use(self, model: str | Model) -> None:
        self.model = resolve(model)
        self._model_name = model if isinstance(model, str) else model.name

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"


def refuse_repeats(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SetupError(f"Two {what} are named {name!r}. Give one of them another name.")
