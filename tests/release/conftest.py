from support.release import release

__all__ = ["release"]
