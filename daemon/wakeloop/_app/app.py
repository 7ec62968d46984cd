"""What a daemon runs."""

import re
from collections.abc import Sequence

from .._agent.agent import Agent, refuse_repeats
from .._agent.compiled import AppSettings, CompiledAgent, compile_agents
from .._agent.hooks import ToolLike, as_tools
from .._agent.lifespan import Lifespan, LifespanLike, as_factory
from .._config import Limits
from .._core.errors import SetupError
from .._core.events import INBOX
from .._core.spelling import suggest
from .._engine.diagnostics import UNDRAINED_INBOX
from .._ingest.routes import Route, subscription_routes
from ..models import Model
from ..models._names import resolve

_VERSION = r"[0-9]{1,15}(\.[0-9]{1,15}){0,7}"


class App:
    """Agents, and the routes that bring them events.

    Args:
        agents: The definitions that this daemon runs.
        routes: Which events go to which agent.
        tools: Tools that any hook may offer to the model by name.
        model: The model of agents that name none.
        version: A whole number, or numbers with dots such as "1.4.2". A daemon does not take an
            instance that a daemon with a higher version has run.
        lifespan: A function that gives an async context manager, or such a manager. It is open
            while the agents run, and its value is `ctx.deps` in tools and `deps()` in hooks.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        *,
        routes: Sequence[Route] = (),
        tools: Sequence[ToolLike] = (),
        model: str | Model | None = None,
        version: int | str | None = None,
        lifespan: LifespanLike | None = None,
    ) -> None:
        self.agents = tuple([agents] if isinstance(agents, Agent) else agents)
        self.routes = tuple([routes] if isinstance(routes, Route) else routes)
        self.tools = as_tools(tools)
        self.model = model
        self.version = parse_version(version)
        self.lifespan = None if lifespan is None else as_factory(lifespan, self)
        if model is not None:
            resolve(model)
        for kind, items in ((Agent, self.agents), (Route, self.routes)):
            for item in items:
                if not isinstance(item, kind):
                    raise SetupError(f"App expected {kind.__name__}(...) and got {item!r}.")

        names = [agent.name for agent in self.agents]
        refuse_repeats("agents", names)
        refuse_repeats("tools of the app", (tool.name for tool in self.tools))
        for route in self.routes:
            if route.to not in names:
                raise SetupError(
                    f"{route!r} leads to an agent that is not in App([...]). "
                    f"{suggest(route.to, names)}"
                )
        # Compiling refuses an agent without a model, and two sub-agents of one name.
        self._all_routes = (*self.routes, *subscription_routes(compile_app(self, Limits())))
        sources = {id(route.source): route.source.name for route in self._all_routes}
        refuse_repeats("sources", sources.values())


def parse_version(version: object) -> tuple[int, ...]:
    if version is None:
        return ()
    if not (isinstance(version, int | str) and re.fullmatch(_VERSION, str(version))):
        raise SetupError(
            f"An app's version cannot be {version!r}. Use a whole number such as 7, "
            'or numbers with dots in quotes, such as "1.4.2".'
        )
    return tuple(map(int, str(version).split(".")))


def compile_app(app: App, limits: Limits) -> list[CompiledAgent]:
    """They share a lifespan, which is not open yet."""
    settings = AppSettings(limits, app.model, app.tools, version=app.version)
    return compile_agents(app.agents, settings._replace(lifespan=Lifespan(app.lifespan)))


def warnings_of(app: App) -> list[str]:
    """An agent that has a plain hook may drain its inbox; the engine warns if it does not."""
    filled = {route.to for route in app.routes if route.into == INBOX}
    return [
        f"Agent {agent.name!r}: {UNDRAINED_INBOX}"
        for agent in app.agents
        if agent.name in filled
        and all(hook.before and not hook.drains_inbox for hook in agent.hooks)
    ]
