"""Test agents and hooks with no key, no server and no waiting."""

from ._harness import Harness
from ._replay import Replay
from ._scripted import Scripted

__all__ = ["Harness", "Replay", "Scripted"]
