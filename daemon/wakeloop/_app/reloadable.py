"""An app that knows its files, and can be loaded afresh with the modules beside it."""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from .._config import MIB
from .app import App
from .loader import SourceLoader, file_of, split_target

Digests = dict[Path, str | None]

_OWN_PACKAGES = ("wakeloop", "wakeloop_hooks", "wakeloop_sources")
_on_read: ContextVar[Callable[[str], None] | None] = ContextVar("on_read", default=None)


class Reloadable:
    """It hooks into the interpreter for good, so a process has one."""

    def __init__(self, target: str, load: Callable[[str], App], *, track_reads: bool) -> None:
        self.target = target
        self._load = load
        place, _ = split_target(target)
        self._file = file_of(place)
        self.folder = self._file.absolute().parent if self._file else Path.cwd()
        self._root = self._current_root()
        self._packages: set[str] = set() if self._file else {place.partition(".")[0]}
        self._digests: Digests = {}
        self._is_broken = False
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        if track_reads:
            sys.addaudithook(_audit)

    def _current_root(self) -> Path:
        """Where the files really are. A ConfigMap has them in another folder after each change."""
        return self._file.resolve().parent if self._file else self.folder

    def load(self) -> App:
        token = _on_read.set(self._note)
        try:
            return self._load(self.target)
        finally:
            _on_read.reset(token)

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Forget the app's modules, and bring them back if the block raises."""
        modules, path, root = self._take_modules(), list(sys.path), self._root
        with suppress(ValueError):
            sys.path.remove(str(root))
        self._root, self._digests, self._is_broken = self._current_root(), {}, False
        for file in self._candidates():
            self._note(str(self._root / file))
        candidates, self._digests = self._digests, {}
        importlib.invalidate_caches()
        try:
            yield
        except BaseException:
            self._take_modules()
            sys.modules.update(modules)
            sys.path[:], self._root = path, root
            self._digests, self._is_broken = candidates | self._digests, True
            raise

    def _take_modules(self) -> dict[str, ModuleType]:
        return {
            name: sys.modules.pop(name)
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in self._packages or _is_the_apps(module)
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """As an import finder: note the modules beside the app, and have them read from source."""
        package = name.partition(".")[0]
        if package in _OWN_PACKAGES or (path is not None and package not in self._packages):
            return None
        if not (spec := PathFinder.find_spec(name, path, target)):
            return None
        places = spec.submodule_search_locations or [spec.origin or ""]
        if any(Path(place).parent == self._root for place in places):
            self._packages.add(package)
        if package in self._packages and isinstance(spec.loader, SourceFileLoader):
            self._note(spec.loader.path)
            spec.loader = SourceLoader(name, spec.loader.path)
        return spec

    def _note(self, name: str) -> None:
        for file in (Path(name).absolute(), Path(name).resolve()):
            is_library = "site-packages" in file.parts or file.suffix == ".pyc"
            if file.is_relative_to(self._root) and not is_library:
                self._digests.setdefault(file.relative_to(self._root), _digest(file))
                return

    def _candidates(self) -> set[Path]:
        """What might fix a broken app, besides the files that it got as far as reading."""
        patterns = ("*.py", "*/__init__.py", "*.toml", ".env")
        root = self._current_root()
        return {file.relative_to(root) for each in patterns for file in root.glob(each)}

    def changes(self) -> Digests:
        """The files whose content is not what the last load saw."""
        root, known = self._current_root(), dict(self._digests)
        files = known.keys() | (self._candidates() if self._is_broken else set())
        found = {file: _digest(root / file) for file in files}
        return {file: digest for file, digest in found.items() if digest != known.get(file)}


def _is_the_apps(module: object) -> bool:
    # Asking the module itself would make a lazy one load.
    with suppress(AttributeError):
        return isinstance(object.__getattribute__(module, "__loader__"), SourceLoader)
    return False


def _digest(file: Path) -> str | None:
    token = _on_read.set(None)
    try:
        if not file.is_file():
            return None
        if (found := file.stat()).st_size > MIB:
            return f"{found.st_size} {found.st_mtime_ns}"
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return None
    finally:
        _on_read.reset(token)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    """A prompt may be in any file. That the app reads it sets it apart from what agents write."""
    if event == "open" and (note := _on_read.get()):
        path, _, flags = args
        if not isinstance(path, int) and flags & os.O_ACCMODE == os.O_RDONLY:
            with suppress(OSError, ValueError, RuntimeError):
                note(os.fsdecode(path))
