from ._hook import compact

__all__ = ["compact"]
