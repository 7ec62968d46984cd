from ._hook import memory

__all__ = ["memory"]
