"""Functions that a model may call."""

from ._tool import Deferred, Tool, ToolContext, ToolError, Toolset, tool

__all__ = ["Deferred", "Tool", "ToolContext", "ToolError", "Toolset", "tool"]
