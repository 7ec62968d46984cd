"""Functions that a model may call."""

import typing as _typing

from .. import _lazy
from ._tool import Deferred, Tool, ToolContext, ToolError, Toolset, tool

if _typing.TYPE_CHECKING:
    from ._command import run_command
    from ._fetch import fetch_url
    from ._files import edit_file, read_file, write_file
    from ._mcp import MCP
    from ._workspace.bubblewrap import Bubblewrap
    from ._workspace.files import CommandResult, WorkspaceFiles
    from ._workspace.repository import Repository
    from ._workspace.sandbox import Command, Sandbox
    from ._workspace.workspace import Workspace
else:
    __getattr__, __dir__ = _lazy.on_first_use(
        __name__,
        "._command",
        "._fetch",
        "._files",
        "._mcp",
        "._workspace.bubblewrap",
        "._workspace.files",
        "._workspace.repository",
        "._workspace.sandbox",
        "._workspace.workspace",
    )

__all__ = [
    "MCP",
    "Bubblewrap",
    "Command",
    "CommandResult",
    "Deferred",
    "Repository",
    "Sandbox",
    "Tool",
    "ToolContext",
    "ToolError",
    "Toolset",
    "Workspace",
    "WorkspaceFiles",
    "edit_file",
    "fetch_url",
    "read_file",
    "run_command",
    "tool",
    "write_file",
]
