"""Questions as comments, and a comment with a command as the answer."""

import re
from collections.abc import Sequence
from typing import Any

from wakeloop import Event, SetupError

from .._replies.api import NotFound
from .._replies.asking import CODE, Asking, Place, Post, Verdict, log, numbered
from ._delivery import Delivery
from ._tools import GitHubTools, repo_path

_COMMAND = re.compile(rf"\s*/wakeloop +(approve|deny|answer) +({CODE})\b(.*)", re.S)
_SIGNER = re.compile(rf"_(asks|asked)_({CODE})")  # in the mark, where a reply has its agent's name
_WHERE = re.compile(r"([\w.-]+/[\w.-]+)#(\d{1,19})")
_COLUMNS = 88  # a code block scrolls, which would hide the end of a long line


class GitHubAsking(Asking):
    def __init__(self, tools: GitHubTools, is_signed: bool) -> None:
        super().__init__(tools.source)
        self._tools, self._is_signed = tools, is_signed

    def check(self, people: Sequence[str], where: str | None) -> None:
        if not (self._is_signed and self._tools.api.token):
            raise SetupError("GitHub() needs secret= to know who answers, and token= to comment.")
        if where and not _WHERE.fullmatch(where):
            raise SetupError(f"where= is an issue such as 'acme/app#12', not {where!r}.")
        for person in people:
            if not re.fullmatch(r"@?[\w-]+", person, re.ASCII):
                raise SetupError(f"{person!r} is not the login of a person on GitHub.")

    def place(self, where: str | None, followed: Place | None) -> Place | None:
        """Its `key` is that of the answers which count."""
        found = _WHERE.fullmatch(where or "")
        place = {"repo": found[1], "number": int(found[2])} if found else followed
        if place and place.get("number"):
            return {**place, "key": f"{place['repo']}#{place['number']}".lower()}
        return place

    def follow(self, event: Event, followed: Place | None) -> Place | None:
        facts = event.facts
        if not facts.get("repo") or event.type.startswith("discussion"):
            return followed
        place = {"repo": facts["repo"], "installation_id": facts.get("installation_id")}
        if facts.get("number"):
            return {**place, "number": facts["number"]}
        if facts.get("ci") and facts.get("sha") and not (followed and followed.get("number")):
            return {**place, "sha": facts["sha"]}
        return followed

    def mention(self, person: str) -> str:
        return f"@{person.removeprefix('@')}"

    def events_in(self, delivery: Delivery, id: str) -> list[Event] | None:
        """None if the delivery has nothing to do with a question."""
        if delivery.name != "issue_comment":
            return None
        marks, body = self._tools.marks, delivery.remark["body"].text or ""
        key = f"{delivery.repo}#{delivery.number}".lower()
        before = delivery.payload["changes"]["body"]["from"].text
        if ours := _SIGNER.fullmatch(marks.signer_of(before or body) or ""):
            if ours[1] == "asks" and before:
                return [self.answer(id, ours[2], delivery.actor or "", "altered", key=key)]
            return []
        if delivery.action != "created" or not (command := _COMMAND.fullmatch(body)):
            return None
        verb, code, words = command.groups()
        person = delivery.author or ""
        verdict: Verdict = "deny" if verb == "deny" else "text"
        # The agent's token may be a person's. Every comment of its tools has a mark.
        if delivery.automated or "<!-- wakeloop:" in body or person != delivery.actor:
            verdict, words = "unverified", ""
        elif verb == "approve" and not words.partition("\n")[0].strip():
            verdict = "approve"
        trusted = delivery.is_by_member or person in self._tools.trusted
        return [self.answer(id, code, person, verdict, words, trusted=trusted, key=key)]

    async def _open(self, post: Post, agent: str) -> Any:
        if post.kind == "question":
            commands = [f"answer {post.code} YOUR ANSWER"]
        else:
            commands = [f"approve {post.code}"] * bool(post.body) + [f"deny {post.code} REASON"]
        who = ", ".join(map(self.mention, post.people)) or "Members"
        how = f"{who}: comment {' or '.join(f'`/wakeloop {each}`' for each in commands)}."
        target = await self._tools.target_of(Event(facts=post.place))
        path = f"{repo_path(target.repo)}/issues/{target.number}/comments"
        posted = await target.api.post(path, self._comment(post, "asks", how))
        return posted["id"].serial

    async def _close(self, post: Post, agent: str, posted: Any) -> None:
        repo = post.place["repo"]
        api = self._tools.api_for(repo, post.place.get("installation_id"))
        comment = self._comment(post, "asked", f"**{post.outcome}**")
        try:
            await api.patch(f"{repo_path(repo)}/issues/comments/{posted}", comment)
        except NotFound as error:
            log.warning("The source %r could not show an outcome. %s", self.source, error)

    async def _tell(self, post: Post, agent: str) -> None:
        target = await self._tools.target_of(Event(facts=post.place))
        text = f"{self.mention(post.to)}: {post.note}"
        await self._tools.post(target, Event(), f"_asked_{post.code}", text)

    def _comment(self, post: Post, state: str, ending: str) -> dict[str, str]:
        body = "\n\n".join(filter(None, [post.body, numbered(post.choices)]))
        text = "\n\n".join(filter(None, [post.title, body and _code_block(body), ending]))
        return {"body": self._tools.marks.sign(f"_{state}_{post.code}", text)}


def _code_block(text: str) -> str:
    wrapped = re.sub(rf"(.{{{_COLUMNS}}})(?=.)", "\\1↩\n", text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", wrapped))])
    return f"{fence}\n{wrapped}\n{fence}"
