"""Estimate how many tokens messages take, and cut them down to a number."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from wakeloop import Message, State

from .._text import fair_share, shortened

CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1500
_FEWEST_TOKENS = 30  # a message that is cut to less says nothing


def size(messages: Iterable[Message]) -> int:
    return sum(map(_tokens, messages))


def room_for_messages(s: State, max_tokens: int) -> int:
    """What `max_tokens` leaves after the system prompt and the tools, in the units of `size`."""
    tools = [(spec.name, spec.description, spec.schema) for spec in s.tools]
    prompt = len(_json([s.system, s.sections, tools])) // CHARACTERS_PER_TOKEN
    # The provider's count is the true one, and for some text it is several times the estimate.
    limit = int(max_tokens / max(1, s.context_tokens / (prompt + size(s.messages))))
    return max(limit - prompt, limit // 4)


def fitted(messages: Sequence[Message], positions: Sequence[int], tokens: int) -> list[Message]:
    """The messages, with the largest of those at `positions` cut until these fit in `tokens`."""
    sizes = {at: _tokens(messages[at]) for at in positions}
    cap = max(fair_share(list(sizes.values()), tokens), _FEWEST_TOKENS)
    return [_cut(m, cap) if sizes.get(at, 0) > cap else m for at, m in enumerate(messages)]


def _tokens(message: Message) -> int:
    calls = sum(len(_json([call.name, call.id, call.args])) for call in message.tool_calls)
    text = (len(message.text) + calls) // CHARACTERS_PER_TOKEN
    return 4 + text + _TOKENS_PER_IMAGE * _images(message)


def _images(message: Message) -> int:
    parts = () if isinstance(message.content, str) else message.content
    return sum(part["type"] == "image" for part in parts)


def _cut(message: Message, tokens: int) -> Message:
    text = message.text + "\n[An image was removed.]" * _images(message)
    lengths = [len(text), *(len(_json(call.args)) for call in message.tool_calls)]
    each = fair_share(lengths, tokens * CHARACTERS_PER_TOKEN)
    calls = [replace(call, args=_cut_args(call.args, each)) for call in message.tool_calls]
    return replace(message, content=shortened(text, each), tool_calls=calls)


def _cut_args(args: Mapping[str, Any], characters: int) -> dict[str, Any]:
    texts = {name: v if isinstance(v, str) else _json(v) for name, v in args.items()}
    each = max(fair_share([len(text) for text in texts.values()], characters), 60)
    return {**args, **{k: shortened(text, each) for k, text in texts.items() if len(text) > each}}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
