"""Load an app from `FILE.py`, `FILE.py:NAME`, `MODULE:NAME` or `FILE.toml`."""

import importlib
import importlib.util
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from .._config import collecting_unset, unset
from .._core.errors import SetupError
from .._core.spelling import suggest
from .._usercode import users_traceback
from .app import App


class SourceLoader(SourceFileLoader):
    """Never uses a .pyc file, which misses an edit of the same length within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def split_target(target: str) -> tuple[str, str]:
    place, colon, name = target.rpartition(":")
    return (place, name) if colon and name.isidentifier() else (target, "")


def file_of(place: str) -> Path | None:
    """The file itself, or the app in a folder. A package is a module, and no file."""
    path = Path(place)
    is_package = place.isidentifier() and (path / "__init__.py").is_file()
    files = () if is_package else (path, path / "app.py", path / "wakeloop.toml")
    return next((file for file in files if file.is_file()), None)


def load_app(target: str, problems: list[str] | None = None) -> App:
    """With `problems`, unset variables are noted there, and the app is good only for checking."""
    place, name = split_target(target)
    with collecting_unset() as missing:
        try:
            app = _read(place)
        except (Exception, SystemExit) as error:
            # It may only have tripped over the stand-in for an unset value.
            raise SetupError(_all_unset(missing) or _explain(place, error)) from None
    if missing and problems is None:
        raise SetupError(_all_unset(missing))
    if problems is not None:
        problems += _all_unset(missing).splitlines()

    return app if isinstance(app, App) else _pick(app, place, name)


def load_for_tests(target: str) -> App:
    """Unset variables are to be expected here, so they do not hide the error that follows them."""
    place, name = split_target(target)
    with collecting_unset() as missing:
        try:
            app = _read(place)
        except (Exception, SystemExit) as error:
            names = ", ".join(dict.fromkeys(missing))
            hint = f'\nThese read as "unset", unless the Harness has them in env=: {names}.'
            raise SetupError(_explain(place, error) + hint * bool(names)) from None
    return app if isinstance(app, App) else _pick(app, place, name)


def _read(place: str) -> App | ModuleType:
    return _declared(file_of(place) or Path(place)) if _is_toml(place) else _import(place)


def _is_toml(place: str) -> bool:
    return (file_of(place) or Path(place)).suffix.lower() == ".toml"


def _declared(file: Path) -> App:
    from .declared import read_app

    sys.path.insert(0, str(file.resolve().parent))  # for "module:attribute"
    return read_app(file)


def _pick(module: ModuleType, place: str, name: str) -> App:
    apps = {key: value for key, value in vars(module).items() if isinstance(value, App)}
    if not apps:
        raise SetupError(f"{place} defines no App. Add a line: app = App([agent], routes=[...])")
    name = name or ("app" if len(apps) > 1 else next(iter(apps)))
    if name not in apps:
        raise SetupError(
            f"{place} has no App named {name!r}. Write {place}:NAME. {suggest(name, apps)}"
        )
    return apps[name]


def _all_unset(names: list[str]) -> str:
    return "\n".join(map(unset, dict.fromkeys(names)))


def _import(place: str) -> ModuleType:
    if not (path := file_of(place)):
        is_module = all(map(str.isidentifier, place.split("."))) and not place.endswith(".py")
        sys.path.insert(0, str(Path.cwd()))
        if is_module and importlib.util.find_spec(place.partition(".")[0]):
            return importlib.import_module(place)
        raise SetupError(f"There is no file {place}. Check the path, or run: wakeloop init")

    # The file may import its neighbours. Its own name must not shadow a module that is loaded.
    path = path.resolve()
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"wakeloop_app_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise SetupError(f"{place} is not a Python file. An app's name ends in .py.")
    if path.suffix == ".py":
        spec.loader = SourceLoader(name, str(path))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _explain(place: str, error: BaseException) -> str:
    if not isinstance(error, SetupError):
        return f"{place} could not be loaded. Fix this, and try again:\n{users_traceback(error)}"
    if _is_toml(place):
        return str(error)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    return (
        f"{Path(frames[-1].filename).name}:{frames[-1].lineno}: {error}" if frames else str(error)
    )
