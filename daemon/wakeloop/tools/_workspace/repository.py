"""Where a workspace's files come from, and where they are pushed."""

import base64
import re
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol, runtime_checkable
from urllib.parse import urlsplit

from ..._core.errors import SetupError
from ..._core.state import State

_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|(\.lock|\.|/)$|^/|^$")


@dataclass(frozen=True)
class Repository:
    """The branch that an instance works on.

    Attributes:
        url: What git fetches from and pushes to. It must hold no password.
        branch: What is checked out, and the only branch that is pushed to.
        base: The branch that it will be merged into. A `branch` that is new starts from there.
        token: The password for HTTP. It reaches neither the sandbox nor the disk.
        username: The name that goes with `token`.
        ref: Check out this, such as "refs/pull/7/head", in place of `branch`, and never push.
    """

    url: str
    branch: str
    _: KW_ONLY
    base: str | None = None
    token: str | None = field(default=None, repr=False)
    username: str = "x-access-token"
    ref: str | None = None

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.password or (parts.username and parts.scheme.startswith("http")):
            raise SetupError("A Repository's url has credentials in it. Pass them as token=.")
        if not re.match(r"/|[^/]+:", self.url):  # git would look for it among the model's files
            raise SetupError(f"A Repository's url is a URL or an absolute path, not {self.url!r}.")
        for name in (self.branch, self.base, self.ref):
            if name is not None and _NOT_IN_A_REF.search(name):
                raise SetupError(f"Git does not allow a branch or ref named {name!r}.")

    @property
    def _authorization(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.token}".encode()).decode()


@runtime_checkable
class CodeHost(Protocol):
    """A source that knows which branch an instance is about."""

    async def repository(self, state: State) -> Repository: ...


Locator = Callable[[State], Repository | Awaitable[Repository]]
