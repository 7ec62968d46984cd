"""An app's agents, with all their sub-agents, as kits."""

from collections.abc import Sequence

from .._core.errors import SetupError
from .agent import Agent, refuse_repeats
from .kit import Kit, Terms


def make_kits(agents: Sequence[Agent], terms: Terms) -> list[Kit]:
    """A kit for each agent and each of their sub-agents, in that order."""
    family: dict[str, Kit] = {}
    defined: dict[str, Agent] = {}
    queue: list[tuple[Agent, Kit | None]] = [(agent, None) for agent in agents]
    for agent, parent in queue:
        if defined.setdefault(agent.name, agent) is not agent:
            refuse_repeats("agents", [agent.name] * 2)
        if agent.name not in family:
            family[agent.name] = Kit(_with_a_model(agent, terms, parent), family, terms)
        kit = family[agent.name]
        if parent:
            passed = [h for h in (*parent.inheritable, *parent.agent.hooks) if h.inherit]
            kit.retain_ms = kit.retain_ms or (None if agent in agents else parent.retain_ms)
            kit.inheritable = list(dict.fromkeys([*kit.inheritable, *passed]))
            kit.tools = {tool.name: tool for hook in passed for tool in hook.tools} | kit.tools
        queue += [(child, kit) for child in agent.agents]
    return list(family.values())


def _with_a_model(agent: Agent, terms: Terms, parent: Kit | None) -> Agent:
    if agent.model is not None:
        return agent
    if not (default := terms.model or (parent and parent.agent.model)):
        raise SetupError(
            f"The agent {agent.name!r} has no model. Pass model= to it, or to its App."
        )
    return agent._with_model(default)


def require_sound(kits: Sequence[Kit]) -> None:
    if problems := [problem for kit in kits for problem in kit.problems()]:
        raise SetupError("\n".join(problems))
