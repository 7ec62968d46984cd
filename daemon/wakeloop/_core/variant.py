"""What a model call was made with, so that its cost and its outcome can be compared."""

import hashlib
from functools import lru_cache

from .values import Frozen

GROUP = "variant "


class Variant(Frozen, kw_only=True):
    """The prompt, model and app version of a model call.

    `prompt` is a digest of the system prompt that the agent, or the instance's setup, defines.
    Sections and a hook's `Patch(system=)` are not part of it. `version` is empty if there is none.
    """

    prompt: str = ""
    model: str = ""
    version: str = ""

    @property
    def id(self) -> str:
        """The name of its group of `Patch(totals=)`, which `wakeloop stats` shows as a row."""
        return f"{GROUP}{self.prompt} {self.version} {self.model}"


@lru_cache(64)  # every model call asks, and so does its replay
def variant_of(system: str, model: str, version: str) -> Variant:
    prompt = hashlib.sha256(system.encode(errors="replace")).hexdigest()[:8]
    return Variant(prompt=prompt, model=model, version=version)
