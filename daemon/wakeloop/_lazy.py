"""Import a package's larger parts when a program first asks for one of their names."""

import importlib
import sys
from collections.abc import Callable


def on_first_use(
    package: str, *modules: str
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`. `modules` has the rest of its `__all__`."""
    names = vars(sys.modules[package])

    def find(name: str) -> object:
        for module in modules if name in names["__all__"] else ():
            if hasattr(found := importlib.import_module(module, package), name):
                return names.setdefault(name, getattr(found, name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sorted({*names, *names["__all__"]})
