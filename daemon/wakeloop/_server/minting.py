"""The API's routes about tokens: describe one, mint one, and revoke some."""

import logging
from datetime import datetime
from typing import Annotated

from aiohttp import web
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from .._agent.agent import as_duration
from .._core.errors import SetupError
from .._core.state import moment
from .._core.values import clean
from .._ingest.sources import Rejected
from .access import SUFFIX_BYTES, Caller, Scope, TokenRole
from .call import Call
from .replies import json_reply
from .schemas import Name
from .tokens import unverified_claims

log = logging.getLogger("wakeloop")

Holder = Annotated[str, Meta(min_length=1, max_length=200)]


class TokenScope(Struct):
    agents: list[str]
    prefix: str


class Token(Struct):
    """The daemon's own two tokens have only a `role`."""

    role: TokenRole
    scope: TokenScope | UnsetType = UNSET
    name: str | UnsetType = UNSET
    id: str | UnsetType = UNSET
    expires: datetime | UnsetType = UNSET


class Minted(Token, kw_only=True):
    token: str


class MintBody(Struct, forbid_unknown_fields=True):
    agents: Annotated[list[Name], Meta(min_length=1)]
    role: TokenRole
    prefix: Name | None = None
    all_keys: Annotated[bool, Meta(description="In place of a prefix.")] = False
    ttl: Annotated[str | float, Meta(description='Seconds, or a time such as "1h".')] = "1h"
    name: Annotated[Holder, Meta(description="Who the log says has acted.")] | None = None


class RevokeBody(Struct, forbid_unknown_fields=True):
    token: Annotated[Name, Meta(description="A token, or its id.")] | None = None
    name: Name | None = None
    prefix: Annotated[Name, Meta(description="Its prefix starts with this.")] | None = None


class Revoked(Struct):
    revoked: int


def _described(call: Call, caller: Caller) -> Token:
    if caller.scope is None:
        return Token(caller.role)
    agents = list(map(call.engine.names.present, caller.scope.agents))
    scope, expires = TokenScope(agents, caller.scope.prefix), moment(caller.expires)
    return Token(caller.role, scope, caller.name or "", caller.id, expires)


async def show_token(call: Call) -> web.Response:
    """Which token this is: its role and, if it is a scoped one, its scope and when it expires."""
    return json_reply(_described(call, call.caller))


async def mint_token(call: Call) -> web.Response:
    """Make a token for the instances of `agents` whose keys start with `prefix`."""
    body, limits = await call.body(MintBody), call.engine.limits
    # A prefix that is null by mistake must not give a token for every tenant.
    if (body.prefix is None) != body.all_keys:
        raise Rejected(400, "Give either a prefix or all_keys.")
    if len((prefix := clean(body.prefix or "")).encode()) > max(0, limits.key_bytes - SUFFIX_BYTES):
        raise Rejected(
            400,
            f"A prefix must leave {SUFFIX_BYTES} bytes of a key ({limits.cite('key_bytes')}). "
            "Use a shorter one.",
        )
    try:
        seconds = as_duration("ttl", body.ttl).total_seconds()
    except SetupError as error:
        raise Rejected(400, str(error)) from None
    if seconds > limits.scoped_token_seconds:
        raise Rejected(400, f"The ttl is too long ({limits.cite('scoped_token_seconds')}).")
    scope = Scope(tuple(dict.fromkeys(map(call.known_agent, body.agents))), prefix)
    name = body.name and clean(body.name)
    token, caller = await call.service.tokens.mint(body.role, scope, seconds, name)
    reply = json_reply(Minted(**asdict(_described(call, caller)), token=token))
    reply.headers["Cache-Control"] = "no-store"
    return reply


async def revoke_tokens(call: Call) -> web.Response:
    """Revoke the scoped tokens that match all that is given, and say how many there were."""
    body, grants = await call.body(RevokeBody), call.service.tokens.grants
    if body == RevokeBody():
        raise Rejected(400, "Say which to revoke: a token, a name or a prefix.")
    if body.token is None:
        candidates = [each async for each in grants.scan()]
    else:
        claims = unverified_claims(body.token.strip().encode(errors="replace"))
        found = await grants.get(claims.jti if claims else clean(body.token))
        candidates = [found] if found else []
    ids = {
        each.id
        for each in candidates
        if body.name in (None, each.name)
        and each.prefix.startswith(body.prefix or "")
        and each.expires > call.engine.store.now()
    }
    await grants.remove(list(ids))
    if ids:
        log.info("Revoked %d scoped token(s).", len(ids))
    return json_reply(Revoked(len(ids)))
