"""The usual safeguards, in the order in which they work well together."""

from collections.abc import Mapping
from typing import Any

from wakeloop import Hook, SetupError

from ._budget import budget
from ._permissions import Rules, listed, permissions
from ._read_before_edit import read_before_edit as read_first


def guardrails(
    *,
    allow: Rules | None = None,
    deny: Rules = (),
    ask: Rules = (),
    read_before_edit: bool | Mapping[str, Any] = True,
    turns: int | None = None,
    tokens: int | None = None,
    usd: float | None = None,
    seconds: float | None = None,
) -> list[Hook]:
    """`permissions`, `read_before_edit` and `budget` as one list.

    `allow`, `deny` and `ask` go to the first, and the caps to the last; one that is given nothing
    is left out. `read_before_edit` is False to leave that out, or a dict of its options.
    """
    hooks: list[Hook] = []
    # Refusing comes before an edit is turned into a read and asking after, so that a forbidden edit
    # is told so at once, and nobody is asked about an edit that will not run.
    if allow is not None or deny:
        permitted = None if allow is None else [*listed(allow), *listed(ask)]
        hooks.append(permissions(allow=permitted, deny=deny))
    if read_before_edit is not False:
        reading = read_first(**_tool_names(read_before_edit))
        for hook in reading if read_before_edit is True else ():
            hook.watches = ()  # it is on by default, for agents without file tools too
        hooks += reading
    if ask:
        hooks.append(permissions(ask=ask))
    if any(cap is not None for cap in (turns, tokens, usd, seconds)):
        hooks += budget(turns=turns, tokens=tokens, usd=usd, seconds=seconds)
    return hooks


def _tool_names(option: object) -> Mapping[str, Any]:
    if option is True:
        return {}
    if isinstance(option, Mapping) and option.keys() <= {"read", "edit", "write"}:
        return option
    raise SetupError(
        "guardrails(read_before_edit=) is True, False, or a dict of tool names under "
        f"'read', 'edit' and 'write', not {option!r}."
    )
