"""Commands that answer a held or deferred call."""

import getpass
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from .._client import call_action
from .._core.errors import WakeloopError
from .._core.values import thaw
from .options import REMOTE, AgentName, Key, Remote
from .render import call_text
from .steering import control, json_or_text, text_or_stdin
from .terminal import say

CallId = Annotated[str | None, Parameter(help="The call's id, unless only one is held.")]
By = Annotated[str | None, Parameter(help="Who decided, for the log. By default, your user name.")]


async def approve(
    agent: AgentName,
    key: Key,
    call: CallId = None,
    /,
    *,
    args: Annotated[str | None, Parameter(help="A JSON object to run it with instead.")] = None,
    reason: Annotated[str | None, Parameter(help="Why, for the log.")] = None,
    by: By = None,
    remote: Remote = REMOTE,
) -> None:
    """Approve a held call.

    Example: `wakeloop approve support ticket-7 --args '{"amount": 20}'`
    """
    edited = args and json_or_text(args)
    await _decide(remote, agent, key, call, by, approve=True, args=edited, reason=reason)


async def deny(
    agent: AgentName,
    key: Key,
    call: CallId = None,
    /,
    *,
    reason: Annotated[str | None, Parameter(help="Why. The model reads it.")] = None,
    by: By = None,
    remote: Remote = REMOTE,
) -> None:
    """Deny a held call.

    Example: `wakeloop deny support ticket-7 --reason 'No refunds after 30 days.'`
    """
    await _decide(remote, agent, key, call, by, approve=False, reason=reason)


async def answer(
    agent: AgentName,
    key: Key,
    call: Annotated[str, Parameter(help="The call's id.")],
    result: Annotated[
        str, Parameter(help="Text or JSON; - reads stdin.", allow_leading_hyphen=True)
    ],
    /,
    *,
    error: Annotated[bool, Parameter(help="Mark the result as an error.")] = False,
    remote: Remote = REMOTE,
) -> None:
    """Give a deferred call its result.

    Example: `wakeloop answer research job-1 call_8f3a '{"pages": 12}'`
    """
    await control(
        remote, agent, key, call_action(call), result=text_or_stdin(result), is_error=error
    )


async def _decide(
    remote: Remote, agent: str, key: str, call_id: str | None, by: str | None, **body: object
) -> None:
    if call_id is None:
        async with remote.client() as client:
            held = [c for c in (await client.state(agent, key)).calls if c.state == "held"]
        if len(held) != 1:
            listed = "".join(f"\n  {call.id}  {call_text(thaw(call))}" for call in held)
            raise WakeloopError(f"{len(held)} calls are held." + (listed and f" Name one:{listed}"))
        call_id, body["since"] = held[0].id, held[0].since
        if not remote.json:
            say((call_text(thaw(held[0])), "dim"))
    with suppress(OSError, KeyError):  # a container's user may have no name
        by = by or getpass.getuser()
    await control(remote, agent, key, call_action(call_id), by=by, **body)
