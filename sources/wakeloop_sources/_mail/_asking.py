"""Questions as mail to each person, and a verified reply as the answer. No mail has a link."""

import re
from collections.abc import Sequence
from typing import Any

from wakeloop import Event, SetupError, ToolError

from .._payload import lines
from .._replies.asking import CODE, Asking, Place, Post, Verdict, log, numbered
from ._account import Account
from ._compose import Author, usable, write
from ._headers import Headers
from ._quotes import shortened
from ._smtp import send
from ._trust import Trust

# There are two marks, because some relays replace ids and some people edit subjects.
_IN_SUBJECT = re.compile(rf"\[wakeloop ({CODE})\]")
_IN_ID = re.compile(rf"wakeloop-ask\.({CODE})@")
# What is quoted is the model's, and must not come back as the person's words.
_QUOTED = re.compile(r"^(?:On .{0,300} wrote:\s*?\n(?=>)|>.*\n?|\[The quoted earlier .*)", re.M)
_APPROVES = re.compile(r"(approved?|yes)[.!]?", re.I)
_DENIES = re.compile(r"(deny|denied|no)\b[\s.,:!-]*(.*)", re.I)


class MailAsking(Asking):
    def __init__(
        self, source: str, smtp: Account | None, author: Author | None, trust: Trust
    ) -> None:
        super().__init__(source)
        self.has_secret = True  # False for a webhook that anyone may post to
        self._smtp, self._author, self._trust = smtp, author, trust

    def check(self, people: Sequence[str], where: str | None) -> None:
        if not (self._smtp and self._author):
            raise SetupError(f"The source {self.source!r} needs smtp= and address= to write.")
        if not (self._trust.server and self.has_secret):
            raise SetupError(
                f"The source {self.source!r} needs verified_by=, because anyone can write a From "
                "header. Pass the name that starts your mail server's Authentication-Results "
                "header. MailWebhook needs its secret= as well."
            )
        if where or not people:
            raise SetupError("Mail goes to each of the people. List them, and leave out where=.")
        for person in people:
            if usable(person) != person:
                raise SetupError(f"{person!r} is not a bare address, such as 'ann@example.test'.")

    def place(self, where: str | None, followed: Place | None) -> Place | None:
        return {}

    def answer_in(self, mail: Event, headers: Headers, is_verified: bool) -> Event | None:
        ids = " ".join([*headers.ids("references")[:1], *headers.ids("in-reply-to")])
        if not (found := _IN_SUBJECT.search(headers.text("subject")) or _IN_ID.search(ids)):
            return None
        words = _QUOTED.sub("", shortened(mail.facts["body"], headers, 100_000, heed_marks=False))
        first = mail.facts["body"].strip().partition("\n")[0].strip()
        verdict: Verdict = "text"
        if not is_verified or mail.automated or mail.echo_of:
            verdict, words = "unverified", ""
        elif _APPROVES.fullmatch(first):
            verdict = "approve"
        elif _DENIES.fullmatch(first):
            verdict = "deny"
        person = mail.facts["from"] or ""
        return self.answer(mail.id, found[1], person, verdict, words, trusted=mail.trusted)

    async def _open(self, post: Post, agent: str) -> Any:
        if post.kind == "question":
            how = lines(numbered(post.choices), "Reply to this mail with your answer.")
        elif post.body:
            how = 'Reply with "approve" alone on the first line, or with "deny" and your reason.'
        else:
            how = 'To refuse it, reply with "deny" and your reason.'
        text = "\n\n".join(filter(None, [post.title, post.body, how]))
        await self._write(post, agent, post.people, text)
        return True

    async def _close(self, post: Post, agent: str, posted: Any) -> None:
        await self._write(post, agent, post.people, post.outcome or "", "Re: ")

    async def _tell(self, post: Post, agent: str) -> None:
        await self._write(post, agent, [post.to], post.note or "", "Re: ")

    async def _write(
        self, post: Post, agent: str, people: Sequence[str], text: str, prefix: str = ""
    ) -> None:
        """It is enough that one person gets it: to try again would write to the others twice."""
        if not (self._smtp and (author := self._author)):
            raise ToolError(f"The source {self.source!r} has no smtp= or no address=.")
        subject = f"{prefix}{post.title.partition('.')[0]} [wakeloop {post.code}]"
        thread = [f"wakeloop-ask.{post.code}@{author.address.rpartition('@')[2]}"]
        errors = []
        for person in people:
            mail = write(person, subject, text, author, agent, thread, thread, "auto-generated")
            try:
                await send(self._smtp, author.address, person, mail.raw)
            except ToolError as error:
                log.warning("The source %r could not write to %s. %s", self.source, person, error)
                errors.append(error)
        if errors and len(errors) == len(people):
            raise errors[0]
