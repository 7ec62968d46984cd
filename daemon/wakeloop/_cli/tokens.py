"""The command that mints and revokes scoped tokens."""

import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from .._client import Client
from .._core.errors import SetupError
from .options import REMOTE, Remote
from .terminal import complain, say, say_json


async def token(
    *,
    agent: Annotated[
        list[str] | None,
        Parameter(help="The agent whose instances it reaches. Repeat it for more."),
    ] = None,
    prefix: Annotated[
        str | None, Parameter(help='What their keys start with, such as "acme:". By default, any.')
    ] = None,
    role: Annotated[
        Literal["read", "chat", "review", "full"], Parameter(help="What it may do with them.")
    ] = "read",
    ttl: Annotated[str, Parameter(help="How long it lasts.")] = "1h",
    name: Annotated[str | None, Parameter(help="Who the log says has acted.")] = None,
    revoke: Annotated[
        str | None,
        Parameter(help='Revoke this token or id, or "all" that have the --name or --prefix.'),
    ] = None,
    remote: Remote = REMOTE,
) -> int:
    """Print a token that reaches only some instances and expires, or revoke one.

    Example: `wakeloop token --agent support --prefix acme: --role chat --ttl 1h`
    """
    if prefix == "":
        raise SetupError("--prefix is empty. Give one, or leave it out to mean every key.")
    async with remote.client() as client:
        if revoke is not None:
            if agent:
                raise SetupError("--revoke goes by the token, --name or --prefix, not by --agent.")
            which = None if revoke == "all" else revoke
            return _report(await client.revoke_tokens(which, name=name, prefix=prefix), remote)
        if not agent:
            raise SetupError(
                "Say whose instances it is for, with --agent. `wakeloop ls` lists them."
            )
        minted = await client.mint_token(
            agent, role=role, prefix=prefix, all_keys=prefix is None, ttl=ttl, name=name
        )
    if remote.json:
        async with Client(remote.url, token=minted) as holder:
            say_json({"token": minted, **await holder.token_info()})
    else:
        sys.stdout.write(minted + "\n")  # on one line, however narrow the terminal
    return 0


def _report(count: int, remote: Remote) -> int:
    if remote.json:
        say_json({"revoked": count})
    elif count:
        say(f"Revoked {count} token(s).")
    else:
        complain("No token in force matches that. It may have expired, or been revoked already.")
    return int(not count)
