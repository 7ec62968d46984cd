"""One list as a difference from another, so that a rewrite stores only what is new."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

T = TypeVar("T")
Span = tuple[int, int]
"""`old[start:stop]`, kept."""


def diff(old: Sequence[T], new: Sequence[T], key: Callable[[T], Hashable]) -> list[Span | T]:
    """`new` as spans of `old` and new items. Equal items must have the same `key`."""
    old = list(old)
    positions: dict[Hashable, int] | None = None
    pieces: list[Span | T] = []
    start = stop = 0
    for item in new:
        if stop < len(old) and (old[stop] is item or old[stop] == item):
            stop += 1
            continue
        if start < stop:
            pieces.append((start, stop))
        if positions is None:
            positions = {key(each): at for at, each in reversed(list(enumerate(old)))}
        at = positions.get(key(item))
        if at is not None and old[at] == item:
            start, stop = at, at + 1
        else:
            pieces.append(item)
            start = stop
    if start < stop:
        pieces.append((start, stop))
    return pieces


def rebuild(old: Sequence[T], pieces: Sequence[Span | T]) -> list[T]:
    new: list[T] = []
    for piece in pieces:
        new += old[piece[0] : piece[1]] if isinstance(piece, tuple) else [piece]
    return new
