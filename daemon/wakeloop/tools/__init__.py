"""Functions that a model may call."""

from ._command import run_command
from ._fetch import fetch_url
from ._files import edit_file, read_file, write_file
from ._mcp import MCP
from ._tool import Deferred, Tool, ToolContext, ToolError, Toolset, tool
from ._workspace.repository import Repository

__all__ = [
    "MCP",
    "Deferred",
    "Repository",
    "Tool",
    "ToolContext",
    "ToolError",
    "Toolset",
    "edit_file",
    "fetch_url",
    "read_file",
    "run_command",
    "tool",
    "write_file",
]
