"""Sub-agents: start a child, stop it when its call is cancelled, and answer its parent.

All three go through the outbox, so each is part of the commit that causes it.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from .._agent.children import inherited_ext
from .._agent.compiled import CompiledAgent
from .._core import records as r
from .._core.draft import Draft
from .._core.events import random_id
from .._core.instance import Address, Instance
from .._core.messages import Message, ToolCall, result_of
from .._core.state import Relative
from .._core.values import as_text
from .._store.journal import Journal
from ..tools._results import as_result


def tell_family(draft: Draft, compiled: CompiledAgent) -> Iterator[r.Outgoing]:
    """What this commit means for the instance's children and its parent."""
    i = draft.instance
    if i.children:
        answers = (x for x in draft.records if isinstance(x, r.ToolAnswered) and x.usage)
        done = {answer.message.tool_call_id for answer in answers}
        for call_id in sorted(i.children.keys() - i.active_children.keys() - done):
            yield _stop(i.children[call_id], "its parent cancelled the call", draft.new_id())
    if i.parent and i.owes_parent and (answer := _answer(draft, compiled, i.parent.call)):
        is_shared = i.checkpoints and compiled.shares_with_parent(i)
        checkpoint = r.Checkpoint(i.checkpoints) if is_shared else None
        ext = inherited_ext(i, compiled, i.lineage) or None
        yield _to_parent(i, i.parent, answer, draft.new_id(), checkpoint, ext)
    elif i.parent and not i.in_run and i.usage.tokens > i.reported.tokens:
        yield _to_parent(i, i.parent, None, draft.new_id())


def farewells(i: Instance) -> Iterator[r.Outgoing]:
    """What must be sent before an instance is deleted, since its outbox goes with it."""
    yield from (send for send in i.outbox if isinstance(send.input, r.ToolAnswered | r.Spent))
    stops = [send for send in i.outbox if isinstance(send.input, r.Controlled)]
    unborn = {(s.agent, s.key) for s in i.outbox if isinstance(s.input, r.MessageReceived)}
    stops += [_stop(child, "its parent was deleted", random_id()) for child in i.children.values()]
    yield from (send for send in stops if (send.agent, send.key) not in unborn)
    if i.parent and i.owes_parent:
        error = result_of(i.parent.call, "The sub-agent was deleted.", is_error=True)
        yield _to_parent(i, i.parent, error, random_id())


def _stop(child: Relative, why: str, id: str) -> r.Outgoing:
    return r.Outgoing(input=r.Controlled("stop", why), id=id, agent=child.agent, key=child.key)


def _to_parent(
    i: Instance,
    parent: r.Parent,
    message: Message | None,
    id: str,
    checkpoint: r.Checkpoint | None = None,
    ext: dict[str, Any] | None = None,
) -> r.Outgoing:
    # The parent counts this usage even if it has closed the call. Turns are each agent's own.
    usage = replace(i.usage - i.reported, turns=0)
    answer = (
        r.ToolAnswered(parent.call.since, message, usage, checkpoint, ext)
        if message
        else r.Spent(usage, child=True)
    )
    return r.Outgoing(
        input=answer, incarnation=parent.incarnation, id=id, agent=parent.agent, key=parent.key
    )


def _answer(draft: Draft, compiled: CompiledAgent, call: ToolCall) -> Message | None:
    i, limit = draft.instance, compiled.limits.tool_result_characters
    for record in draft.records:
        match record:
            case r.Failed(error=error):
                return result_of(call, f"The sub-agent failed: {error}", is_error=True)
            case r.Rested(outcome="stopped", reason=reason):
                return result_of(call, f"The sub-agent was stopped: {reason}", is_error=True)
            case r.Rested(outcome="answered", reason=None) if compiled.is_task(i.setup):
                return None  # it has asked its user something, and has yet to finish
            case r.Rested(result=result):
                text = result.text if result.data is None else as_text(result.data)
                return result_of(call, as_result(text, limit))
    took_its_task = any(isinstance(x, r.MessageReceived | r.Resumed) for x in draft.records[:1])
    if took_its_task and i.run_number == 0 and i.status == "idle":
        why = next((x.reason for x in draft.records if isinstance(x, r.Patched) and x.stop), None)
        return result_of(call, f"The sub-agent was stopped: {why or 'by a hook'}", is_error=True)
    return None


async def family_of(journal: Journal, root: Instance) -> list[Instance]:
    """The instance, then every sub-agent that is at work below it."""
    family = [root]
    for member in family:
        for child in member.children.values():
            if loaded := await journal.load(Address(child.agent, child.key)):
                family.append(loaded.instance)
    return family
