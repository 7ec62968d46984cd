"""Turn bytes into text when their label may be missing, unknown or wrong."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress

# Mailers name a standard, and then write its vendor's superset.
_SUPERSETS = {
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "iso2022_jp": "iso2022_jp_ext",
}
_ALIASES = {"windows-874": "cp874", "windows-31j": "cp932", "iso-8859-8-i": "iso8859-8"}
_SAY_NOTHING = {"ascii", "idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"}
_EAST_ASIAN = {"gb18030", "cp950", "cp949", "cp932", "euc_jp"}
# Not the supersets, which accept nearly any bytes and so win guesses that they should not.
_GUESSED = ["cp932", "euc_jp", "gb2312", "big5", "euc_kr", "cp1251", "koi8_r", "cp1253", "cp1256"]
_SAMPLE_BYTES = 64 * 1024
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode(data: bytes, label: str | None = None) -> str:
    """Never raises. What cannot be read becomes U+FFFD."""
    for codec in _candidates(data, _codec(label)):
        with suppress(LookupError, ValueError):
            text = data.decode(codec, "replace")
            if _is_mostly_intact(text[:_SAMPLE_BYTES]):
                return _SURROGATE.sub("\ufffd", text) if codec == "utf-7" else text
    return data.decode("cp1252", "replace")


def _codec(label: str | None) -> str | None:
    label = (label or "").strip("\"' ").lower().removeprefix("x-")
    try:
        name = codecs.lookup(_ALIASES.get(label, label)).name
    except (LookupError, ValueError):
        return None
    return None if name in _SAY_NOTHING else _SUPERSETS.get(name, name)


def _candidates(data: bytes, labelled: str | None) -> Iterator[str]:
    sample = data[:_SAMPLE_BYTES]
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield "utf-32" if labelled == "utf-32" else "utf-16"
    if labelled and labelled.startswith(("utf-16", "utf-32")):
        if b"\0" in sample or not sample.isascii():
            yield labelled
        labelled = None
    if data.isascii():
        is_jis = b"\x1b$B" in sample and not (labelled or "").startswith("iso2022")
        yield "iso2022_jp_ext" if is_jis else labelled or "ascii"
    if _is_utf8(data, labelled):
        yield "utf-8-sig"
    if labelled and labelled != "cp1252":
        yield labelled
    if not labelled:
        yield "utf-8-sig"
    if _is_another_script(sample):
        from charset_normalizer import from_bytes

        whole_lines = sample if sample == data else sample.rpartition(b"\n")[0]
        if guess := from_bytes(whole_lines, cp_isolation=_GUESSED).best():
            yield _SUPERSETS.get(guess.encoding, guess.encoding)


def _is_utf8(data: bytes, labelled: str | None) -> bool:
    """Other charsets rarely pass for UTF-8, so this outweighs the label."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return False
    # A few East Asian characters do, as two-byte sequences.
    return labelled not in _EAST_ASIAN or len(data) > 200 or max(text, default="") >= "\u0800"


def _is_mostly_intact(text: str) -> bool:
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return text.count("\ufffd") * 4 <= beyond_ascii


def _is_another_script(sample: bytes) -> bool:
    """Western text has its high bytes one or two at a time, and detectors misjudge it."""
    in_runs = b"".join(re.findall(rb"[\x80-\xff]{3,}", sample))
    return len(set(in_runs)) > 4 and len(in_runs) * 2 > sum(byte > 127 for byte in sample)
