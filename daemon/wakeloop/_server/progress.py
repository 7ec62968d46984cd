"""Whether an instance and its sub-agents are still at work, for a client that waits for them."""

from .._core.instance import Instance
from .._engine.subagents import family_of
from .call import Call

_SHORT_WAIT_MS = 60_000


async def resting_family(call: Call, instance: Instance) -> list[Instance] | None:
    """The instance and its sub-agents, or None while they will soon go on by themselves.

    They rest when the run is over, or waits for a person, an event or a gate's long wait.
    """
    if instance.held:
        return [instance]
    if _works(instance):
        return None
    family = await family_of(call.engine.journal, instance)
    if len(family) <= sum(len(each.children) for each in family):
        return None  # a sub-agent has yet to get its task
    if any(_works(child) or not child.owes_parent for child in family[1:]):
        return None
    for each in family:
        origin = await call.engine.store.origin(each.address)
        if origin and (origin.seq != each.seq or (origin.pending and not each.held)):
            return None
    return family


def _works(i: Instance) -> bool:
    if i.held or not i.in_run:
        return False
    is_long = i.waits_at_gate and i.attempts.until > i.now + _SHORT_WAIT_MS
    return i.status == "running" or (i.attempts.until > i.now and not is_long)
