from ._source import Files

__all__ = ["Files"]
