"""Vouch for an author only on the word of the user's own mail server."""

import re
from collections.abc import Sequence

from wakeloop import SetupError

from ._headers import Headers


class Trust:
    def __init__(self, senders: str | Sequence[str], verified_by: str | None) -> None:
        given = [senders] if isinstance(senders, str) else senders
        self._senders = {sender.lower() for sender in given}
        self.server = (verified_by or "").lower()
        for sender in self._senders:
            if not re.fullmatch(r"[^@\s*<>]*@[^@\s*<>]+", sender):
                raise SetupError(
                    f"trusted_senders= cannot hold {sender!r}. "
                    'Write an address, or a domain as "@example.test".'
                )
        if self._senders and not self.server:
            raise SetupError(
                "trusted_senders= needs verified_by=, because anyone can write a From header. "
                "Pass the name that starts your mail server's Authentication-Results header."
            )

    def vouches_for(self, headers: Headers) -> bool:
        author = "".join(headers.addresses("from")[:1]).lower()
        is_listed = self._senders & {author, f"@{author.rpartition('@')[2]}"}
        return bool(is_listed) and self.verifies(headers)

    def verifies(self, headers: Headers) -> bool:
        """Whether the mail has one author, and comes from that author's domain."""
        authors = headers.addresses("from")
        if len(authors) != 1 or len(headers.all("from")) != 1:
            return False
        domain = authors[0].lower().rpartition("@")[2]
        # The receiving server's verdict is on top. Any below it may be the sender's own work.
        server, *results = _clauses(headers.first("authentication-results"))
        return server[:1] == [self.server] and any(_proves(each, domain) for each in results)


def _proves(result: list[str], domain: str) -> bool:
    match result:
        case ["dmarc=pass", *properties]:
            return f"header.from={domain}" in properties
        case ["dkim=pass", *properties]:
            return f"header.d={domain}" in properties
    return False


def _clauses(value: str) -> list[list[str]]:
    """The words of each clause, without comments and quoted text, where senders have a say."""
    plain, depth, quoted = [], 0, False
    for token in re.findall(r"\\.|.", value.lower()):
        if token == '"' and not depth:
            quoted = not quoted
        elif token in ("(", ")") and not quoted:
            depth += 1 if token == "(" else -1
            if depth < 0:
                return [[]]
        elif not depth and not quoted:
            plain.append(token)
    return [[]] if depth or quoted else [clause.split() for clause in "".join(plain).split(";")]
