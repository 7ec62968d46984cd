"""What a Redis URL says: where to connect, and how."""

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from redis.asyncio.connection import parse_url

from ...._config import keep_secret
from ...._core.errors import SetupError

Kind = Literal["server", "sentinel", "cluster"]

# Each scheme's kind, and the scheme by which redis-py knows its connections.
_SCHEMES: dict[str, tuple[Kind, str]] = {
    "redis": ("server", "redis"),
    "rediss": ("server", "rediss"),
    "unix": ("server", "unix"),
    "sentinel": ("sentinel", "redis"),
    "redis+sentinel": ("sentinel", "redis"),
    "rediss+sentinel": ("sentinel", "rediss"),
    "redis+cluster": ("cluster", "redis"),
    "rediss+cluster": ("cluster", "rediss"),
}
_FORMS = {
    "server": "redis://HOST:PORT[/DB], rediss://... for TLS, unix:///PATH, "
    "redis+sentinel://HOST:PORT/SERVICE or redis+cluster://HOST:PORT",
    "sentinel": "redis+sentinel://HOST:PORT[,HOST:PORT]/SERVICE[/DB]",
    "cluster": "redis+cluster://HOST:PORT[,HOST:PORT], with no database",
}
_PATHS = {
    "server": r"/?(?P<db>\d+)?/?",
    "sentinel": r"/(?P<service>[^/@]+)/?(?P<db>\d+)?",
    "cluster": r"/?0?",
}
_TLS_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_PASSWORDS = ("password", "sentinel_password", "ssl_password")
_OPTIONS = {
    *_TLS_FILES,
    *_PASSWORDS,
    *("username", "sentinel_username", "db", "client_name", "socket_keepalive"),
    *("ssl_ca_data", "ssl_cert_reqs", "ssl_check_hostname", "ssl_ciphers", "ssl_min_version"),
    *("ssl_include_verify_flags", "ssl_exclude_verify_flags"),
}
# A URL that is shared with other redis-py clients may have these. The link makes its own choices.
_IGNORED = {
    *("protocol", "legacy_responses", "decode_responses", "health_check_interval", "timeout"),
    *("socket_timeout", "socket_connect_timeout", "socket_read_size", "max_connections"),
    *("retry_on_timeout", "retry_on_error", "encoding", "encoding_errors"),
}


class Endpoint(NamedTuple):
    host: str  # or the path of a Unix socket
    port: int | None

    def __str__(self) -> str:
        return self.host if self.port is None else f"{self.host}:{self.port}"


class Target(NamedTuple):
    kind: Kind
    seeds: list[Endpoint]
    service: str
    options: dict[str, Any]  # as redis-py reads them; `connection_class` says whether to use TLS
    sentinel_options: dict[str, Any]


def public_url(url: str) -> str:
    """The URL without its credentials and options."""
    scheme, _, rest = url.partition("://")
    credentials, _, place = rest.rpartition("@")
    if not rest or "?" in credentials:  # a password could be on either side of that @
        return "that address"
    return f"{scheme}://{place.partition('?')[0]}"


def parse(url: str) -> Target:
    kind, scheme = _SCHEMES.get(url.partition("://")[0].lower(), ("server", ""))
    try:
        seeds, service, options = _split(url, kind, scheme)
    except ValueError:  # whose text may quote a password
        raise SetupError(
            f"That is not a Redis URL. Write {_FORMS[kind]}, and percent-encode any special "
            "character in a password."
        ) from None
    for name in _PASSWORDS:
        for spelling in (password := options.get(name, ""), quote(password, safe="")):
            keep_secret("REDIS_PASSWORD", spelling)
    _check(options, scheme)

    login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    return Target(kind, seeds, service, options, {**options, **login, "db": 0})


def _split(url: str, kind: Kind, scheme: str) -> tuple[list[Endpoint], str, dict[str, Any]]:
    def options_of(plain_url: str) -> dict[str, Any]:
        return {name: v for name, v in parse_url(plain_url).items() if name not in _IGNORED}

    if scheme == "unix":
        options = options_of(url)
        if "path" not in options:
            raise ValueError
        return [Endpoint(options.pop("path"), None)], "", options

    # urlsplit refuses a list of IPv6 addresses.
    parts = re.fullmatch(r"[^:]+://([^/?#]*@)?([^/?#@]*)([^?#@]*)(\?[^#@]*)?", url)
    if not (scheme and parts):
        raise ValueError
    login, hosts, path, query = parts.groups("")
    found = re.fullmatch(_PATHS[kind], path)
    places = [urlsplit(f"//{each}") for each in hosts.split(",")]
    if not found or (len(places) > 1 if kind == "server" else not all(p.hostname for p in places)):
        raise ValueError
    usual_port = 26379 if kind == "sentinel" else 6379
    seeds = [Endpoint(each.hostname or "localhost", each.port or usual_port) for each in places]
    named = found.groupdict("")
    options = options_of(f"{scheme}://{login}/{named.get('db', '')}{query}")
    return seeds, unquote(named.get("service", "")), options


def _check(options: dict[str, Any], scheme: str) -> None:
    if options.keys() - _OPTIONS - {"connection_class"}:  # not named: it may be part of a password
        raise SetupError(
            f"The Redis URL has an unknown option. Use only {', '.join(sorted(_OPTIONS))}."
        )
    for name, value in options.items():
        if name.startswith("ssl_") and scheme != "rediss":
            raise SetupError(f"The Redis URL has {name} but no TLS. Begin it with rediss.")
        if name in _TLS_FILES and not Path(value).exists():
            raise SetupError(f"The Redis URL's {name}, {value}, does not exist. Correct the path.")
    if options.get("ssl_cert_reqs", "none") not in ("none", "optional", "required"):
        raise SetupError("The Redis URL's ssl_cert_reqs must be required, optional or none.")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise SetupError("The Redis URL has ssl_keyfile alone. Add the key's ssl_certfile.")
