"""Hooks that most agents want. They use only what `wakeloop` exports, so each is an example."""

from ._budget import budget
from ._deliver import deliver
from ._observe import observe

__all__ = ["budget", "deliver", "observe"]
