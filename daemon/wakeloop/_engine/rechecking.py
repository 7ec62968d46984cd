"""Ask the gates that made instances wait again, whenever an app has been loaded."""

from contextlib import suppress

from .._core import records as r
from .._core.instance import Address
from .._core.values import encode
from .._store.base import Input, Lane
from .._store.journal import Trimmed, Unreadable
from .._tasks import Bell, take_turn
from .services import Services

_PAGE = 200


async def keep_rechecking(services: Services, loaded: Bell) -> None:
    while True:
        await loaded.wait()
        for agent in list(services.agents):
            await services.persist(_recheck, services, agent)


async def _recheck(services: Services, agent: str) -> None:
    store, before = services.store, None
    while page := await store.instances(agent, "waiting", before, _PAGE, results=False):
        for listed in page:
            # A head that an earlier release wrote lacks the field, so its log must tell.
            if listed.head.get("gate") != "":
                await take_turn()
                with suppress(Unreadable, Trimmed):  # its worker reports those
                    await _ask(services, Address(agent, listed.key))
        before = page[-1][:2]


async def _ask(services: Services, address: Address) -> None:
    loaded = await services.journal.load(address)
    if loaded and (i := loaded.instance).waits_at_gate:
        await services.store.require_current_format()
        input = Input("recheck", Lane.CONTROL, encode([r.Rechecked()]), incarnation=i.incarnation)
        await services.store.put(address, input)
