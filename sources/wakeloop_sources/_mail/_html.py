"""HTML mail as plain text."""

import re
from typing import Any

from .._payload import lines

LINKS = "Links:"

_LONGEST_HTML = 2_000_000
_MAX_LINKS = 50
_MAX_QUOTE_MARKS = 5
_QUOTE_START, _QUOTE_END = "\ufdd0", "\ufdd1"  # noncharacters, which text does not use
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)


def as_text(html: str) -> str:
    """Quotations get `>` marks, as in plain mail, and links are listed at the end."""
    from inscriptis.html_engine import Inscriptis  # type: ignore[import-untyped]
    from lxml import etree  # type: ignore[import-untyped]

    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True)
    # The parser drops what follows these tags, and mailers do append there.
    whole = re.sub(r"(?i)</(?:html|body)>", "", html[:_LONGEST_HTML])
    if (tree := etree.fromstring(whole.encode(), parser)) is None:
        return ""
    links = _links(tree)
    for element in list(tree.iter(etree.Element)):
        _simplify(element)
    try:
        text = Inscriptis(tree).get_text()
    except RecursionError:
        etree.strip_elements(tree, "head", "style", "script", with_tail=False)
        text = "\n".join(tree.itertext())
    cut = len(html) > _LONGEST_HTML and "… (cut)"
    return lines(_with_quote_marks(text), cut, links and lines(f"\n{LINKS}", *links))


def _simplify(element: Any) -> None:
    """Drop the layout: tables in mail arrange a page, and a margin could ask for gigabytes."""
    is_hidden = _HIDDEN.search(element.get("style", ""))
    element.attrib.clear()
    if is_hidden:
        element.set("style", "display:none")
    elif element.tag in ("table", "tr"):
        element.tag = "div"
    elif element.tag in ("td", "th"):
        element.tag = "span"
        _append(element, "span", " ")
    elif element.tag == "blockquote":
        element.addprevious(_append(element, "div", _QUOTE_START))
        _append(element, "div", _QUOTE_END)


def _append(parent: Any, tag: str, text: str) -> Any:
    child = parent.makeelement(tag)
    child.text = text
    parent.append(child)
    return child


def _links(tree: Any) -> list[str]:
    found: dict[str, str] = {}
    for link in tree.iter("a"):
        url = link.get("href", "").strip()
        is_quoted = next(link.iterancestors("blockquote"), None) is not None
        if url.startswith(("http://", "https://")) and not is_quoted:
            label = " ".join("".join(link.itertext()).split())[:100]
            if label and not url.startswith(label):
                found.setdefault(url, f"{label}: {url}")
        if len(found) == _MAX_LINKS:
            break
    return list(found.values())


def _with_quote_marks(text: str) -> str:
    marked, depth = [], 0
    for line in text.split("\n"):
        line = line.replace("\xa0", " ").strip()
        if line.endswith((_QUOTE_START, _QUOTE_END)):
            depth = max(0, depth + (1 if line.endswith(_QUOTE_START) else -1))
        else:
            marked.append(("> " * min(depth, _MAX_QUOTE_MARKS) + line).rstrip())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(marked)).strip()
