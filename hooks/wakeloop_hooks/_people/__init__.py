from ._approvals import approvals
from ._ask_human import ask_human

__all__ = ["approvals", "ask_human"]
