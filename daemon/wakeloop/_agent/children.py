"""What a sub-agent takes over from its parent, and when it may not go on."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from .._core import records as r
from .._core.draft import Draft
from .._core.events import INBOX
from .._core.instance import Instance
from .._core.messages import Message, ToolCall
from .compiled import CompiledAgent


def start_subagent(draft: Draft, compiled: CompiledAgent, call: ToolCall) -> None:
    """If the call that has just started is a sound one to a sub-agent, hand it to a new child."""
    i = draft.instance
    tool, task = compiled.tool_for(i, call), call.args.get("task")
    lineage = (*i.lineage, i.agent)
    if not (tool and tool.spec.agent) or len(lineage) > compiled.limits.subagent_depth:
        return
    if not (isinstance(task, str) and task.strip()) or len(call.args) > 1:
        return

    id, child = draft.new_id(), compiled.family[tool.spec.agent]
    room = max(0, compiled.limits.key_bytes - len(id) - 1)
    key = f"{i.key.encode()[:room].decode(errors='ignore')}/{id}"
    model = None if child.has_own_model else compiled.model_to_lend(i)
    asked = replace(call, args={})
    parent = r.Parent(
        *i.address, i.incarnation, asked, lineage, compiled.version, model, i.accounts
    )
    ext = inherited_ext(i, compiled, lineage)
    first = r.MessageReceived(Message("user", content=task), id, ext, parent, i.trace)
    draft.add(r.Spawned(call.id, child.names[0], key))
    send = r.Outgoing(input=first, id=id, agent=child.names[0], key=key, dry=i.dry)
    draft.add(r.Posted((send,)))


def inherited_ext(i: Instance, compiled: CompiledAgent, lineage: Sequence[str]) -> dict[str, Any]:
    """The keys of `ext` that go down to a sub-agent with hooks, and come back with its answer."""
    names = {hook.name for hook in compiled.passed_down(lineage)} - {INBOX}
    return {name: value for name, value in i.ext.items() if name in names}


def why_child_stops(draft: Draft, compiled: CompiledAgent) -> str | None:
    i = draft.instance
    if not i.in_run:
        return None
    if i.parent and draft.base.failure and not i.failure and not i.owes_parent:
        return "its parent was told that it failed, and no longer waits for it"
    return missing_ancestor(i, compiled)


def missing_ancestor(i: Instance, compiled: CompiledAgent) -> str | None:
    for name in i.lineage:
        if name not in compiled.family:
            return (
                f"it inherits hooks from the agent {name!r}, which the app no longer has. "
                f"If that was renamed, give it formerly={name!r}"
            )
    return None
