"""A PDF as a part of a message.

It is a text part that also holds the file. So whatever reads text, such as a hook, the console or a
model that takes no files, reads the PDF too.
"""

import base64
import io
import zlib
from collections.abc import Mapping
from typing import Any

from .values import FrozenDict, clean

MAX_PAGES_READ = 1000
MAX_PAGES_KEPT = 100
MAX_BYTES_KEPT = 10 * 2**20


def pdf(data: bytes, *, name: str = "document.pdf") -> Mapping[str, Any]:
    """A part for a message or a tool's result, from the bytes of a PDF.

    A model that reads PDFs gets the file, and any other gets its text. Of a file over 100 pages or
    10 MiB only the text is kept, and of that the first 1,000 pages. A hook that changes the part's
    `text` drops the file, so that what it removed is not sent after all.

    Reading takes some milliseconds a page: in async code, call it in a thread. Raises `ValueError`
    for a file that is damaged or needs a password.
    """
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        pages = len(reader.pages)
        texts = [page.extract_text().strip() for page in reader.pages[:MAX_PAGES_READ]]
    except pypdf.errors.FileNotDecryptedError:
        raise ValueError(f"The PDF {name!r} needs a password. Use a copy without one.") from None
    except Exception as error:  # pypdf raises many kinds for a damaged file
        raise ValueError(f"{name!r} cannot be read as a PDF: {error}") from None

    lines = [f"[PDF {name!r}, {pages} page{'s' * (pages != 1)}]"]
    for number, text in enumerate(texts, 1):
        lines.append(f"[Page {number}]\n{text or '(This page has no text. It may be a scan.)'}")
    if pages > MAX_PAGES_READ:
        lines.append(f"[Cut: this shows the first {MAX_PAGES_READ} of {pages} pages.]")
    text = clean("\n\n".join(lines))
    if not 0 < pages <= MAX_PAGES_KEPT or len(data) > MAX_BYTES_KEPT or reader.is_encrypted:
        return FrozenDict(type="text", text=text)
    file = {"name": name, "pages": pages, "data": base64.b64encode(data).decode()}
    return text_with_pdf(text, {**file, "text_crc": _crc(text)})


def text_with_pdf(text: str, file: object) -> Mapping[str, Any]:
    """The part, without the file if the text is no longer the file's."""
    match file:
        case {"name": str(name), "pages": int(pages), "data": str(data), "text_crc": int(crc)} if (
            crc == _crc(text)
        ):
            checked = FrozenDict(name=clean(name), pages=pages, data=data, text_crc=crc)
            return FrozenDict(type="text", text=text, pdf=checked)
    return FrozenDict(type="text", text=text)


def _crc(text: str) -> int:
    return zlib.crc32(text.encode())
