"""Match a path or a URL, of which there are many spellings."""

import posixpath
import re
from fnmatch import fnmatchcase
from urllib.parse import unquote

_HOST = re.compile(r"^[^/]*://([^/?#\\]*)")
# With a user, or a port that is no number, the end of it is not the end of the host's name.
_PLAIN_HOST = re.compile(r"(\[[^\]@]*\]|[^@:]*)(:\d*)?")


def surely_matches(location: str, glob: str) -> bool:
    if _is_unclear(location):
        return False
    # Or the first * of https://*.example.com/* would reach past another host, into its path.
    wanted, host = _HOST.match(glob), _HOST.match(location)
    if wanted and not (host and _PLAIN_HOST.fullmatch(host[1]) and fnmatchcase(host[1], wanted[1])):
        return False
    return fnmatchcase(location, glob) or fnmatchcase(tidy(location), tidy(glob))


def may_match(location: str, glob: str) -> bool:
    if _is_unclear(location):
        return True
    plain = unquote(location).strip().replace("\\", "/").casefold()
    bare = re.sub(r"[?#].*", "", plain)
    bare = _HOST.sub(lambda url: re.sub(r"(?<=//).*@|\.?(:\d*)?$", "", url[0]), bare)
    glob = tidy(glob.casefold())
    # The tool's root is not known here, so a relative pattern counts at any depth.
    return any(
        fnmatchcase(tidy(spelling) + end, start + glob)
        for spelling in (plain, bare)
        for start in ("", "*/")
        for end in ("", "/")
    )


def tidy(path: str) -> str:
    return posixpath.normpath(re.sub("/+", "/", path))


def _is_unclear(location: str) -> bool:
    """Where `..` leads depends on symlinks, and URL parsers drop control characters."""
    steps = re.split(r"[/\\?#]", unquote(location).strip())
    return ".." in steps or bool(re.search(r"[\x00-\x1f]", location))
