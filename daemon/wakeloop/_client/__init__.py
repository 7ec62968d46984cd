"""The daemon's HTTP API, for Python."""

from .client import Client
from .transport import ApiError, call_action, instance_path

__all__ = ["ApiError", "Client", "call_action", "instance_path"]
