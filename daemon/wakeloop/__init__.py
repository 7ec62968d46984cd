"""Wakeloop: LLM agents that sleep in Redis, wake on events, and are steered by hooks."""

import typing as _typing

from . import _lazy
from ._agent.accounts import account_usage, charge_to
from ._agent.agent import Agent
from ._agent.hooks import Hook, before, optional
from ._agent.scope import agent_usage, complete, deps
from ._agent.shared import SharedTable, shared
from ._app.app import App
from ._client import ApiError, Client
from ._config import env, keep_secret
from ._core.errors import (
    HookError,
    MaxTurnsError,
    ModelError,
    OutputError,
    RunTimeoutError,
    SetupError,
    StoreError,
    WakeloopError,
)
from ._core.events import Event
from ._core.messages import Message, ToolCall, ToolSpec, image, pdf
from ._core.patch import Approve, Deny, Hold, Patch, Send
from ._core.state import Change, Failure, Relative, RunResult, State
from ._core.subscriptions import Subscription
from ._core.usage import Usage
from ._core.variant import Variant
from ._http import http_session
from ._ingest.routes import Route
from ._ingest.sources import PullSource, PushSource, Rejected, Reply, Request, Sender
from ._store.shared import SharedEntry
from .tools import Deferred, Tool, ToolContext, ToolError, tool

if _typing.TYPE_CHECKING:
    from ._run.run import run, run_sync
    from ._run.session import Result
else:
    __getattr__, __dir__ = _lazy.on_first_use(__name__, "._run.run", "._run.session")

__all__ = [
    "Agent",
    "ApiError",
    "App",
    "Approve",
    "Change",
    "Client",
    "Deferred",
    "Deny",
    "Event",
    "Failure",
    "Hold",
    "Hook",
    "HookError",
    "MaxTurnsError",
    "Message",
    "ModelError",
    "OutputError",
    "Patch",
    "PullSource",
    "PushSource",
    "Rejected",
    "Relative",
    "Reply",
    "Request",
    "Result",
    "Route",
    "RunResult",
    "RunTimeoutError",
    "Send",
    "Sender",
    "SetupError",
    "SharedEntry",
    "SharedTable",
    "State",
    "StoreError",
    "Subscription",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolSpec",
    "Usage",
    "Variant",
    "WakeloopError",
    "account_usage",
    "agent_usage",
    "before",
    "charge_to",
    "complete",
    "deps",
    "env",
    "http_session",
    "image",
    "keep_secret",
    "optional",
    "pdf",
    "run",
    "run_sync",
    "shared",
    "tool",
]
