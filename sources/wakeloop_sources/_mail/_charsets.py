"""Mail's bytes as text. Its charset labels are often missing or wrong, so chardet checks them."""

import codecs
import re
from contextlib import suppress

import webencodings

_UNCHECKED = ("utf-8", "cp1252")  # what mailers write without looking at the text
_EAST_ASIAN = ("gb18030", "big5hkscs", "cp949", "cp932", "euc_jp")
_SUPERSETS = {"gbk": "gb18030", "iso2022_jp": "iso2022_jp_ext"}  # as browsers read these two
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")
# No Latin charset but the usual one, since a few words cannot tell them apart.
_DETECTED = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "cp1251", "koi8-r", "cp1253", "cp1256"),
    *("cp932", "euc-jp", "iso-2022-jp", "gb18030", "big5", "cp949"),
]
# Western text has none, and chardet takes a French "à la" for Russian.
_WORD_OF_HIGH_BYTES = re.compile(rb"[\x80-\xff]{5}")


def decode(data: bytes, label: str | None = None) -> str:
    """Never raises. What cannot be read becomes U+FFFD."""
    labelled = _codec(label) or "utf-8"
    if data.isascii() and b"\0" not in data and b"\x1b" not in data and labelled != "utf-7":
        return data.decode()
    import chardet

    guess = chardet.detect(data, include_encodings=_DETECTED, prefer_superset=True)
    is_credible = guess["confidence"] >= 0.8 or _WORD_OF_HIGH_BYTES.search(data)
    detected = _codec(guess["encoding"]) if is_credible else None
    trusts_label = labelled not in _UNCHECKED
    if detected == "utf-8":  # which only short East Asian text passes for, as two-byte sequences
        trusts_label = labelled in _EAST_ASIAN and len(data) <= 200 and max(data) < 0xE0
    for codec in filter(None, [labelled if trusts_label else None, detected, labelled]):
        text = data.decode(codec, "replace").removeprefix("\ufeff")
        if text.count("\ufffd") * 4 <= len(text) - len(text.encode("ascii", "ignore")):
            return re.sub("[\ud800-\udfff]", "\ufffd", text)
    return data.decode("cp1252", "replace")


def _codec(label: str | None) -> str | None:
    """Python's name for a label, which means what it does on the web if it is known there."""
    label = (label or "").strip("\"' ")
    with suppress(LookupError, ValueError):
        web = webencodings.lookup(label)
        if web and web.name != "replacement":  # which is what browsers make of ISO-2022-KR
            label = web.codec_info.name
        name = codecs.lookup(label).name
        "".encode(name)  # refuses a codec such as base64
        return None if name in _NOT_CHARSETS else _SUPERSETS.get(name, name)
    return None
