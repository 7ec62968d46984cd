"""What `run()` does with an agent's names and rules before it starts, as a daemon would."""

from collections.abc import Sequence

from .._agent.compiled import CompiledAgent, log_warnings, recall_names
from .._core.instance import Address
from .._store.base import Store
from .._store.names import Names


async def settle_in(store: Store, agents: Sequence[CompiledAgent], address: Address) -> Address:
    """Returns where the instance is stored, which is under a former name if the agent has one."""
    if register := getattr(store, "agents", None):  # a store in memory has no past
        recall_names(agents, await register.former_names())
    log_warnings(agents)
    names = Names()
    names.replace(each.names for each in agents)
    return await names.locate(store, address)
