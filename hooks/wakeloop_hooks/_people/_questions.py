"""The questions that a hook has put to people through one source.

An open question is a key of `ext`, a subscription and a timer, all of one name. Posts go through
the outbox, so they are part of a commit, are tried again, and are not made by a backtest.
"""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from wakeloop import Agent, Event, Hook, Patch, Send, SetupError, State, Subscription, Tool

log = logging.getLogger("wakeloop")

Place = dict[str, Any]
Question = Mapping[str, Any]

_CODE_LETTERS = "bcdfghjkmnpqrstv"  # no digits for a redact= to match, and no words


class Asking(Protocol):
    """What a source has as its `_asking`."""

    tool: Tool
    longest: int
    tells_strangers: bool

    def check(self, people: Sequence[str], where: str | None) -> None: ...
    def place(self, where: str | None, followed: Place | None) -> Place | None: ...
    def follow(self, event: Event, followed: Place | None) -> Place | None: ...
    def mention(self, person: str) -> str: ...
    def enroll(self, person: str) -> str: ...


class Via(Protocol):
    name: str

    @property
    def _asking(self) -> Asking: ...


class Answer(NamedTuple):
    """`person` is None unless the answer is verified, and from one who may give it."""

    question: Question
    person: str | None
    verdict: str
    words: str
    actor: str


class Questions:
    def __init__(self, hook: str, via: Via, people: str | Sequence[str], where: str | None) -> None:
        if not hasattr(via, "_asking"):
            raise SetupError(f"{hook}(via=) takes a Slack, GitHub or mail source, not {via!r}.")
        people = [people] if isinstance(people, str) else people
        if not (isinstance(people, list | tuple) and all(isinstance(p, str) for p in people)):
            raise SetupError(f"{hook}() takes a list of people's ids, not {people!r}.")
        try:
            via._asking.check(people, where)
        except SetupError as error:
            raise SetupError(f"{hook}(via={via.name}): {error}") from None
        self.name, self.via, self.asking = f"{hook}:{via.name}", via, via._asking
        self._people = {self.asking.enroll(person): person for person in people}
        self._where, self._place_key = where, f"place:{via.name}"
        # Sub-agents get no events, so they inherit the place.
        self.follower = Hook(self._follow, name=self._place_key, inherit=True)

    def _follow(self, s: State) -> Patch | None:
        if not (s.event and s.event.source == self.via.name):
            return None
        return Patch(ext={self._place_key: self.asking.follow(s.event, s.ext.get(self._place_key))})

    def hook(self, function: Any, *, inherit: bool, tools: Sequence[Tool] = ()) -> Hook:
        """The plain hook, with all that the questions need of the engine."""

        def check(agent: Agent) -> None:
            plain = (h for h in agent.hooks if h.name == self.name and not h.before)
            if any(each.function != function for each in plain):
                raise SetupError(
                    f"It has or inherits {self.name} twice. Keep one, with all the people."
                )

        return Hook(
            function,
            name=self.name,
            tools=[self.asking.tool, *tools],
            sources=[self.via],
            check=check,
            inherit=inherit,
        )

    def place(self, s: State) -> Place | None:
        return self.asking.place(self._where, s.ext.get(self._place_key))

    def open_in(self, s: State) -> Iterator[Question]:
        return (value for key, value in s.ext.items() if key.startswith(f"{self.name}:"))

    def name_of(self, question: Question) -> str:
        return f"{self.name}:{question['code']}"

    def has_timed_out(self, s: State, question: Question) -> bool:
        return s.change.kind == "timer" and s.change.name == self.name_of(question)

    def open(self, s: State, call_id: str, seconds: float | None, post: Any, **kept: Any) -> Patch:
        """The code is the same in a backtest, and the model cannot know the millisecond in it."""
        seed = repr((self.name, s.agent, s.key, s.seq, s.now.timestamp(), call_id, post["body"]))
        code, place = _letters(seed), self.place(s)
        question = {"code": code, "owner": _letters(s.key), "call": call_id, "post": post, **kept}
        question["place"], name = place, self.name_of(question)
        facts = {"code": code, **({"key": place["key"]} if place and "key" in place else {})}
        answers = Subscription(sources=[self.via.name], types=["answer"], facts=facts)
        return Patch(
            ext={name: question},
            subscriptions={name: answers},
            timers={name: seconds},
            emit=self._send(question),
        )

    def close(self, s: State, question: Question, outcome: str) -> Patch:
        name = self.name_of(question)
        return Patch(
            ext={name: None},
            subscriptions={name: None},
            timers={name: None},
            emit=self._send(question, outcome=outcome) if is_own(s, question) else None,
        )

    def answer_in(self, s: State) -> Answer | None:
        """Only a subscription's event counts: the API, hooks and other sources cannot send one."""
        event = s.change.event if s.change.kind == "match" else None
        question = next((q for q in self.open_in(s) if self.name_of(q) == s.change.name), None)
        if not (event and question):
            return None
        facts = event.facts
        if facts["verdict"] == "unverified":
            person = None
        elif self._people:
            person = self._people.get(facts["person"])
        else:
            person = facts["actor"] if event.trusted else None
        return Answer(question, person, facts["verdict"], facts["words"], facts["actor"])

    def ignore(self, s: State, answer: Answer) -> Patch | None:
        is_verified = answer.verdict != "unverified"
        why = "who is not listed" if is_verified else "which is automated or not verified"
        message = "%s %r: %s ignored an answer from %r, %s."
        log.warning(message, s.agent, s.key, self.name, answer.actor, why)
        if is_verified and self.asking.tells_strangers:
            return self.tell(answer, "You are not among the people who may answer this.")
        return None

    def tell(self, answer: Answer, note: str) -> Patch:
        to = answer.person or answer.actor
        return Patch(emit=self._send(answer.question, body=None, note=note, to=to), reason=note)

    def _send(self, question: Question, **changes: Any) -> list[Send]:
        if question["place"] is None:
            return []
        data = {**question["post"], "code": question["code"], "place": question["place"]}
        data |= {"people": list(self._people), **changes}
        return [Send(Event(data["kind"], id=data["code"], data=data), tool=self.asking.tool.name)]


def _letters(text: str) -> str:
    return "".join(_CODE_LETTERS[byte % 16] for byte in hashlib.sha256(text.encode()).digest()[:12])


def is_own(s: State, question: Question) -> bool:
    """A fork has a copy of the question, and no claim on the post."""
    return bool(question["owner"] == _letters(s.key))


def together(*patches: Patch | None) -> Patch | None:
    """One patch that does what these do. Of two values for one name, the later counts."""
    fields: dict[str, Any] = {}
    for patch in filter(None, patches):
        for name in ("ext", "subscriptions", "timers", "calls"):
            fields[name] = {**fields.get(name, {}), **(getattr(patch, name) or {})}
        for name in ("emit", "inject"):
            fields[name] = [*fields.get(name, ()), *(getattr(patch, name) or ())]
        fields["reason"] = fields.get("reason") or patch.reason
    return Patch(**fields) if fields else None
