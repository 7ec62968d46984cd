from ._hook import score
from ._review import Review, review

__all__ = ["Review", "review", "score"]
