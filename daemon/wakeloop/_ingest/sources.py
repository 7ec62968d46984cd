"""What a source is, and what it is handed."""

import binascii
import codecs
import json
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.message import Message
from typing import Any, NoReturn, Protocol, runtime_checkable
from urllib.parse import parse_qsl

import msgspec
import webencodings

from .._config import Limits
from .._core.errors import WakeloopError
from .._core.events import Event
from .._core.values import clean, thaw

_DEFAULT_LIMITS = Limits()
_MAX_FIELDS = 10_000


class Rejected(WakeloopError):
    """Raise this in `receive` to refuse a request. The sender reads `cause`."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status
        self.cause = cause


class _WithBody(msgspec.Struct, frozen=True):
    body: Any = ""


class Reply(_WithBody, frozen=True, kw_only=True):
    """Return this from `receive` to answer a handshake. A body of text or bytes goes as it is;
    any other goes as JSON."""

    status: int = 200
    headers: Mapping[str, str] = {}


class Headers(Mapping[str, str]):
    """Names are matched whatever their case."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._headers = {name.lower(): clean(value).strip() for name, value in headers.items()}

    def __getitem__(self, name: str) -> str:
        return self._headers[name.lower()]

    def get(self, name: str, default: Any = None) -> Any:  # Mapping's own raises and catches
        return self._headers.get(name.lower(), default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._headers)

    def __len__(self) -> int:
        return len(self._headers)


class Request:
    """An HTTP request to a push source. Check its signature over `body` before decoding it.

    `text`, `json` and `form` raise `Rejected` with status 400 if the body is not what they read.
    """

    def __init__(
        self,
        body: bytes = b"",
        *,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        method: str = "POST",
    ) -> None:
        self.body = body
        self.headers: Mapping[str, str] = Headers(headers or {})
        self.query: Mapping[str, str] = {k: clean(v) for k, v in (query or {}).items()}
        self.method = method
        self._limits = _DEFAULT_LIMITS

    @property
    def content_type(self) -> str:
        """The media type in lower case, without its parameters."""
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    def text(self) -> str:
        """The body in the charset that its byte order mark or Content-Type gives, else UTF-8."""
        charset = _content_type(self.headers.get("content-type")).get_content_charset("utf-8")
        try:
            return _decoded(self.body, charset)
        except (LookupError, ValueError):
            raise Rejected(
                400,
                f"The body is not valid {charset[:40]}. Send UTF-8, "
                "or name the charset in Content-Type.",
            ) from None

    def json(self, text: str | None = None) -> Any:
        """The body as JSON; or `text` as JSON, such as a field of a form."""
        try:
            try:
                value = msgspec.json.decode(self.body if text is None else text)
            except ValueError:  # the slow way reads marks, charsets and lone surrogates
                text = (self.text() if text is None else text).removeprefix("\ufeff")
                value = thaw(json.loads(text, parse_constant=_refuse, parse_float=_finite))
        except RecursionError:
            self._too_deep()
        except ValueError as error:
            raise Rejected(400, f"The body is not valid JSON: {error}. Correct it.") from None
        brackets = _brackets(self.body) if text is None else len(text)
        if brackets > self._limits.json_depth and _deeper_than(value, self._limits.json_depth):
            self._too_deep()
        return value

    def _too_deep(self) -> NoReturn:
        limit = self._limits.cite("json_depth")
        raise Rejected(400, f"The JSON's nesting is too deep ({limit}). Flatten it.") from None

    def form(self, *, binary: bool = False) -> dict[str, Any]:
        """The body as a form, URL-encoded or multipart.

        A name that is repeated has a list of values. An uploaded file's value is its bytes, and
        with `binary` every value is, for fields that are not text in one charset.
        """
        pairs: Iterable[tuple[str, str | bytes]]
        if "multipart/" in self.content_type:
            pairs = self._parts(binary)
        elif self.body.count(b"&") >= _MAX_FIELDS:
            raise Rejected(400, f"The form has over {_MAX_FIELDS} fields. Send JSON.")
        elif binary:
            split = (pair.partition(b"=") for pair in self.body.rstrip(b"\r\n").split(b"&") if pair)
            pairs = ((_unquoted(n).decode(errors="replace"), _unquoted(v)) for n, _, v in split)
        else:
            pairs = parse_qsl(self.text().rstrip("\r\n"), keep_blank_values=True)
        fields: dict[str, list[str | bytes]] = {}
        for name, value in pairs:
            fields.setdefault(name, []).append(value)
        return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}

    def _parts(self, binary: bool) -> list[tuple[str, str | bytes]]:
        from python_multipart.multipart import Field, File, FormParser

        logging.getLogger("python_multipart").setLevel(logging.ERROR)  # it logs each bad body
        parts: list[tuple[str, str | bytes]] = []
        ended = []

        def add(part: Field | File) -> None:
            if len(parts) == _MAX_FIELDS:
                raise Rejected(400, f"The form has over {_MAX_FIELDS} fields. Send JSON.")
            value: str | bytes
            if isinstance(part, File):
                part.file_object.seek(0)
                value = part.file_object.read()
            else:
                value = part.value or b""
                charset = _content_type(part.content_type).get_content_charset("utf-8")
                with suppress(LookupError, ValueError):
                    value = value if binary else _decoded(value, charset)
            parts.append(((part.field_name or b"").decode(errors="replace"), value))

        with suppress(ValueError):
            FormParser(
                "multipart/form-data",
                on_field=add,
                on_file=add,
                on_end=lambda: ended.append(True),
                boundary=_content_type(self.headers["content-type"]).get_boundary(""),
                config={"MAX_MEMORY_FILE_SIZE": math.inf},
            ).write(self.body)
        if not ended:
            cause = "The multipart body is cut short, its boundary is wrong, or a part has no name."
            raise Rejected(400, cause)
        return parts


