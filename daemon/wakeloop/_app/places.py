"""A value in a TOML file that knows where it stands, so that an error can say so."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from .._config import env
from .._core.errors import SetupError
from .._core.spelling import suggest
from .._usercode import users_traceback

_VARIABLE = re.compile(r"(\$?)\$\{\s*(\w+)\s*(?::-([^}]*))?\}")


class Misplaced(SetupError):
    """An error that already names its place."""


class Place(NamedTuple):
    value: Any
    file: str
    text: str
    path: tuple[str | int, ...] = ()

    def at(self, step: str | int, value: Any) -> Place:
        return self._replace(value=value, path=(*self.path, step))

    def fail(self, message: str) -> NoReturn:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        where = "".join(steps).removeprefix(".")
        raise Misplaced(f"{self.file}:{self._line()}: {where}: {message}") from None

    def _line(self) -> int:
        """The parser keeps no positions, so look for each step of the path after the one before."""
        start, name = 0, ""
        for step in self.path:
            if isinstance(step, int):
                tables = re.compile(rf"^\s*\[\[[^\n]*{name}\s*\]\]", re.MULTILINE)
                found = list(tables.finditer(self.text, self.text.rfind("\n", 0, start) + 1))[step:]
            else:
                name = re.escape(step)
                key = re.compile(rf"(?:^|[\[{{,.])[ \t\"']*{name}(?=[ \t\"']*[=.\]])", re.MULTILINE)
                found = list(key.finditer(self.text, start))
            start = found[0].end() if found else start
        return self.text.count("\n", 0, start) + 1

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to whatever goes wrong inside."""
        try:
            yield
        except Misplaced:
            raise
        except SetupError as error:
            self.fail(str(error))
        except Exception as error:
            self.fail(f"this raised an error.\n{users_traceback(error)}")

    def table(self, known: Collection[str] | None = None) -> dict[str, Place]:
        if not isinstance(self.value, dict):
            self.fail(f"expected a table, such as [{'.'.join(map(str, self.path))}.NAME].")
        places = {key.strip(): self.at(key.strip(), value) for key, value in self.value.items()}
        for key in places if known is not None else ():
            if key not in (known or ()):
                places[key].fail(f"there is no such key. {suggest(key, known or ())}")
        return places

    def items(self) -> list[Place]:
        """The items of a list. Anything else is a list of one."""
        if not isinstance(self.value, list):
            return [self]
        return [self.at(position, item) for position, item in enumerate(self.value)]

    def string(self) -> str:
        """The text with `${NAME}` and `${NAME:-default}` filled in. `$${` is a literal `${`."""
        if not isinstance(self.value, str):
            self.fail(f"expected a string in quotes, not {self.value!r}.")

        def fill(found: re.Match[str]) -> str:
            escaped, name, default = found.groups()
            return found[0][1:] if escaped else env(name) if default is None else env(name, default)

        return _VARIABLE.sub(fill, self.value)

    def name(self) -> str:
        return self.string().strip()
