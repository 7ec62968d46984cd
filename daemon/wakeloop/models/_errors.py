"""What a provider's error means, whichever gateways it came through."""

import json
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from .._config import mask
from .._core.errors import ModelError

_LONGEST_MESSAGE = 2000
_MOST_GATEWAYS = 5

_OVERFLOW = re.compile(
    r"(prompt|input|request|messages?|conversation)( is| are| was)? too (long|large)"
    r"|context[ _-](length|window|size|limit)|maximum (context|prompt length|model length)"
    r"|too many (input |total text )?(tokens|bytes)|reduce the length of"
    r"|\b(input|prompt|messages?)[ _](token|length)[^.]{0,80}(exceed|longer than|over the)"
    r"|range of input length|exceed\w* (the )?(model(.s)? )?(max(imum)? )?(token limit|length)"
    r"|max_model_len|max_seq_len|inputs. tokens \+|inputs. must have less than"
    r"|tokens_limit_reached|request_too_large|exceeds? max message tokens"
    r"|'(messages|input)[^']{0,80}': (string|array) too long",
    re.IGNORECASE,
)
_BILLING = re.compile(
    r"insufficient[ _](quota|balance|credits)|credit balance|usage limit|spend limit", re.IGNORECASE
)
_BAD_KEY = re.compile(r"API key (not valid|expired)|pass a valid API key|Incorrect API key")
_FILTERED = re.compile(r"content_filter|content_policy_violation|invalid_prompt")

# An error inside a stream has a type or a code, and HTTP's status is 200 by then.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "exceed_context_size_error": 400,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "invalid_image": 400,
    "validationException": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "throttlingException": 429,
    "serviceUnavailableException": 503,
    "overloaded_error": 529,
}


class ProviderError(ModelError):
    """An error that the server sent. `clues` is all that it and its gateways said."""

    def __init__(
        self, model: str, key_hint: str, status: int, body: Any, headers: Mapping[str, str]
    ) -> None:
        layers = _unwrapped(body)
        self.status = _status_in_stream(layers) if status == 200 else status
        names = ("message", "detail", "type", "code", "param", "details", "metadata")
        self.clues = " ".join(str(each[name]) for each in layers for name in names if name in each)
        wait = retry_after(headers)
        kind = _kind(self.status, self.clues, is_temporary=wait is not None)
        fix = {
            "billing": " Add credit or raise the limit, then resume.",
            "context_overflow": " Shorten the transcript from a hook, or restart.",
            "auth": f" Check {key_hint}.",
            "refusal": " Change the request before resuming.",
            "request": " Check the model's name and base URL." * (self.status == 404),
        }.get(kind, "")
        texts = (str(text) for each in layers if (text := each.get("message", each.get("detail"))))
        said = mask(": ".join(texts) or str(body or "no reason given"))
        super().__init__(
            f"{model} answered {self.status}: {said[:_LONGEST_MESSAGE].rstrip('.')}.{fix}",
            kind=kind,
            retryable=kind in ("rate_limit", "overloaded", "server"),
            retry_after=wait,
        )


def _unwrapped(body: Any) -> list[Mapping[str, Any]]:
    """The error, and then each error that it wraps."""
    layers: list[Mapping[str, Any]] = []
    while body and len(layers) < _MOST_GATEWAYS:
        if isinstance(body, str):
            with suppress(ValueError, RecursionError):
                body = json.loads(body)
        if isinstance(body, list) and body:  # Gemini's
            body = body[0]
        if isinstance(body, dict):
            body = body.get("error") if isinstance(body.get("error"), dict) else body
        else:
            body = {"message": body}
        layers.append({"message": body["error"], **body} if body.get("error") else body)
        metadata = body.get("metadata")
        body = isinstance(metadata, dict) and metadata.get("raw")  # OpenRouter's
    return layers


def _status_in_stream(layers: list[Mapping[str, Any]]) -> int:
    for error in layers:
        for value in map(str, (error.get("code"), error.get("type"))):
            if re.fullmatch("[45][0-9][0-9]", value):
                return int(value)
            if value in _STATUS_OF_TYPE:
                return _STATUS_OF_TYPE[value]
    return 500


def _kind(status: int, clues: str, *, is_temporary: bool) -> str:
    if status == 402 and (is_temporary or "in_flight_budget" in clues):
        return "rate_limit"  # OpenRouter has set credit aside for calls that are under way
    if status == 402 or _BILLING.search(clues):
        return "billing"
    if status == 429:  # a request that is over a whole minute's limit would never pass
        return "context_overflow" if "Request too large" in clues else "rate_limit"
    if status == 413 or _OVERFLOW.search(clues):
        return "context_overflow"
    if status in (401, 403) or _BAD_KEY.search(clues):
        return "auth"
    if status >= 500 or status in (408, 409):
        return "overloaded" if status in (503, 529) else "server"
    return "refusal" if _FILTERED.search(clues) else "request"


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a reply asks us to wait, in any of the three forms in use."""
    readers: dict[str, list[Callable[[str], float]]] = {
        "retry-after-ms": [lambda text: float(text) / 1000],
        "retry-after": [float, lambda text: parsedate_to_datetime(text).timestamp() - time.time()],
    }
    for name, ways in readers.items():
        for read in ways:
            with suppress(KeyError, ValueError):
                if 0 <= (seconds := read(headers[name])) < 1e9:
                    return seconds
    return None
