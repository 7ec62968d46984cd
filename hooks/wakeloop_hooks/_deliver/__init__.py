from ._hook import deliver

__all__ = ["deliver"]
