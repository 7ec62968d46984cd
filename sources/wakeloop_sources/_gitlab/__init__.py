from ._source import GitLab

__all__ = ["GitLab"]
