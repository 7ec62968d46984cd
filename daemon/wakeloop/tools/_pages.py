"""Turn a downloaded body into what a model can read."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from .._core.messages import Part, image
from .._core.pdfs import pdf
from ._bounds import PDF_START
from ._tool import ToolError

_HTML_START = re.compile(r"\s*<(!doctype html|html)", re.I)
_HIDDEN = re.compile(r"display\s*:\s*none", re.I)
_LINES = ("table", "caption", "tr", "section", "dt", "dd")
_DEEPEST_INDENT = 5
_UNLABELLED = "application/octet-stream"


class Page(NamedTuple):
    name: str
    status: int
    media_type: str
    charset: str | None
    body: bytes
    cut: bool


def readable(page: Page) -> str | Part | None:
    """Text, an image, a PDF, or None for anything else."""
    from w3lib.encoding import html_to_unicode

    if page.body.startswith(PDF_START):
        try:
            return None if page.cut else pdf(page.body, name=page.name)
        except ValueError as error:
            raise ToolError(str(error)) from None
    if page.media_type.startswith("image/"):
        with suppress(ValueError):
            picture = image(page.body)
            return None if page.cut else picture
    is_markup = "html" in page.media_type or page.body.lstrip().startswith(b"<")
    label = page.charset or ("" if is_markup else "utf-8")  # markup may name its own
    _, text = html_to_unicode(f"charset={label}", page.body)
    if "\0" in text[:8192]:
        return None
    if "html" in page.media_type or (page.media_type == _UNLABELLED and _HTML_START.match(text)):
        return _html_as_text(text)
    return text


def _html_as_text(html: str) -> str:
    from inscriptis import Inscriptis  # type: ignore[import-untyped, unused-ignore]
    from inscriptis.model.config import ParserConfig  # type: ignore[import-untyped, unused-ignore]
    from lxml import etree  # type: ignore[import-untyped, unused-ignore]

    tree = etree.fromstring(html.encode(errors="replace"), etree.HTMLParser(encoding="utf-8"))
    if tree is None:
        return ""
    for element in tree.iter(etree.Element):
        _drop_layout(element)
    text = Inscriptis(tree, ParserConfig(display_links=True)).get_text()
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, text.splitlines()))).strip()


def _drop_layout(element: Any) -> None:
    """Margins and columns are drawn with spaces, of which a small page can ask for billions."""
    if _HIDDEN.search(element.attrib.pop("style", "")):
        element.set("style", "display:none")
    elif (
        element.tag in ("ul", "ol") and len([*element.iterancestors("ul", "ol")]) >= _DEEPEST_INDENT
    ):
        element.set("style", "padding-left:0em")
    if element.tag in _LINES:
        element.tag = "header"  # to inscriptis, a line of its own and nothing more
    elif element.tag in ("td", "th"):
        element.tag = "font"  # and this is plain text
        element.tail = "" if element.getnext() is None else " | "
