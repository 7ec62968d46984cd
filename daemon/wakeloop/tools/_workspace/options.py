"""A workspace's options, once they have been checked."""

from collections.abc import Mapping
from typing import NamedTuple

from .proxy import Hosts
from .repository import Locator
from .sandbox import Sandbox


class Options(NamedTuple):
    locate: Locator | None
    setup: str
    hosts: Hosts
    sandbox: Sandbox
    env: Mapping[str, str]
    author: str
    timeout: float
    setup_timeout: float
    max_output_bytes: int
    max_change_bytes: int
    min_free_bytes: int
