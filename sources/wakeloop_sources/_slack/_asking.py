"""Questions as messages with buttons, and a press of one as the answer."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from wakeloop import Event, SetupError

from .._replies.asking import CODE, Asking, Place, Post, Verdict, log
from .._signing import Authors
from ._delivery import Delivery
from ._tools import LONGEST_BLOCK, Refused, SlackTools

_BLOCK_ID = re.compile(rf"wakeloop_(?:buttons|text):({CODE})")
_VERDICTS: dict[str, Verdict] = {
    "approve": "approve",
    "deny": "deny",
    "choice": "choice",
    "text": "text",
}

Block = dict[str, Any]


class SlackAsking(Asking):
    longest = 10_000  # Slack refuses a message whose blocks hold much more
    tells_strangers = True

    def __init__(self, tools: SlackTools, is_signed: bool, trusted: bool | Collection[str]) -> None:
        super().__init__(tools.source)
        self._tools, self._is_signed, self._trusted = tools, is_signed, Authors(trusted)
        self._trusts_anyone = bool(trusted)

    def check(self, people: Sequence[str], where: str | None) -> None:
        if not (self._is_signed and self._tools.api.token):
            raise SetupError("Slack() needs secret= to know who answers, and token= to post.")
        if not (people or self._trusts_anyone):
            raise SetupError("Nobody could answer. Pass people=, or give Slack() trusted=.")
        for person in people:
            if not re.fullmatch(r"[UW][A-Z0-9]+", person):
                raise SetupError(
                    f"{person!r} is not a Slack member ID, such as 'U012AB3CD'. Anyone can take a "
                    "name, so copy the ID from the person's profile."
                )

    def place(self, where: str | None, followed: Place | None) -> Place | None:
        if followed and not where:
            return followed
        channel = where or self._tools.channel
        return {"channel": channel} if channel else None

    def follow(self, event: Event, followed: Place | None) -> Place | None:
        channel = event.facts.get("channel")
        return {"channel": channel, "thread": event.facts.get("thread")} if channel else followed

    def mention(self, person: str) -> str:
        return f"<@{person}>"

    def answer_in(self, delivery: Delivery) -> Event | None:
        """Only Slack can report a press, and only this app can have posted the button."""
        actions = delivery.payload["actions"].items if delivery.type == "block_actions" else []
        for action in actions[:1]:
            found = _BLOCK_ID.fullmatch(action["block_id"].text or "")
            verdict = _VERDICTS.get((action["action_id"].text or "").partition(":")[0])
            if found and verdict and (person := delivery.payload["user"]["id"].text):
                words = "" if verdict in ("approve", "deny") else action["value"].text or ""
                trusted = person in self._trusted
                return self.answer(delivery.id, found[1], person, verdict, words, trusted=trusted)
        return None

    async def _open(self, post: Post, agent: str) -> Any:
        blocks = [*_shown(post), *_controls(post)]
        body = {"text": post.title, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}
        posted = await self._tools.call("chat.postMessage", _at(post.place) | body)
        return {"channel": posted["channel"].text, "ts": posted["ts"].text}

    async def _close(self, post: Post, agent: str, posted: Any) -> None:
        outcome = {"type": "section", "text": {"type": "mrkdwn", "text": post.outcome}}
        body = {**posted, "text": post.outcome, "blocks": [*_shown(post), outcome]}
        try:
            await self._tools.call("chat.update", body)
        except Refused as error:  # as it does for a message that was deleted
            log.warning("The source %r could not show an outcome. %s", self.source, error)

    async def _tell(self, post: Post, agent: str) -> None:
        body = {"user": post.to, "text": post.note}
        await self._tools.call("chat.postEphemeral", _at(post.place) | body)


def _at(place: Place) -> dict[str, Any]:
    thread = {"thread_ts": place["thread"]} if place.get("thread") else {}
    return {"channel": place["channel"], **thread}


def _plain(text: str) -> Block:
    return {"type": "plain_text", "text": text, "emoji": False}


def _shown(post: Post) -> list[Block]:
    """Rich text is the one kind in which Slack finds no markup, links, mentions or entities."""
    kind = "rich_text_preformatted" if post.kind == "approval" else "rich_text_section"
    body = post.body or ""
    parts = (body[at : at + LONGEST_BLOCK] for at in range(0, len(body), LONGEST_BLOCK))
    text = {"type": kind, "elements": [{"type": "text", "text": part} for part in parts]}
    title = {"type": "section", "text": _plain(post.title)}
    return [title, {"type": "rich_text", "elements": [text]}] if body else [title]


def _controls(post: Post) -> list[Block]:
    def button(action: str, label: str, **more: str) -> Block:
        return {"type": "button", "action_id": action, "text": _plain(label), **more}

    if post.kind == "approval":
        buttons = [button("approve", "Approve", style="primary")] if post.body else []
        buttons.append(button("deny", "Deny", style="danger"))
    else:
        choices = enumerate(post.choices, 1)
        buttons = [button(f"choice:{n}", label, value=str(n)) for n, label in choices]
    row = {"type": "actions", "block_id": f"wakeloop_buttons:{post.code}", "elements": buttons}
    field = {
        "type": "input",
        "block_id": f"wakeloop_text:{post.code}",
        "dispatch_action": True,
        "label": _plain("Or in your own words" if buttons else "Your answer"),
        "element": {"type": "plain_text_input", "action_id": "text"},
    }
    return [row] * bool(buttons) + [field] * (post.kind == "question")
