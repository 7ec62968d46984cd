"""Sources of events. They use only what `wakeloop` exports, so each is also an example."""

from ._github import GitHub
from ._webhook import Webhook

__all__ = ["GitHub", "Webhook"]