def _content_type(value: str | None) -> Message:
    header = Message()
    header["content-type"] = value or ""
    return header


def _decoded(data: bytes, charset: str) -> str:
    """A byte order mark outweighs the charset. Raises LookupError or ValueError."""
    "".encode(charset)  # refuses a codec that is no charset, such as zlib
    declared = webencodings.Encoding(charset, codecs.lookup(charset))
    return clean(webencodings.decode(data, declared, "surrogatepass")[0])


def _unquoted(value: bytes) -> bytes:
    """As quoted-printable, because `urllib` makes an object of each of millions of escapes."""
    return binascii.a2b_qp(value.replace(b"=", b"%3D").replace(b"%", b"=").replace(b"+", b" "))


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a number that JSON can carry")


def _finite(text: str) -> float:
    number = float(text)
    return _refuse(text) if abs(number) == float("inf") else number


def _brackets(body: bytes) -> int:
    """A bound on the nesting. `replace` finds a byte several times faster than `count` does."""
    return len(body) - len(body.replace(b"{", b"").replace(b"[", b""))


def _deeper_than(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            break
    return bool(level)


@runtime_checkable
class PushSource(Protocol):
    """A source that is called at `POST /webhooks/NAME`.

    It may also have `max_body_bytes`, which replaces the default limit on a body, and
    `acknowledge(request)`, which returns the `Reply` to give once the events are stored, or None
    for the usual receipt.
    """

    name: str

    async def receive(self, request: Request) -> Sequence[Event] | Reply:
        """The events in a request. Raise `Rejected` to refuse it."""


class Sender(Protocol):
    """What a pull source hands its events to."""

    async def __call__(self, events: Sequence[Event], cursor: str | None = None) -> None:
        """Returns once the events, and then the cursor, are stored."""


@runtime_checkable
class PullSource(Protocol):
    """A source that fetches its own events. One daemon at a time runs it."""

    name: str

    async def listen(self, cursor: str | None, send: Sender) -> None:
        """Send events from after `cursor`, for as long as there are any.

        If this raises or returns, it is called again, with the last cursor, after a pause.
        """


Source = PushSource | PullSource
