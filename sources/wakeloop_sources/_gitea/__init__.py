from ._source import Gitea

__all__ = ["Gitea"]
