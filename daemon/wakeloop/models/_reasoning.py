"""Reasoning that a server leaves in the text, between tags such as `<think>`, is not the answer."""

import re

from ._model import ModelStream

_CLOSING_TAG = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_OPENING = "|".join(map(re.escape, _CLOSING_TAG))
_FIRST_OPENING = re.compile(rf"\s*({_OPENING})")
_FENCE_OR_OPENING = re.compile(rf"^(```|{_OPENING})", re.MULTILINE)
# A chat template may write the opening tag itself. An answer that is about the tag quotes it, or
# goes on with its sentence.
_LONE_CLOSING = re.compile(r"""(?<![`"'])</think>(?![`"'.,:;]| [a-z])""")
_SPACE = re.compile(r"\s*")


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning, with its tags, and the answer. A block that never ends is all reasoning."""
    if "think" not in text and "THINK" not in text and "<thought>" not in text:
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
    if lone and "<think>" not in text[: lone.start()] and not text.startswith(("{", "```")):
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
