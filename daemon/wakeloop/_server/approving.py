"""Which held calls a caller may approve or deny."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from .._agent.agent import Agent
from .._core.instance import Instance
from .._core.messages import ToolCall
from .access import REVIEWERS

if TYPE_CHECKING:
    from .call import Call


def may_answer(call: Call, instance: Instance, held: ToolCall) -> bool:
    """Whether the caller may approve or deny this call as it is."""
    if not call.caller.sees_only_chat:
        return call.caller.role in REVIEWERS
    return is_listed(call, instance, held, lambda agent: agent.chat_approves)


def is_listed(
    call: Call, instance: Instance, held: ToolCall, option: Callable[[Agent], Sequence[str]]
) -> bool:
    """Whether the caller sees the call, and its agent or one above it has its tool in an option."""
    agents = call.engine.agents
    if instance.agent not in agents or held.id not in {c.id for c in call.view(instance).calls}:
        return False
    name = agents[instance.agent].tool_name(held.name)
    family = (agents[each].agent for each in (*instance.lineage, instance.agent) if each in agents)
    return any(fnmatchcase(name, glob) for agent in family for glob in option(agent))
