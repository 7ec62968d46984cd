"""What comes from the environment: values, secrets and limits."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Self, TypeVar, overload

import msgspec
from msgspec import Meta

from ._core.errors import SetupError
from ._core.values import DEPTH_CEILING

T = TypeVar("T")
MIB = 1024 * 1024
DEFAULT_PORT = 8700
DEFAULT_DATA_DIR = ".wakeloop"

Count = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL|WEBHOOK|DSN", re.IGNORECASE)
_SHORTEST_SECRET = 8  # masking anything shorter would garble ordinary text
_secrets: dict[str, str] = {}
_missing: ContextVar[list[str] | None] = ContextVar("missing", default=None)
_provided: ContextVar[dict[str, str] | None] = ContextVar("provided", default=None)
_asked: ContextVar[set[str] | None] = ContextVar("asked", default=None)


class _Required:
    def __repr__(self) -> str:
        return "required"


_REQUIRED = _Required()


@overload
def env(name: str) -> str: ...
@overload
def env(name: str, default: T) -> str | T: ...
def env(name: str, default: object = _REQUIRED) -> object:
    """The value of an environment variable. Without a default, an unset or empty one is an error.

    A value whose name has KEY, TOKEN, SECRET, PASSW, CREDENTIAL, WEBHOOK or DSN in it is masked in
    logs, tracebacks and tool results.
    """
    if (asked := _asked.get()) is not None:
        asked.add(name)
    provided = _provided.get()
    if value := (provided and provided.get(name)) or os.environ.get(name, "").strip():
        if is_secret(name):
            keep_secret(name, value)
        return value
    if default is not _REQUIRED:
        return default
    if (missing := _missing.get()) is None:
        raise SetupError(unset(name))
    missing.append(name)
    return "unset"


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def unset(name: str) -> str:
    return f"{name} is not set. Export it, or add a line {name}=... to .env."


@contextmanager
def collecting_unset() -> Iterator[list[str]]:
    """Let `env` note unset names instead of raising, so that all can be reported at once."""
    names: list[str] = []
    token = _missing.set(names)
    try:
        yield names
    finally:
        _missing.reset(token)


@contextmanager
def collecting_asked() -> Iterator[set[str]]:
    """The names that `env` is asked for."""
    names: set[str] = set()
    token = _asked.set(names)
    try:
        yield names
    finally:
        _asked.reset(token)


@contextmanager
def providing(**values: str) -> Iterator[None]:
    """Have `env` give these values, here and in tasks that start here."""
    token = _provided.set(values)
    try:
        yield
    finally:
        _provided.reset(token)


def keep_secret(name: str, value: str) -> None:
    """From now on, show `${name}` in place of this value in logs, errors and tool results."""
    if len(value) >= _SHORTEST_SECRET:
        _secrets.setdefault(value, name)


def secrets_in(text: str) -> tuple[str, ...]:
    return tuple(name for value, name in _secrets.items() if value in text)


def mask(text: str) -> str:
    """The text with each known secret replaced by `${ITS_NAME}`."""
    for value in sorted(_secrets, key=len, reverse=True):
        text = text.replace(value, f"${{{_secrets[value]}}}")
    return text


def unmask(text: str, names: tuple[str, ...]) -> str:
    for name in names:
        known = next((value for value, each in reversed(_secrets.items()) if each == name), None)
        text = text.replace(f"${{{name}}}", known or env(name))
    return text


def find_secret(variable: str, file: Path) -> str | None:
    """The variable's value, or else what a daemon left in a file of its data directory."""
    with suppress(OSError):
        return env(variable, None) or file.read_text().strip() or None
    return None


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """Each limit is set by the variable `WAKELOOP_MAX_` plus its name in capitals."""

    body_bytes: Count = 25 * MIB
    upload_seconds: Seconds = 60
    unverified_bytes: Count = 128 * MIB
    spool_bytes: Count = 1024 * MIB
    json_depth: Annotated[int, Meta(gt=0, le=DEPTH_CEILING - 10)] = 200
    feed_bytes: Count = 64 * MIB
    feed_reader_bytes: Count = 8 * MIB
    pending_inputs: Count = 10_000
    pending_bytes: Count = 128 * MIB
    inbox_events: Count = 10_000
    inbox_bytes: Count = 128 * MIB
    recent_event_bytes: Count = 32 * MIB
    queued_fanouts: Count = 10_000
    key_bytes: Count = 512
    ext_bytes: Count = 8 * MIB
    tool_result_characters: Count = 100_000
    hook_seconds: Seconds = 120
    tool_seconds: Seconds = 600
    model_seconds: Seconds = 3600
    model_silence_seconds: Seconds = 120
    model_retries: Annotated[int, Meta(ge=0)] = 8
    send_attempts: Count = 12
    instances: Count = 1_000_000
    model_calls: Count = 500
    active_instances: Count = 500
    subagent_depth: Count = 5
    emit_hops: Count = 16
    scoped_token_requests: Count = 200
    scoped_token_seconds: Seconds = 366 * 86_400
    drain_seconds: Annotated[float, Meta(ge=0)] = 25

    @classmethod
    def from_env(cls) -> Self:
        values = {}
        for field in msgspec.structs.fields(cls):
            if text := env(_variable(field.name), None):
                try:
                    values[field.name] = msgspec.convert(text, field.type, strict=False)
                except msgspec.ValidationError as error:
                    raise SetupError(
                        f"{_variable(field.name)} is {text!r}: {error}. "
                        f"Set it to a number; the default is {field.default}."
                    ) from None
        return cls(**values)

    def cite(self, name: str) -> str:
        """A limit as a refusal names it."""
        return f"{_variable(name)}={getattr(self, name):.12g}"

    def check_key(self, key: object) -> str:
        """The key, if it can name an instance. Raises ValueError if not."""
        if not isinstance(key, str) or not key:
            raise ValueError(f"A key is text that is not empty; this one is {key!r}.")
        try:
            size = len(key.encode())
        except UnicodeEncodeError:
            raise ValueError(f"The key {key!r} is not valid Unicode.") from None
        if size > self.key_bytes:
            raise ValueError(
                f"A key of {size} bytes is over the limit ({self.cite('key_bytes')}). "
                "Use a shorter one, such as its hash."
            )
        return key


def _variable(limit: str) -> str:
    return f"WAKELOOP_MAX_{limit.upper()}"
