"""Reasoning that a server leaves in the text, between tags such as `<think>`, is not the answer."""

import json
import re

from ._model import ModelStream

_CLOSING_TAG = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_OPENING = "|".join(map(re.escape, _CLOSING_TAG))
_FIRST_OPENING = re.compile(rf"\s*({_OPENING})")
_FENCE_OR_OPENING = re.compile(rf"^(```|{_OPENING})", re.MULTILINE)
# A chat template may write the opening tag itself. An answer that is about the tag quotes it, or
# goes on with its sentence.
_CLOSING = r"(?:</think>|</seed:think>|\[/THINK]|◁/think▷|<channel\|>)"
_LONE_CLOSING = re.compile(rf"""^{_CLOSING}|(?<![`"']){_CLOSING}(?![`"'.,:;]| [a-z])""", re.M)
_SPACE = re.compile(r"\s*")


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning, with its tags, and the answer. A block that never ends is all reasoning."""
    if not any(word in text for word in ("think", "THINK", "<thought>", "channel|>", "<|channel")):
        return "", text
    reasoning, answer, at = [], [], 0

    def set_aside(start: int, end: int) -> int:
        end += len(_SPACE.match(text, end)[0])  # type: ignore[index]
        reasoning.append(text[start:end])
        return end

    def end_of_block(opening: re.Match[str]) -> int:
        found = text.find(closing := _CLOSING_TAG[opening[1]], opening.end())
        return len(text) if found < 0 else found + len(closing)

    lone = _LONE_CLOSING.search(text)
    if lone and not (re.search(_OPENING, text[: lone.start()]) or _is_quoted(lone)):
        at = set_aside(0, lone.end())
    while opening := _FIRST_OPENING.match(text, at):
        at = set_aside(at, end_of_block(opening))
    in_code = False
    for found in _FENCE_OR_OPENING.finditer(text, at):
        if found.start() >= at and found[1] == "```":
            in_code = not in_code
        elif found.start() >= at and not in_code:
            answer.append(text[at : found.start()])
            at = set_aside(found.start(), end_of_block(found))
    return "".join(reasoning), "".join([*answer, text[at:]])


def _is_quoted(tag: re.Match[str]) -> bool:
    """Whether it is within an answer that is all JSON, or all one block of code."""
    text = tag.string
    if text.startswith("```"):
        return "\n```" not in text[: tag.start()]
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


class AnswerWriter:
    """Passes streamed text on to watchers, without the reasoning that it starts with."""

    def __init__(self, stream: ModelStream) -> None:
        self._stream = stream
        self._held = ""
        self._closing_tag: str | None = None
        self._answering = False

    def write(self, text: str) -> None:
        if self._answering:
            self._stream.write(text)
            return
        self._held += text
        while self._held:
            if self._closing_tag:
                _, closed, after = self._held.partition(self._closing_tag)
                if not closed:
                    self._held = self._held[-len(self._closing_tag) :]
                    return
                self._held, self._closing_tag = after, None
            elif opening := _FIRST_OPENING.match(self._held):
                self._held, self._closing_tag = (
                    self._held[opening.end() :],
                    _CLOSING_TAG[opening[1]],
                )
            elif any(tag.startswith(self._held.lstrip()) for tag in _CLOSING_TAG):
                return
            else:
                self._stream.write(self._held.lstrip("\n"))
                self._held, self._answering = "", True
