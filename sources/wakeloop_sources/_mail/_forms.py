"""A form's fields as bytes. `Request.form` decodes them, which would damage 8-bit mail."""

import binascii
import re
from email.message import Message

from wakeloop import Rejected, Request

_MAX_FIELDS = 1000
_NAME = re.compile(rb'[;\s]name="?([\w-]+)', re.IGNORECASE)


def fields_of(request: Request) -> dict[str, bytes]:
    if request.content_type == "multipart/form-data":
        return _multipart(request)
    pairs = (pair.partition(b"=") for pair in request.body.strip().split(b"&", _MAX_FIELDS))
    return {name.decode("latin-1"): _unquoted(value) for name, _, value in pairs}


def _unquoted(value: bytes) -> bytes:
    """As quoted-printable, because `urllib` makes an object of each of millions of escapes."""
    return binascii.a2b_qp(value.replace(b"=", b"%3D").replace(b"%", b"=").replace(b"+", b" "))


def _multipart(request: Request) -> dict[str, bytes]:
    header = Message()
    header["content-type"] = request.headers["content-type"]
    delimiter = f"\r\n--{header.get_boundary()}".encode()
    _, *parts = (b"\r\n" + request.body).split(delimiter, _MAX_FIELDS)
    if not parts or not parts.pop().startswith(b"--"):
        raise Rejected(400, "The form is cut short, or its boundary is wrong. Send it again.")
    pieces = (part.partition(b"\r\n\r\n") for part in parts)
    return {name[1].decode(): value for head, _, value in pieces if (name := _NAME.search(head))}
