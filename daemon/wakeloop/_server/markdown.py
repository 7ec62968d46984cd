"""`GET .../markdown`: a model's answers as trees of elements, for a page that parses no HTML."""

import re
import time
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import anyio.to_thread
from aiohttp import web
from msgspec import Struct

from .call import Call
from .replies import json_reply
from .schemas import StateQuery
from .state_replies import window_of

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

MAX_CHARACTERS = 100_000
_MAX_DEPTH = 40
_MAX_LINK_CHARACTERS = 10 * MAX_CHARACTERS  # a reference repeats its URL at each use
_SECONDS_PER_REQUEST = 1
_SCHEMES = ("http://", "https://", "mailto:")

Tree = list[Any]


class ParsedAnswer(Struct):
    """A node of `tree` is a string or `[tag, attributes, *nodes]`. It is null past the limits."""

    text: str
    tree: Tree | None


class ParsedAnswers(Struct):
    answers: list[ParsedAnswer]


async def show_markdown(call: Call) -> web.Response:
    """The model's answers in a window of the transcript, parsed as Markdown, newest first.

    After a second of parsing the rest are left out: ask again for those.
    """
    query = call.query(StateQuery)
    messages = call.view(await call.instance(query.at)).messages
    messages = messages[window_of(len(messages), query.messages, query.before)]
    texts = [m.text for m in reversed(messages) if m.role == "assistant" and m.text]
    return json_reply(await anyio.to_thread.run_sync(_parse_some, texts))


def _parse_some(texts: list[str]) -> ParsedAnswers:
    answers, deadline = [], time.monotonic() + _SECONDS_PER_REQUEST
    for text in dict.fromkeys(texts):
        answers.append(ParsedAnswer(text, parse(text) if len(text) <= MAX_CHARACTERS else None))
        if time.monotonic() > deadline:
            break
    return ParsedAnswers(answers)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("js-default").disable(["image", "entity"])


@lru_cache(32)
def parse(text: str) -> Tree | None:
    """None if it nests too deeply, or its links are too long to send."""
    from markdown_it.tree import SyntaxTreeNode

    tokens = _parser().parse(text)
    links = (child.attrs.get("href", "") for token in tokens for child in token.children or ())
    if sum(len(str(link)) for link in links) > _MAX_LINK_CHARACTERS:
        return None
    try:
        return _children(SyntaxTreeNode(tokens), 0)
    except RecursionError:
        return None


def _children(parent: "SyntaxTreeNode", depth: int) -> Tree:
    if depth > _MAX_DEPTH:
        raise RecursionError
    nodes: Tree = []
    for node in parent.children:
        if node.type == "text":
            nodes += filter(None, [node.content])
        elif node.type in ("softbreak", "hardbreak"):
            nodes.append("\n")
        elif node.type in ("fence", "code_block"):
            nodes.append(["pre", {}, node.content.removesuffix("\n")])
        elif node.type == "code_inline":
            nodes.append(["code", {}, node.content])
        elif node.type == "inline" or node.hidden:  # a tight list's paragraphs are hidden
            nodes += _children(node, depth + 1)
        elif node.type in ("em", "strong") and _is_code(node, nodes[-1] if nodes else ""):
            nodes += [node.markup, *_children(node, depth + 1), node.markup]
        else:
            nodes.append([node.tag, _attributes(node), *_children(node, depth + 1)])
    return nodes


def _is_code(emphasis: "SyntaxTreeNode", before: str | Tree) -> bool:
    """Whether its marks belong to the text, as in 100*100/400*56 or __init__.py."""
    if isinstance(before, str) and re.fullmatch(r"[0-9A-Za-z)]", before[-1:]):
        return True
    return emphasis.markup == "__" and all(c.content.isidentifier() for c in emphasis.children)


def _attributes(node: "SyntaxTreeNode") -> dict[str, object]:
    attributes: dict[str, object] = {}
    if (href := str(node.attrs.get("href", ""))).lower().startswith(_SCHEMES):
        attributes["href"] = href
    if "start" in node.attrs:
        attributes["start"] = node.attrs["start"]
    if "style" in node.attrs:
        attributes["align"] = str(node.attrs["style"]).removeprefix("text-align:")
    return attributes
