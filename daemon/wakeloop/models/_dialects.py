"""The rules in which servers of one API differ.

A known vendor starts with its own. Behind a gateway the vendor is unknown, so a rule is also
learned from the error that states it.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

Api = Literal["messages", "chat", "responses"]


class Dialect(msgspec.Struct, frozen=True, kw_only=True):
    api: Api = "chat"
    takes_pdf_files: bool = False

    # Chat Completions
    max_tokens_field: str = "max_tokens"
    takes_stream_options: bool = True
    takes_user_after_tool: bool = True
    needs_short_call_ids: bool = False
    needs_thought_signatures: bool = False
    needs_reasoning_content: bool = False

    # Responses
    encrypts_reasoning: bool = True

    # Messages
    streams_arguments: bool = True
    takes_automatic_caching: bool = True


# What an error says, and the rule that follows from it.
_RULES: dict[Api, dict[str, dict[str, Any]]] = {
    "chat": {
        r"use .?max_completion_tokens": {"max_tokens_field": "max_completion_tokens"},
        r"stream_options": {"takes_stream_options": False},
        r"role .user. after role .tool.": {"takes_user_after_tool": False},
        r"tool call id.*length|tool_calls\[\d+\]\.id.*too long": {"needs_short_call_ids": True},
        r"(missing|lacks).{0,20}thought.signature": {"needs_thought_signatures": True},
        r"reasoning_content.*(back|missing)|missing.*reasoning_content": {
            "needs_reasoning_content": True
        },
    },
    "responses": {r"encrypted content is not supported": {"encrypts_reasoning": False}},
    "messages": {
        r"eager_input_streaming": {"streams_arguments": False},
        r"(?<![.\w])cache_control.{0,3} Extra inputs": {"takes_automatic_caching": False},
    },
}


def learned_from(clues: str, dialect: Dialect) -> Iterator[Dialect]:
    """The dialect with each rule that an error states."""
    for wording, rule in _RULES[dialect.api].items():
        if re.search(wording, clues, re.IGNORECASE):
            yield replace(dialect, **rule)
