"""Hooks that most agents want. They use only what `wakeloop` exports, so each is an example."""

from ._budget import budget
from ._deliver import deliver

__all__ = ["budget", "deliver"]
