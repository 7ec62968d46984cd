"""Help with a name that was misspelt."""

import difflib
from collections.abc import Iterable


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(str(name), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
