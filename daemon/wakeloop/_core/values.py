"""JSON values as hooks see them: read-only at every depth, and the same after a restart.

The containers subclass `dict` and `list`, so comparing, unpacking and `json.dumps` work as usual,
and any copy of one is an ordinary mutable container.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import msgspec

T = TypeVar("T")

# Python's stack ends not far beyond this, so no setting can raise it.
DEPTH_CEILING = 300

_MUTABLE = frozenset((dict, list))
_SURROGATE = re.compile("[\ud800-\udfff]")


def refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "The state is read-only. To change it, return a Patch from the hook, "
        "such as Patch(ext={'name': value}) or Patch(inject='text')."
    )


class Frozen(msgspec.Struct, omit_defaults=True, repr_omit_defaults=True):
    """A struct that answers assignment by pointing to `Patch`."""

    __setattr__ = __delattr__ = refuse


class FrozenDict(dict[str, T]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = refuse
    clear = pop = popitem = setdefault = update = refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[T]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse
    append = clear = extend = insert = pop = remove = reverse = sort = refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


# Fields that default to these very objects are left out of the log.
NO_ITEMS: FrozenList[Any] = FrozenList()
NO_KEYS: FrozenDict[Any] = FrozenDict()


def frozen_list(items: Iterable[T]) -> FrozenList[T]:
    return (FrozenList(items) or NO_ITEMS) if items else NO_ITEMS


def freeze(value: Any, depth: int = DEPTH_CEILING) -> Any:
    """A read-only copy of decoded JSON. Parts that are read-only already are shared."""
    kind: Any = type(value)
    if kind not in _MUTABLE:
        return value
    if depth == 0:
        raise ValueError("it is nested too deeply")
    # Most of a payload is leaves, which the copy takes over with no call for each.
    frozen = FrozenList(value) if kind is list else FrozenDict(value)
    if not _MUTABLE.isdisjoint(map(type, value if kind is list else value.values())):
        for key, item in enumerate(value) if kind is list else value.items():
            if type(item) in _MUTABLE:
                kind.__setitem__(frozen, key, freeze(item, depth - 1))
    return frozen or (NO_ITEMS if kind is list else NO_KEYS)


class _FrozenOnRead(FrozenDict[Any]):
    """It becomes a `FrozenDict`, with read-only values, when the first of them is asked for."""

    __slots__ = ()

    def settled(self) -> FrozenDict[Any]:
        dict.update(self, {key: freeze(value) for key, value in dict.items(self)})
        self.__class__ = FrozenDict  # type: ignore[assignment]
        return self


def _settling(name: str) -> Any:
    return lambda self, *args: getattr(_FrozenOnRead.settled(self), name)(*args)


# With an `__iter__` of its own, `dict(x)` and `**x` go through `__getitem__`.
for _name in ("__getitem__", "__iter__", "__or__", "__ror__", "copy", "get", "items", "values"):
    setattr(_FrozenOnRead, _name, _settling(_name))


def freeze_on_read(value: Any) -> Any:
    """Like `freeze`, for a large value that has just been decoded and may never be read."""
    return _FrozenOnRead(value) if value and type(value) is dict else freeze(value)


def clean(text: str) -> str:
    """The text with each lone surrogate, which UTF-8 cannot carry, as U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _clean_all(value: Any) -> Any:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {_clean_all(key): _clean_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_clean_all(item) for item in value]
    return value


def _as_builtin(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


_encoder = msgspec.json.Encoder(enc_hook=_as_builtin)
_sorting_encoder = msgspec.json.Encoder(enc_hook=_as_builtin, order="sorted")


def encode(value: Any) -> bytes:
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        return _encoder.encode(_clean_all(msgspec.to_builtins(value, enc_hook=_as_builtin)))


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return clean(value) if isinstance(value, str) else encode(value).decode()


def thaw(value: Any) -> Any:
    """A mutable copy, as it would come back from JSON: tuples are lists and keys are strings."""
    try:
        return msgspec.json.decode(encode(value))
    except RecursionError:
        raise ValueError("it is nested too deeply, or contains itself") from None


def as_json(value: Any) -> Any:
    """The read-only value that a restart would bring back. Raises TypeError or ValueError."""
    if type(value) is _FrozenOnRead:
        return value.settled()
    return value if isinstance(value, FrozenDict) else freeze(thaw(value))


def same(a: Any, b: Any) -> bool:
    """Equality as JSON sees it, for which `True` is not `1`."""
    return a is b or (a == b and _sorting_encoder.encode(a) == _sorting_encoder.encode(b))


def merged(old: Mapping[str, T], changes: Mapping[str, T | None]) -> FrozenDict[T]:
    """Merge by top-level key; None removes one."""
    both = {**old, **changes}
    return FrozenDict({key: value for key, value in both.items() if value is not None})
