"""What is slow about a provider's first call, to be done in a thread."""

import gc
import importlib
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import NamedTuple

_NEVER = 2**30
_one_at_a_time = threading.Lock()
_may_freeze = False


class Loaded(NamedTuple):
    sdk: ModuleType
    tls: ssl.SSLContext


def allow_freezing() -> None:
    """For a process that is ours alone. In a user's program, the collector is the user's."""
    global _may_freeze
    _may_freeze = True


def load(sdk: str) -> Loaded:
    hide = _may_freeze and sdk not in sys.modules
    with hidden_from_the_collector() if hide else nullcontext():
        importlib.import_module("genai_prices.data")
        importlib.import_module("._http", __package__)
        module = importlib.import_module(sdk)
    import httpx2

    return Loaded(module, httpx2.create_ssl_context())


@contextmanager
def hidden_from_the_collector() -> Iterator[None]:
    """For an import. Its classes live for good, yet every full collection would walk them again.

    With an SDK's, that stops the loop for a tenth of a second or more.
    """
    with _one_at_a_time:
        young, middle, old = gc.get_threshold()
        gc.set_threshold(young, middle, _NEVER)
        try:
            yield
            gc.freeze()
        finally:
            gc.set_threshold(young, middle, old)
