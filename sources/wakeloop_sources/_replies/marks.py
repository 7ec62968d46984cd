"""The mark by which a source knows an agent's own reply when it comes back as a webhook.

The mark travels in the reply, so it works on any daemon, under anyone's name, and before the call
that posts it has returned. Its key is the API token rather than the webhook's secret, because a
mark may be public and a secret may be short enough to guess from it.
"""

import hmac
import re

_MARK = re.compile(r"wakeloop:(?P<agent>[\w-]+):[0-9a-f]{32}", re.ASCII)
_HIDDEN = re.compile(rf"<!-- (?P<mark>{_MARK.pattern}) -->", re.ASCII)


class Marks:
    def __init__(self, token: str) -> None:
        self._key = token.encode()

    def make(self, agent: str, text: str = "") -> str:
        signed = f"{agent}:{''.join(text.split())}"  # hosts change line ends and trim spaces
        return f"wakeloop:{agent}:{hmac.digest(self._key, signed.encode(), 'sha256').hex()[:32]}"

    def agent_of(self, mark: str | None, text: str = "") -> str | None:
        found = _MARK.fullmatch(mark or "")
        if self._key and found and hmac.compare_digest(found[0], self.make(found["agent"], text)):
            return found["agent"]
        return None

    def sign(self, agent: str, markdown: str) -> str:
        """The mark covers the text, so a comment that quotes or edits it is no longer an echo."""
        return f"{markdown}\n\n<!-- {self.make(agent, markdown)} -->"

    def signer_of(self, markdown: str | None) -> str | None:
        text, opening, rest = (markdown or "").rpartition("<!--")
        found = _HIDDEN.fullmatch(opening + rest.rstrip())
        return self.agent_of(found["mark"], text) if found else None


def unmarked(markdown: str | None) -> str:
    return _HIDDEN.sub("", markdown or "")
