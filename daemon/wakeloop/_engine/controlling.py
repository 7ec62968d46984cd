"""Store an operator's input so that a paused or failed instance takes it now, where it should."""

from collections.abc import Mapping
from typing import Any

from .._core import records as r
from .._core.errors import StoreError
from .._core.events import random_id
from .._core.inputs import STOPS_WORK
from .._core.instance import Address, Instance
from .._core.values import encode
from .._store.base import Input, Lane, Store
from .._store.mailbox import Mailbox

_RESEND_MS = 60_000


async def put_first(store: Store, address: Address, incarnation: str, record: r.Record) -> None:
    """In the one lane that a paused or failed instance reads."""
    await store.require_current_format()
    input = Input(random_id(), Lane.HOLD, encode([record]), _RESEND_MS, incarnation=incarnation)
    await store.put(address, input)


async def send_control(store: Store, mailbox: Mailbox, i: Instance, control: r.Controlled) -> bool:
    """Says whether it is applied without waiting for a resume."""
    acts_now = control.name == "restart" if i.failure else control.name in STOPS_WORK
    if i.held and acts_now and await _takes_new_inputs(store):
        await put_first(store, i.address, i.incarnation, mailbox.redactions.record(i, control))
        return True
    await mailbox.control(i, control)
    return not i.held or control.name in ("pause", "resume")


async def set_ext(
    store: Store,
    mailbox: Mailbox,
    i: Instance,
    changes: Mapping[str, Any],
    now: bool,
    by: str | None = None,
) -> bool:
    """Says whether a failed instance is repaired with it.

    That happens by itself only if it passes no other input. The hooks then still see the change,
    after the resume. With `now` it passes any, and fires no hook.
    """
    origin = await store.origin(i.address) if i.failure else None
    repairs = bool(origin and (now or (not origin.pending and await _takes_new_inputs(store))))
    if repairs:
        change = mailbox.redactions.record(i, r.ExtChanged(mailbox.checked_ext(changes)))
        repair = r.Repaired(change.ext, by)
        await put_first(store, i.address, i.incarnation, repair)
    if not (repairs and now):
        await mailbox.ext(i.address, changes)
    return repairs


async def _takes_new_inputs(store: Store) -> bool:
    """Not while daemons of an earlier release run the instances."""
    try:
        await store.require_current_format()
    except StoreError:
        return False
    return True
