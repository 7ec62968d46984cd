"""What a Slack payload is about: an event, a slash command or an interaction."""

from typing import Any

from .._payload import Payload, clip, content_id, first_line, lines, words
from ._text import content, entered, forwarded, forwards, unescaped

_LONGEST_TEXT = 4000
_PLAIN_SUBTYPES = (None, "bot_message", "file_share", "me_message", "thread_broadcast")


def thread_key(channel: str, thread: str) -> str:
    return f"{channel}:{thread}"


def is_direct(channel: str | None) -> bool:
    """Whether it is the conversation between the app and one person."""
    return (channel or "").startswith("D")


class Delivery:
    def __init__(self, payload: Payload, per_person: bool = False) -> None:
        self.payload = payload
        self.event = event = payload["event"] or payload
        self.type = "command" if payload["command"] else event["type"].text or "event"
        self.is_message = self.type in ("message", "app_mention")
        if self.type == "message" and event["subtype"].text not in _PLAIN_SUBTYPES:
            self.type = event["subtype"].text or self.type
        self.message = message = event["message"] or event["previous_message"] or event
        place = event["item"] or event["assistant_thread"] or event["container"] or event
        self.channel = _id(event["channel"] or place["channel"] or place["channel_id"])
        self.ts = (message["ts"] or event["deleted_ts"] or place["ts"] or place["message_ts"]).text
        self._is_personal = per_person and is_direct(self.channel)
        self.thread = (message["thread_ts"] or place["thread_ts"]).text
        if not self._is_personal:
            self.thread = self.thread or self.ts
        self.actor = _id(event["user"] or event["user_id"] or message["user"] or message["bot_id"])

    @property
    def key(self) -> str | None:
        if self.channel and self.thread and not self._is_personal:
            return thread_key(self.channel, self.thread)
        return self.channel or self.actor

    @property
    def id(self) -> str:
        """One id for each version of a message, because a mention arrives under two types."""
        payload, event = self.payload, self.event
        if self.channel and self.ts:
            edited = self.message["edited"]["ts"].text
            if self.type == "message_changed" and not self._is_touch_up:
                edited = (
                    edited or (event["event_ts"] or event["ts"]).text or content_id(event.value)
                )
            if self.type in ("message", "app_mention", "message_changed", "message_replied"):
                return ":".join(filter(None, [self.channel, self.ts, edited]))
        return (payload["event_id"] or payload["trigger_id"]).text or content_id(payload.value)

    @property
    def _is_touch_up(self) -> bool:
        """Slack reports a link's preview, or a new count of replies, as a change."""
        before = self.event["previous_message"]
        unchanged = bool(before) and self._said(before) == self._said(self.message)
        return self.type == "message_replied" or (self.type == "message_changed" and unchanged)

    @property
    def mark(self) -> str | None:
        """Only an app chooses a block's id, and a shared message's blocks are kept elsewhere."""
        blocks = self.message["blocks"].items if self.is_message else []
        return blocks[0]["block_id"].text if blocks else None

    @property
    def is_from_this_app(self) -> bool:
        message, payload = self.message, self.payload
        app = (message["app_id"] or message["bot_profile"]["app_id"]).text
        grants = payload["authorizations"].items
        bots = [grant["user_id"].text for grant in grants if grant["is_bot"].value is True]
        if self.actor and self.actor in bots:
            return self.is_message or self.type.startswith("reaction_")
        return self.is_message and app is not None and app == payload["api_app_id"].text

    @property
    def automated(self) -> bool:
        return self.is_message and (self._is_by_bot or self._is_touch_up)

    @property
    def _is_by_bot(self) -> bool:
        """An edit may name the bot in the event, in either version of the message, or as editor."""
        versions = (self.event, self.message, self.event["previous_message"])
        return (
            any(each["bot_id"] or each["bot_profile"] for each in versions)
            or any(each["subtype"].text == "bot_message" for each in versions)
            or (self.message["edited"]["user"].text or "").startswith("B")
            or self.actor == "USLACKBOT"
        )

    @property
    def authors(self) -> list[str | None]:
        """Everyone whose words are in the text."""
        return [self.actor, *(each["author_id"].text for each in forwards(self.message))]

    def _said(self, message: Payload) -> str:
        return content(message, is_by_bot=self._is_by_bot)

    @property
    def facts(self) -> dict[str, Any]:
        payload = self.payload
        return {
            "team": _id(payload["team_id"] or payload["team"]),
            "channel": self.channel,
            "thread": self.thread,
            "ts": self.ts,
            "actor": self.actor,
        }

    @property
    def text(self) -> str:
        event, message = self.event, self.message
        bot = self.automated and (message["bot_profile"]["name"] or message["username"]).text
        who = first_line(bot) if bot else self.actor and f"<@{self.actor}>"
        did = {
            "message": "wrote",
            "app_mention": "wrote",
            "message_changed": "edited a message",
            "message_deleted": "deleted a message",
            "command": f"ran {event['command'].text}",
        }.get(self.type, self.type)
        chosen = [
            words(
                action["action_id"].text,
                (action["value"] or action["selected_option"]["value"]).text,
            )
            for action in event["actions"].items
        ]
        files = [
            (file["name"] or file["id"]).text or "?"
            for holder in (message, *forwards(message))
            for file in holder["files"].items
        ]
        said = lines(
            self._said(message), *map(forwarded, forwards(message)), *entered(event["view"])
        )
        return lines(
            words(who, did, event["reaction"].text, self.channel and f"in <#{self.channel}>"),
            self.type != "message_deleted" and clip(unescaped(said), _LONGEST_TEXT),
            chosen and f"Chose: {clip(', '.join(chosen), 300)}",
            files and f"Files: {clip(', '.join(files), 300)}",
        )


def _id(field: Payload) -> str | None:
    """Some payloads give an id, and others the whole object."""
    return field.text or field["id"].text
