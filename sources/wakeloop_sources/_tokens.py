"""Access tokens that expire, and so come from a function of the user's."""

import inspect
from collections.abc import Awaitable, Callable

import anyio

from wakeloop import SetupError

from ._threads import Threads

TokenFunction = Callable[[], str | Awaitable[str]]

_TIMEOUT_SECONDS = 60


async def fresh_token(function: TokenFunction, owner: str) -> str:
    """Call it, sync or async. Raises SetupError, whose text holds no secret."""
    try:
        with anyio.fail_after(_TIMEOUT_SECONDS):
            token = await Threads().run(function)
            token = await token if inspect.isawaitable(token) else token
    except Exception as error:  # its text may hold a client secret
        raise SetupError(
            f"The token= function for {owner} raised {type(error).__name__}. "
            "Call it yourself to see why."
        ) from None
    token = token.strip() if isinstance(token, str) else ""
    if not (token and token.isascii() and token.isprintable()):
        raise SetupError(f"The token= function for {owner} must return the token as a string.")
    return token
