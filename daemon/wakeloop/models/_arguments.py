"""A tool call's arguments, from the text that a model wrote."""

import json
import math
from collections.abc import Mapping
from typing import Any

from .._core.values import as_json


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} would be stored as null")
    return number


_decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def read_arguments(text: str) -> Mapping[str, Any] | None:
    """None if they are not a JSON object. It may be encoded twice; nothing and `null` are `{}`."""
    try:
        value = _decoder.decode(text.strip() or "null")
        if isinstance(value, str):
            value = _decoder.decode(value.strip() or "null")
        value = as_json({} if value is None or value == [] else value)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def split_arguments(text: str) -> list[str]:
    """The arguments of each call, where a server has run several objects together.

    Some servers send `{}` first, and some repeat the whole. Neither is another call.
    """
    objects: dict[str, str] = {}
    rest = text.strip()
    try:
        while rest.startswith("{"):
            value, end = _decoder.raw_decode(rest)
            if value:
                objects.setdefault(json.dumps(value, sort_keys=True), rest[:end])
            rest = rest[end:].lstrip()
    except (ValueError, RecursionError):
        return [text]
    return [text] if rest else list(objects.values()) or ["{}"]
