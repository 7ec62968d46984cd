"""A source's side of `approvals()` and `ask_human()`: post a question, and recognize its answer."""

import hashlib
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from wakeloop import Event, Patch, Tool, ToolContext, ToolError

log = logging.getLogger("wakeloop")

CODE = "[a-z]{12}"
Place = dict[str, Any]
Verdict = Literal["approve", "deny", "choice", "text", "altered", "unverified"]

_LETTERS = str.maketrans("0123456789", "ghjkmnpqrs")
_LONGEST_ANSWER = 4000


class Post(msgspec.Struct, frozen=True):
    """`body` is shown letter for letter. Without one, the call cannot be approved from the post.

    With an `outcome`, the question is over. With a `note`, that is all there is to say, `to` one
    person.
    """

    code: str
    kind: Literal["approval", "question"]
    title: str
    place: Place
    body: str | None = None
    choices: list[str] = []
    people: list[str] = []
    outcome: str | None = None
    note: str | None = None
    to: str = ""


class Asking(ABC):
    longest = 40_000
    """The most characters of a body that a post can show whole."""
    tells_strangers = False
    """Whether someone who may not answer can be told so in private."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._people: dict[str, str] = {}
        name = re.sub(r"[^\w-]", "_", f"{source}_post")
        self.tool = Tool(self._send, name=name, description="", schema={"type": "object"})

    @abstractmethod
    def check(self, people: Sequence[str], where: str | None) -> None:
        """Raise `SetupError` unless it can post, and can tell that an answer is from these."""

    @abstractmethod
    def place(self, where: str | None, followed: Place | None) -> Place | None:
        """Where to post: the place that the user named, or else that of the instance's events."""

    def follow(self, event: Event, followed: Place | None) -> Place | None:
        """The place of the instance's events, now that this one has come."""
        return None

    def mention(self, person: str) -> str:
        return person

    def enroll(self, person: str) -> str:
        """The identity of someone to ask. Posts and answers are stored with it."""
        self._people[identity := self._identity(person)] = person
        return identity

    def _identity(self, person: str) -> str:
        """A digest in letters, which an agent's `redact=` leaves alone as it might not a name."""
        name = person.removeprefix("@").lower()
        return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32].translate(_LETTERS)

    @abstractmethod
    async def _open(self, post: Post, agent: str) -> Any:
        """Post it, and return the JSON by which `_close` finds it again."""

    @abstractmethod
    async def _close(self, post: Post, agent: str, posted: Any) -> None: ...

    async def _tell(self, post: Post, agent: str) -> None:
        log.info("%s was not told: %s", post.to, post.note)

    async def _send(self, context: ToolContext, **fields: Any) -> None:
        post, s, key = msgspec.convert(fields, Post), context.state, f"{self.tool.name}s"
        people = [self._people[each] for each in post.people if each in self._people]
        post = msgspec.structs.replace(post, people=people)
        posts = dict(s.ext.get(key, {}))  # one send to a tool runs at a time, so this is current
        if post.note:
            try:
                await self._tell(post, context.agent)
            except ToolError as error:  # trying again would hold up the next question
                log.warning("The source %r could not tell %s. %s", self.source, post.to, error)
        elif post.outcome:
            if (posted := posts.pop(post.code, None)) is not None:
                await self._close(post, context.agent, posted)
        elif any(each.facts.get("code") == post.code for each in s.subscriptions.values()):
            posts[post.code] = await self._open(post, context.agent)
        context.patch(Patch(ext={key: posts or None}))

    def answer(
        self,
        id: str,
        code: str,
        person: str,
        verdict: Verdict,
        words: str = "",
        *,
        trusted: bool = False,
        key: str | None = None,
    ) -> Event:
        if len(words) > _LONGEST_ANSWER:
            words = f"{words[:_LONGEST_ANSWER]}… (cut)"
        facts = {"code": code, "person": self._identity(person), "actor": person[:320]}
        return Event(
            "answer",
            id=id,
            source=self.source,
            key=key,
            text=f"{person[:320]}: {verdict}",
            facts={**facts, "verdict": verdict, "words": words.strip()},
            trusted=trusted,
            for_subscribers=True,
        )


def numbered(choices: Sequence[str]) -> str:
    return "\n".join(f"{number}. {choice}" for number, choice in enumerate(choices, 1))
