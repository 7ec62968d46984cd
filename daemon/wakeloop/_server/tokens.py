"""Sign and check tokens, and end a request that outlasts its own."""

import hmac
import math
import secrets
from contextlib import suppress
from typing import Annotated

import anyio
import msgspec

from .._core.errors import StoreError
from .._ingest.sources import Rejected
from .._store.redis.grants import Grant, Grants
from .._store.redis.store import RedisStore
from .access import Caller, Scope, TokenRole

_ALGORITHM = "HS256"
_RECHECK_SECONDS = 1.0
_LONGEST_TOKEN = 8192  # no longer header is read

WRONG = (
    "The token is missing or wrong. Send `Authorization: Bearer TOKEN`, with the daemon's "
    "WAKELOOP_TOKEN, what is in the file `token` in its data directory, or a scoped token."
)
ENDED = "The token has expired or been revoked. Get a new one."


class _Claims(msgspec.Struct, frozen=True):
    jti: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    sub: str
    exp: int
    role: TokenRole
    agents: tuple[str, ...]
    prefix: str


class Tokens:
    def __init__(self, store: RedisStore, full: str, review: str | None) -> None:
        self._store, self._full, self._review = store, full, review
        self.grants = Grants(store.space)

    def _key(self, grant: Grant) -> bytes:
        """With the salt, a token's holder cannot test guesses at a weak WAKELOOP_TOKEN."""
        return hmac.digest(self._full.encode(), grant.salt.encode(), "sha256")

    async def mint(
        self, role: TokenRole, scope: Scope, seconds: float, name: str | None
    ) -> tuple[str, Caller]:
        import jwt

        id, expires = secrets.token_hex(8), math.ceil(self._store.now() / 1000 + seconds)
        claims = _Claims(id, name or f"token {id}", expires, role, *scope)
        grant = Grant(id, claims.sub, scope.prefix, expires * 1000, secrets.token_hex(16))
        token = jwt.encode(msgspec.to_builtins(claims), self._key(grant), _ALGORITHM)
        if len(token) > _LONGEST_TOKEN - 100:
            raise Rejected(400, "The token would not fit in a header. Name fewer agents.")
        await self.grants.add(grant)
        return token, _caller(claims)

    async def caller(self, authorization: str) -> Caller:
        """Whose header this is. Raises a 401 if it is nobody's."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Rejected(401, WRONG)
        given = token.strip().encode(errors="replace")
        if hmac.compare_digest(given, self._full.encode()):
            return Caller("full")
        if self._review and hmac.compare_digest(given, self._review.encode()):
            return Caller("review")
        return await self._scoped(given)

    async def _scoped(self, token: bytes) -> Caller:
        import jwt

        if (claims := unverified_claims(token)) is None:
            raise Rejected(401, WRONG)
        grant = await self.grants.get(claims.jti)
        if grant is None or grant.expires <= self._store.now():  # one clock for all daemons
            raise Rejected(401, ENDED)
        try:
            jwt.decode(token, self._key(grant), [_ALGORITHM], options={"verify_exp": False})
        except jwt.InvalidTokenError:
            raise Rejected(401, WRONG) from None
        return _caller(claims)

    async def until_ended(self, caller: Caller) -> None:
        """Return once a scoped token has expired, or any daemon has revoked it."""
        while (left := (caller.expires - self._store.now()) / 1000) > 0:
            await anyio.sleep(min(left, _RECHECK_SECONDS))
            with suppress(StoreError), anyio.move_on_after(left - _RECHECK_SECONDS):
                if await self.grants.get(caller.id) is None:
                    return


def unverified_claims(token: bytes) -> _Claims | None:
    import jwt

    with suppress(jwt.InvalidTokenError, ValueError):
        return msgspec.convert(jwt.decode(token, options={"verify_signature": False}), _Claims)
    return None


def _caller(claims: _Claims) -> Caller:
    scope = Scope(claims.agents, claims.prefix)
    return Caller(claims.role, scope, claims.sub, claims.jti, claims.exp * 1000)
