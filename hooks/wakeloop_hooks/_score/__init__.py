from ._hook import score

__all__ = ["score"]
