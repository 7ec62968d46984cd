from ._source import GitHub

__all__ = ["GitHub"]
