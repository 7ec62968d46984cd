"""Checks on the bounds that a built-in tool is given."""

import math
import os
from collections.abc import Mapping
from pathlib import Path

from .._core.errors import SetupError

Folder = str | os.PathLike[str]

PDF_START = b"%PDF-"  # a PDF has a bound of its own, as a part of one cannot be read


def check_amounts(owner: str, **amounts: float) -> None:
    for name, amount in amounts.items():
        whole = name.startswith(("max_", "min_"))
        if type(amount) not in ((int,) if whole else (int, float)) or not 0 < amount < math.inf:
            wanted = "a whole number" if whole else "a number of seconds"
            raise SetupError(f"{owner} has {name}={amount!r}. Pass {wanted} above 0.")


def check_folder(owner: str, folder: Folder) -> Path:
    """The folder's real path, so that a later change of directory does not move it."""
    path = Path(os.path.realpath(Path(folder).expanduser()))
    if not path.is_dir():
        raise SetupError(f"{owner} is given {path}, which is no folder. Make it, or pass another.")
    return path


def check_texts(owner: str, option: str, texts: Mapping[str, str] | None) -> dict[str, str]:
    """The values may be secrets, so the error shows none."""
    if texts is None:
        return {}
    if not isinstance(texts, Mapping) or not all(isinstance(v, str) for v in texts.values()):
        raise SetupError(f'{owner} takes {option}= as names with text: {{"NAME": "value"}}.')
    return dict(texts)
