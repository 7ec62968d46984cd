"""What to change in a request that a server has refused, so that no content blocks an instance."""

import re
from collections.abc import Iterator

from msgspec import json
from msgspec.structs import replace

from ._dialects import learned_from
from ._errors import ProviderError
from ._media import fingerprint
from ._rendering import Plan, Rendering

_ABOUT_REPLAY = re.compile(
    r"different conversation|signature|think|thought|reasoning|encrypted|extra_content|\brs_"
    r"|extra inputs|(unknown|unrecognized|additional) (field|propert|parameter|key)",
    re.IGNORECASE,
)
_ABOUT_MEDIA = re.compile(r"image|pdf|document|media|vision|multi-?modal", re.IGNORECASE)
_TOO_MUCH_MEDIA = re.compile(
    r"too (many|much) (image|media|doc)|(at most|maximum of|up to) \d+ (image|PDF page)",
    re.IGNORECASE,
)
_BLOCK_PATH = re.compile(r"messages\.(\d+)\.content\.(\d+)(?:(?:\.tool_result)?\.content\.(\d+))?")


def other_plans(error: ProviderError, sent: Rendering) -> Iterator[Plan]:
    """Plans that the server may accept, the likeliest first."""
    plan = sent.plan
    if error.kind == "request":
        for dialect in learned_from(error.clues, plan.dialect):
            yield Plan(plan.origin, dialect)
        # Reasoning may be signed over a past that a hook has since edited, or by another account.
        if sent.has_replay and _ABOUT_REPLAY.search(error.clues):
            yield replace(plan, without_replay=True)
    if suspects := _suspect_media(error, sent):
        yield replace(plan, without_media=plan.without_media | suspects)


def _suspect_media(error: ProviderError, sent: Rendering) -> set[str]:
    media = sent.media
    if error.status == 413 or (error.kind == "request" and _TOO_MUCH_MEDIA.search(error.clues)):
        return set(media[: (len(media) + 1) // 2])
    # Servers word it in too many ways to know them all, so any bad request is tried without.
    # llama.cpp answers 500, and OpenRouter 404.
    may_be_media = error.status in (400, 415, 422) and error.kind == "request"
    if not may_be_media and not (error.status in (404, 500) and _ABOUT_MEDIA.search(error.clues)):
        return set()
    named = set(media).intersection(_named_media(error.clues, sent))
    return named or set(media[sent.answered_media :] or media)


def _named_media(clues: str, sent: Rendering) -> Iterator[str]:
    """Claude says which blocks it means."""
    for message, block, inner in _BLOCK_PATH.findall(clues):
        try:
            found = json.decode(sent.messages[int(message)])["content"][int(block)]
            source = (found["content"][int(inner)] if inner else found)["source"]
            yield fingerprint(source.get("data") or source["url"])
        except (LookupError, TypeError):
            continue
