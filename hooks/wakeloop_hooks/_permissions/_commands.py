"""Match a shell command, which may do more than it first seems to.

No parser can tell what a shell will run, so neither answer here is exact. `surely_matches` accepts
only one simple command, and `may_match` accepts whatever it cannot rule out.
"""

import re
from fnmatch import fnmatchcase

from ._locations import tidy

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*+\"""", re.DOTALL)
_QUOTING = re.compile(r"""\\\n|['"\\]""")
_SYNTAX = re.compile(r"""[;&|<>(){}#'"\\]""")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f]")
_SEPARATOR = re.compile(r"[;&|()\n\r]|(?<!\S)#")
_REDIRECTION = re.compile(
    rf"""(?:(?<!\S)\d+|&)?[<>]{{1,3}}[&|]?[ \t]*(?:{_QUOTED.pattern}|[^\s;&|()<>'"\\])+""",
    re.DOTALL,
)
_BRACES = re.compile(r"(?<!\S)[^\s{]*+\{\S*?(,|\.\.)")
# It gives up where the next command's begins, or `;a=;a=...` would take quadratic time.
_ASSIGNMENT = r"\w+=(?:(?![;&|(][ \t]*\w+=)\S)*+[ \t]+"
_WILD_PROGRAM = re.compile(rf"(^|[;&|(\n])[ \t]*({_ASSIGNMENT})*+[^\s;&|(]*([*?]|\[\S)")
_SHELL = re.compile(r"(?<![\w.-])(eval|(ba|da|k|z)?sh)(?![\w.-])")


def surely_matches(command: str, glob: str) -> bool:
    command = command.strip()
    compound = _CONTROL.search(command) or _SYNTAX.search(_unquoted_part(command))
    if compound or _substitutes(command) or _climbs(command):
        return False
    return fnmatchcase(command, glob)


def may_match(command: str, glob: str) -> bool:
    if _is_made_at_run_time(command) or ("/" in glob and _climbs(command)):
        return True
    # Quotes are dropped before splitting, since `sh -c` and its like run what is inside them.
    text = _QUOTING.sub("", command)
    undirected = _REDIRECTION.sub(" ", _QUOTING.sub("", _REDIRECTION.sub(" ", command)))
    readings = {text, *_SEPARATOR.split(text), *_SEPARATOR.split(undirected)}
    glob = _spaced(_QUOTING.sub("", glob))
    readings |= {_expanded(reading, glob) for reading in readings}
    # A command may follow any word (sudo, xargs, X=1) or folder, and get its arguments from a pipe.
    return any(
        fnmatchcase(reading + end, start + glob)
        for reading in {*map(_spaced, readings), *(" ".join(r.split()) for r in readings)}
        for start in ("", "* ", "*/")
        for end in ("", " ")
    )


def _spaced(text: str) -> str:
    """The words and operators one space apart, and each path in its shortest form."""
    return " ".join(map(tidy, re.findall(r"[;&|<>()]|[^\s;&|<>()]+", text)))


def _unquoted_part(command: str) -> str:
    return _QUOTED.sub("_", command)


def _substitutes(command: str) -> bool:
    # Double quotes do not stop a substitution. Single quotes and backslashes do.
    live = _QUOTED.sub(lambda quoted: quoted[0] if quoted[0][0] == '"' else "_", command)
    return "$" in live or "`" in live


def _is_made_at_run_time(command: str) -> bool:
    if _SHELL.search(_QUOTING.sub("", command)) and re.search(r"[$`|<{*?]", command):
        return True
    # In a comment or a here-document, what looks like a quote may quote nothing.
    if re.search("#|<<", _unquoted_part(command)):
        command = _QUOTING.sub("", command)
    bare = _unquoted_part(command)
    return bool(_substitutes(command) or _BRACES.search(bare) or _WILD_PROGRAM.search(bare))


def _expanded(reading: str, glob: str) -> str:
    """The reading, if each of its wildcards finds a file that the pattern names."""
    names = re.findall(r"[^\s/*?]+", glob)

    def found(step: re.Match[str]) -> str:
        # A lone * fits every name, and would make `ls *` look like any command at all.
        fits = (name for name in names if step[0] != "*" and fnmatchcase(name, step[0]))
        return next(fits, step[0]) if re.search(r"[*?[]", step[0]) else step[0]

    return re.sub(r"[^\s/]+", found, reading)


def _climbs(command: str) -> bool:
    """Whether a path in it goes up: by `..`, by `-I..`, or by a wildcard such as `.?`."""
    steps = re.split(r"(?<!\S)-\w+|[\s/=:,@]", _QUOTING.sub("", command))
    return any(step.startswith(".") and fnmatchcase("..", step) for step in steps)
