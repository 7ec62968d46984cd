from ._hook import Rules, listed, permissions

__all__ = ["Rules", "listed", "permissions"]
