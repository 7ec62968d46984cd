"""Keep an agent from editing a file that it has not seen."""

import posixpath
from collections.abc import Sequence

from wakeloop import Agent, Deny, Hook, Patch, SetupError, State, ToolCall

from ._arguments import first_argument, first_parameter
from ._options import is_among, present_name

_NAME = "read_before_edit"
_NEWER = "read_before_edit_newer"  # pairs that are yet to join those, so that a read logs one path
_MOST_PATHS = 200


def read_before_edit(
    *,
    read: str = "read_file",
    edit: str | Sequence[str] = "edit_file",
    write: str | Sequence[str] = "write_file",
) -> list[Hook]:
    """Turn an edit of a file that has not been read into a read of it.

    Each option names tools whose first parameter is the path.

    Args:
        read: The tool that reads a file.
        edit: The tools that need the file to have been read.
        write: The tools that write a whole file, which is as good as reading it. List one under
            `edit` as well to keep it from overwriting a file unseen.
    """
    if not isinstance(read, str):
        raise SetupError(f"read_before_edit(read=) is the name of one tool, not {read!r}.")
    edits, writes = _names("edit", edit), _names("write", write)

    def remember(s: State) -> Patch | None:
        call, result = s.change.call, s.change.message
        if s.change.kind != "tool_result" or not call or not result:
            return None
        wrote = is_among(s, call.name, writes) and not result.is_error
        if not (wrote or is_among(s, call.name, [read])):
            return None
        if (path := _path(s, call)) is None:
            return None
        paths, standing = _paths(s), "unreadable" if result.is_error else "seen"
        if paths.get(path) == standing:
            return None
        if len(s.ext.get(_NEWER, ())) < _MOST_PATHS:
            return Patch(append={_NEWER: [[path, standing]]})
        latest = list({**paths, path: standing}.items())[-_MOST_PATHS:]
        return Patch(ext={_NAME: dict(latest), _NEWER: None})

    def is_blind(s: State, call: ToolCall) -> bool:
        if not is_among(s, call.name, edits) or (path := _path(s, call)) is None:
            return False
        known = _paths(s).get(path)
        # A file that is yet to be created can never be read.
        return not (known == "seen" or (known == "unreadable" and is_among(s, call.name, writes)))

    def as_read(s: State, call: ToolCall) -> ToolCall | Deny:
        if parameter := first_parameter(s, read):
            return ToolCall(present_name(s, read), args={parameter: first_argument(s, call)})
        return Deny(f"The file must be read first, and {read} is not available.")

    def gate(s: State) -> Patch | None:
        reads = {call.id: as_read(s, call) for call in s.calls if is_blind(s, call)}
        return Patch(calls=reads, reason="a file is read before it is edited") if reads else None

    def check(agent: Agent) -> None:
        tools = {name for tool in agent.tools for name in (tool.name, *tool.formerly)}
        if tools & edits and read not in tools and not agent.toolsets:
            raise SetupError(
                f"read_before_edit() would block every edit, since there is no tool {read!r}. "
                "Add it, or name the tool that reads files with read=."
            )

    watched = sorted(edits | writes - {"write_file"})  # an agent need not write whole files
    return [
        Hook(remember, name=_NAME),
        Hook(gate, name=_NAME, before="tool", check=check, watches=watched),
    ]


def _paths(s: State) -> dict[str, str]:
    return {**s.ext.get(_NAME, {}), **dict(s.ext.get(_NEWER, ()))}


def _path(s: State, call: ToolCall) -> str | None:
    path = first_argument(s, call)
    return posixpath.normpath(path) if isinstance(path, str) else None


def _names(option: str, given: str | Sequence[str]) -> set[str]:
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise SetupError(f"read_before_edit({option}=) takes the names of tools, not {given!r}.")
    return set(map(str, names))
