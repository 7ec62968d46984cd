from ._source import Slack

__all__ = ["Slack"]
