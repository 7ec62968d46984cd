"""The mark by which a source knows an agent's own reply when it comes back as a webhook.

The mark travels in the reply, so it works on any daemon, under anyone's name, and before the call
that posts it has returned. Its key is the API token rather than the webhook's secret, because a
mark may be public and a secret may be short enough to guess from it. Where the token changes, the
keys are derived from the secrets.
"""

import hmac
import re
from collections.abc import Sequence

_MARK = re.compile(r"wakeloop:(?P<agent>[\w-]+):[0-9a-f]{32}", re.ASCII)
_HIDDEN = re.compile(rf"<!-- (?P<mark>{_MARK.pattern}) -->", re.ASCII)


class Marks:
    """Signs with the first key, and accepts any."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._keys = keys

    def make(self, agent: str, text: str = "") -> str:
        return _mark(self._keys[0], agent, text)

    def agent_of(self, mark: str | None, text: str = "") -> str | None:
        if found := _MARK.fullmatch(mark or ""):
            expected = (_mark(key, found["agent"], text) for key in self._keys)
            if any(hmac.compare_digest(found[0], each) for each in expected):
                return found["agent"]
        return None

    def sign(self, agent: str, markdown: str) -> str:
        """The mark covers the text, so a comment that quotes or edits it is no longer an echo."""
        return f"{markdown}\n\n<!-- {self.make(agent, markdown)} -->"

    def signer_of(self, markdown: str | None) -> str | None:
        text, opening, rest = (markdown or "").rpartition("<!--")
        found = _HIDDEN.fullmatch(opening + rest.rstrip())
        return self.agent_of(found["mark"], text) if found else None


def _mark(key: bytes, agent: str, text: str) -> str:
    signed = f"{agent}:{''.join(text.split())}"  # hosts change line ends and trim spaces
    return f"wakeloop:{agent}:{hmac.digest(key, signed.encode(), 'sha256').hex()[:32]}"


def unmarked(markdown: str | None) -> str:
    return _HIDDEN.sub("", markdown or "")
