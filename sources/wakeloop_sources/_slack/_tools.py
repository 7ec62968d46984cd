"""Replies through Slack's Web API."""

import html
import re
from typing import Any

from wakeloop import Patch, ToolContext, ToolError

from .._payload import Payload
from .._replies.api import Api
from .._replies.tools import Tools, check_length
from .._signing import Secrets
from ._delivery import is_direct, thread_key

_LONGEST_REPLY = 12_000
LONGEST_BLOCK = 3000
# Links and mentions of a person or a channel stay as they are; `<!channel>` does not.
_SPECIAL = re.compile(r"(<(?:[@#]|https?://|mailto:)[^<>\n]+>)|[&<>]")
_FIXES = {
    **dict.fromkeys(
        ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"),
        "The operator must replace token=.",
    ),
    **dict.fromkeys(
        ("not_in_channel", "channel_not_found"), "Someone must invite the app to the channel."
    ),
    "missing_scope": "The operator must give the app the chat:write scope.",
    "is_archived": "The channel is archived, so give your answer as text instead.",
    "ratelimited": "Try again in a minute.",
}


class Refused(ToolError):
    """Slack has answered, and the answer is no."""


class SlackTools(Tools):
    targets = (lambda event: event.facts.get("channel"),)

    def __init__(
        self, source: str, api: Api, secrets: Secrets, channel: str | None, per_person: bool
    ) -> None:
        super().__init__(source, api, secrets)
        self.channel, self.per_person = channel, per_person
        self._ext_key = f"{source}_thread"

    async def reply(self, text: str, context: ToolContext) -> str:
        """Post a message in the Slack thread that you are working in.

        Args:
            text: The message, in Slack's mrkdwn: *bold*, `code`, <https://url|label>, <@USER_ID>.
        """
        check_length(text, _LONGEST_REPLY)
        asked = next((e for e in await self.events(context) if e.facts.get("channel")), None)
        cause = asked.id if asked else None
        channel = asked.facts["channel"] if asked else self.channel
        thread = asked.facts.get("thread") if asked else None
        if self.per_person and asked and is_direct(channel):
            await self._post(asked.facts["channel"], thread, text, context.agent)
            return "Posted."
        started = Payload(context.state.ext.get(self._ext_key))
        # A fork inherits `ext` but not the alias, and has no claim on the thread.
        owned = (
            thread_key(started["channel"].text or "", started["thread"].text or "")
            in context.state.aliases
        )
        restart = context.state.restart_seq  # a new transcript is a new subject
        is_current = started["event"].text == cause and (started["restart"].number or 0) == restart
        if not thread and owned and is_current:
            channel, thread = started["channel"].text, started["thread"].text
        if not channel:
            raise ToolError(
                f"No message from {self.source!r} has reached this instance, so there is no "
                "thread to reply in. The operator can pass channel= to Slack() to start one there."
            )

        posted = await self._post(channel, thread, text, context.agent)
        channel = posted["channel"].text or channel
        if not thread and (thread := posted["ts"].text):
            ours = {"channel": channel, "thread": thread, "event": cause, "restart": restart}
            context.patch(Patch(ext={self._ext_key: ours}, aliases=thread_key(channel, thread)))
        elif thread and (key := thread_key(channel, thread)) != context.key:
            context.patch(Patch(aliases=key))
        return "Posted."

    async def _post(self, channel: str, thread: str | None, text: str, agent: str) -> Payload:
        text = _SPECIAL.sub(lambda found: found[1] or html.escape(found[0]), text)
        blocks: list[dict[str, Any]] = [
            {
                "type": "section",
                "text": {"type": "mrkdwn", "text": part, "verbatim": True},
                "expand": True,
            }
            for part in _split(text)
        ]
        blocks[0]["block_id"] = self.marks.make(agent)
        body = {"channel": channel, "text": text, "blocks": blocks}
        if thread:
            body["thread_ts"] = thread
        return await self.call("chat.postMessage", body)

    async def call(self, method: str, body: dict[str, Any]) -> Payload:
        posted = await self.api.post(f"/{method}", body)
        if posted["ok"].value is not True:
            error = posted["error"].text or "no reason given"
            fix = _FIXES.get(error, "Tell the operator.")
            raise Refused(str(self.api.error(f"Slack refused the message: {error}. {fix}")))
        return posted


def _split(text: str) -> list[str]:
    """Parts that each fit in a block, cut between lines or words where there are any."""
    parts = []
    while len(text) > LONGEST_BLOCK:
        breaks = (text.rfind(gap, LONGEST_BLOCK // 2, LONGEST_BLOCK) for gap in "\n ")
        end = next((at + 1 for at in breaks if at > 0), LONGEST_BLOCK)
        parts.append(text[:end])
        text = text[end:]
    return [part for part in (*parts, text) if part.strip()]
