"""The words of a Slack message, which may be in its text, blocks or attachments."""

import re

from .._payload import Payload, first_line, lines, words

_ESCAPES = {"&amp;": "&", "&lt;": "<", "&gt;": ">"}
_RUNS_OF_TEXT = ("rich_text_section", "rich_text_quote", "rich_text_preformatted")


def content(message: Payload, *, is_by_bot: bool) -> str:
    """A bot's text is often a summary or empty, and it speaks in blocks or attachments."""
    text = message["text"].text
    if text and not is_by_bot:
        return text
    own = [each for each in message["attachments"].items if not _is_borrowed(each)]
    parts = [text, *_texts(message["blocks"]), *map(_attached, own)]
    return lines(*dict.fromkeys(parts))


def forwards(message: Payload) -> list[Payload]:
    return [each for each in message["attachments"].items if _is_forward(each)]


def _is_forward(attachment: Payload) -> bool:
    return any(attachment[flag].value for flag in ("is_share", "is_msg_unfurl", "is_reply_unfurl"))


def _is_borrowed(attachment: Payload) -> bool:
    """A forward or a link's preview, as opposed to what the message's author attached."""
    return _is_forward(attachment) or bool(attachment["from_url"] or attachment["original_url"])


def forwarded(attachment: Payload) -> str:
    author = (attachment["author_name"] or attachment["author_subname"]).text
    top = words("Forwarded", author and f"from {first_line(author)}")
    return lines(f"{top}:", *(f"> {line}" for line in _attached(attachment).splitlines()))


def _attached(attachment: Payload) -> str:
    original = [each["message"]["blocks"] for each in attachment["message_blocks"].items]
    blocks = [text for each in (attachment["blocks"], *original) for text in _texts(each)]
    fields = (words(f["title"].text, f["value"].text) for f in attachment["fields"].items)
    body = attachment["text"].text or lines(*blocks) or attachment["fallback"].text
    return lines(attachment["pretext"].text, attachment["title"].text, body, *fields)


def _texts(blocks: Payload) -> list[str]:
    return [text for block in blocks.items if (text := _text(block))]


def _text(element: Payload) -> str:
    """The words of a block, or of any element within one."""
    inner = [*element["fields"].items, *element["elements"].items]
    if element["text"]["text"]:
        inner.insert(0, element["text"])
    if not inner:
        user = element["user_id"].text
        return (element["text"] or element["url"]).text or (f"<@{user}>" if user else "")
    is_one_line = element["type"].text in _RUNS_OF_TEXT
    return ("" if is_one_line else "\n").join(filter(None, map(_text, inner)))


def entered(view: Payload) -> list[str]:
    """What was typed or picked in a modal, under the id of each input."""
    found = []
    for block in view["state"]["values"].fields.values():
        for name, given in block.fields.items():
            values = (value for key, value in given.fields.items() if key != "type")
            picks = (pick for value in values for pick in value.items or [value])
            if said := words(*(pick.text or pick["value"].text or _text(pick) for pick in picks)):
                found.append(f"{name}: {said}")
    return found


def unescaped(text: str) -> str:
    return re.sub("|".join(_ESCAPES), lambda found: _ESCAPES[found[0]], text)
