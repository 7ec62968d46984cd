"""A pattern such as `run_command(git status*)`, and how surely a call matches it."""

import json
import re
from enum import IntEnum

from wakeloop import SetupError, State, ToolCall

from .._arguments import first_argument, first_parameter
from .._options import is_among
from . import _commands, _locations

_FORM = re.compile(r"([\w*?-]+)\s*(?:\((.*)\))?", re.DOTALL)
# Any other parameter is read as a shell command, which is the stricter reading.
_LOCATION = re.compile(r"(.*_)?(path|file|filename|filepath|dir|directory|folder|url|uri)")


class Match(IntEnum):
    NO = 0
    MAYBE = 1
    SURELY = 2


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text.strip()
        if not (form := _FORM.fullmatch(self.text)):
            raise SetupError(
                f"{text!r} is not a permission pattern. Write a tool's name, such as 'read_file' "
                "or 'mcp_*', or add its first argument: 'run_command(git status*)'."
            )
        self.tool = form[1]
        self._glob = "*" if form[2] is None else form[2].strip()

    def covers(self, s: State, tool: str) -> bool:
        return is_among(s, tool, [self.tool])

    def match(self, s: State, call: ToolCall) -> Match:
        if not self.covers(s, call.name):
            return Match.NO
        if self._glob == "*":
            return Match.SURELY
        parameter, argument = first_parameter(s, call.name), first_argument(s, call)
        if self._glob == argument:
            return Match.SURELY
        if isinstance(argument, int | float):
            argument = json.dumps(argument)
        if not isinstance(argument, str):
            return Match.MAYBE if parameter or call.args else Match.NO
        kind = _locations if _LOCATION.fullmatch(parameter or "") else _commands
        if kind.surely_matches(argument, self._glob):
            return Match.SURELY
        return Match.MAYBE if kind.may_match(argument, self._glob) else Match.NO
