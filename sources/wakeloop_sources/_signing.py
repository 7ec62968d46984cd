"""Secrets, and the checks that sources make with them."""

import base64
import hashlib
import hmac
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from wakeloop import Rejected, Request, SetupError, keep_secret

Secret = str | Sequence[str] | None
TOLERANCE_SECONDS = 300


class Secrets:
    """One secret, or several while they are rotated. It is false for an insecure source."""

    def __init__(self, source: str, secret: Secret, insecure: bool) -> None:
        # Not any iterable: the names in a table such as {env = "X"} would become the secrets.
        given: list[Any] = list(secret) if isinstance(secret, list | tuple | set) else [secret]
        if not all(isinstance(each, str | bytes | None) for each in given):
            raise SetupError(f"The secret of {source}() must be a string, or a list of strings.")
        self._keys = [each if isinstance(each, bytes) else each.encode() for each in given if each]
        for key in self._keys:
            keep_secret(f"{source.upper()}_SECRET", key.decode(errors="replace"))
        # Standard Webhooks writes a key in base64; some senders sign with that text itself.
        self._macs = list(map(_mac, self._keys))
        self._standard_macs = self._macs + list(map(_mac, filter(None, map(_decoded, self._keys))))
        if not self._keys and not insecure:
            raise SetupError(
                f"{source}() has no secret, so anyone could send it events. Pass "
                f'secret=env("{source.upper()}_SECRET"), or insecure=True to take them unchecked.'
            )

    def __bool__(self) -> bool:
        return bool(self._keys)

    @cached_property
    def derived_keys(self) -> list[bytes]:
        """Keys for signatures that are made public. A slow hash keeps a short secret unguessed."""
        keys = self._keys or [b""]  # an insecure source takes forged events anyway
        return [hashlib.pbkdf2_hmac("sha256", key, b"wakeloop", 200_000) for key in keys]

    def digests(self, *signed: str | bytes) -> list[bytes]:
        return [_digest(mac, signed) for mac in self._macs]

    def include(self, token: str) -> bool:
        return any_equal([token], self._keys)

    def check_hex(self, header: str, signatures: Iterable[str], *signed: str | bytes) -> None:
        """Refuse unless one of the signatures is the hex HMAC-SHA256 of the signed parts."""
        given = [signature.strip().lower() for signature in signatures if signature.strip()]
        if self and not given:
            raise Rejected(401, f"The {header} signature is missing. Give the sender the secret.")
        if self and not any_equal(given, [each.hex().encode() for each in self.digests(*signed)]):
            raise wrong_signature(header)

    def check_token(self, what: str, token: str | None) -> None:
        """Refuse unless the token is one of the secrets."""
        if self and not (token and self.include(token)):
            fault = "wrong" if token else "missing"
            raise Rejected(401, f"The {what} is {fault}. Give the sender this source's secret.")

    def check_authorization(self, request: Request) -> None:
        """Refuse unless the secret is the bearer token, or the password of Basic authentication."""
        self.check_token("bearer token in the Authorization header", token_or_password(request))

    def check_timed(self, request: Request, header: str, time_name: str, name: str) -> None:
        """Refuse unless the header lists a recent time, and a signature of `TIME.BODY`."""
        if self:
            time = next(iter(listed(request, header, time_name)), "")
            self.check_hex(header, listed(request, header, name), time, ".", request.body)
            check_timestamp(header, time)

    def check_standard_webhook(self, request: Request) -> str:
        """Refuse unless the request has a Standard Webhooks signature. Returns its signed id."""
        id, timestamp, signatures = (
            request.headers.get(f"webhook-{name}") or request.headers.get(f"svix-{name}", "")
            for name in ("id", "timestamp", "signature")
        )
        if not id:
            raise Rejected(401, "The webhook-id header is missing, and the signature covers it.")
        check_timestamp("webhook-timestamp", timestamp)
        signed = (id, ".", timestamp, ".", request.body)
        expected = [b"v1," + base64.b64encode(_digest(mac, signed)) for mac in self._standard_macs]
        if not any_equal(signatures.split(), expected):
            raise wrong_signature("webhook-signature")
        return id


class Authors:
    """Whom a source vouches for: everyone, no one, or the users that are named."""

    def __init__(self, trusted: bool | Collection[str]) -> None:
        self._everyone = trusted is True
        named = [trusted] if isinstance(trusted, str) else () if trusted is True else trusted or ()
        self._names = {str(name).removeprefix("@").lower() for name in named}

    def __contains__(self, user: str | None) -> bool:
        return self._everyone or (user is not None and user.lower() in self._names)


def listed(request: Request, header: str, name: str) -> list[str]:
    """The values of one name in a header such as `t=1,v1=ab,v1=cd`."""
    pairs = (pair.partition("=") for pair in request.headers.get(header, "").split(","))
    return [value.strip() for key, _, value in pairs if key.strip() == name]


def has_standard_signature(request: Request) -> bool:
    return "webhook-signature" in request.headers or "svix-signature" in request.headers


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def token_or_password(request: Request) -> str | None:
    """The bearer token, or the password of Basic authentication."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(encoded).decode().partition(":")[2]
    return bearer_token(request)


def check_timestamp(header: str, timestamp: str) -> None:
    """Refuse an old request, so that one which was overheard cannot be replayed later."""
    readable = timestamp.isascii() and timestamp.isdigit() and len(timestamp) < 16
    if not readable or abs(time.time() - int(timestamp)) > TOLERANCE_SECONDS:
        raise Rejected(
            401,
            f"The {header} timestamp is missing, or over {TOLERANCE_SECONDS} s from now. "
            "Sign each attempt anew, and check both clocks.",
        )


def wrong_signature(header: str) -> Rejected:
    return Rejected(
        401,
        f"The {header} signature does not match. Check that the sender and the source have the "
        "same secret, and that no proxy rewrites the body.",
    )


def any_equal(given: Iterable[str], expected: Sequence[bytes]) -> bool:
    return any(hmac.compare_digest(each.encode(), one) for each in given for one in expected)


def _decoded(key: bytes) -> bytes | None:
    with suppress(ValueError):
        return base64.b64decode(key.removeprefix(b"whsec_") + b"==")
    return None


def _mac(key: bytes) -> hmac.HMAC:
    return hmac.new(key, digestmod=hashlib.sha256)


def _digest(keyed: hmac.HMAC, parts: Sequence[str | bytes]) -> bytes:
    mac = keyed.copy()  # setting a key up costs as much as hashing several kilobytes
    for part in parts:
        mac.update(part.encode() if isinstance(part, str) else part)
    return mac.digest()
