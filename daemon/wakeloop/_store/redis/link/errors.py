"""Turn redis-py's errors into ones that say what to do."""

from redis import exceptions

from ...._config import mask
from ...._core.errors import StoreError


class Unreachable(StoreError):
    """The connection failed. A command that was on it may or may not have run."""


class NotNow(StoreError):
    """The server is loading, has been demoted, or has the key's slot only in part or not at all."""


_PASSING = {"ASK", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "TRYAGAIN"}
_DEMOTED = {"READONLY", "UNBLOCKED"}


def _code(cause: Exception) -> str | None:
    return getattr(cause, "status_code", None)


def is_demotion(cause: Exception) -> bool:
    return _code(cause) in _DEMOTED or "WAIT cannot be used with replica" in str(cause)


def explain(cause: Exception, where: str) -> StoreError:
    wordless = "no answer in time" if isinstance(cause, TimeoutError) else type(cause).__name__
    said = mask(str(cause)).rstrip(".") or wordless
    error: StoreError
    if isinstance(cause, exceptions.AuthenticationError):
        error = StoreError(
            f"Redis at {where} refused the login ({said}). Put the right user and password in "
            "the URL: redis://USER:PASSWORD@HOST, and ?sentinel_password=... for Sentinels."
        )
    elif isinstance(cause, exceptions.NoPermissionError):
        error = StoreError(
            f"Redis at {where} does not allow that ({said}). Give the user the ACL rule "
            "~NAMESPACE:* &NAMESPACE:* +@all -@dangerous +info."
        )
    elif isinstance(cause, exceptions.OutOfMemoryError):
        error = StoreError(f"Redis at {where} is full. Raise maxmemory, or remove instances.")
    elif is_demotion(cause):
        error = NotNow(
            f"Redis at {where} is a replica ({said}). "
            "Wait for the failover to end, or give --redis the primary or its Sentinels."
        )
    elif _code(cause) in _PASSING:
        error = NotNow(
            f"Redis at {where} cannot serve that now ({_code(cause)} {said}). "
            "Try again once it has loaded, failed over or moved the slot."
        )
    elif isinstance(cause, exceptions.ResponseError):
        error = StoreError(f"Redis at {where} refused a command: {said}.")
    elif "certificate" in said.lower():
        error = Unreachable(
            f"Cannot set up TLS with Redis at {where} ({said}). Use a host name that its "
            "certificate has, and give the CA as ?ssl_ca_certs=FILE and any client certificate "
            "as &ssl_certfile=FILE&ssl_keyfile=FILE."
        )
    else:
        error = Unreachable(
            f"Cannot reach Redis at {where} ({said}). "
            "Start it, or correct --redis or WAKELOOP_REDIS_URL."
        )
    error.__cause__ = cause
    return error
