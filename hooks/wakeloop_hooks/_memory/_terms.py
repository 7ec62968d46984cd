"""Text as the terms that SQLite's full-text index gets, in any script.

SQLite splits at spaces, and stems only English. So a word in another script becomes overlapping
runs of letters: two for scripts without spaces, and three elsewhere, which also finds a word under
another prefix or ending.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

# Accents, variation selectors, and the vowel signs that Hebrew and Arabic mostly leave out.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u064b-\u065f\ufe00-\ufe0f]")
_HAN = "\u3005\u3400-\u9fff\U00020000-\U0003ffff"
_HANGUL = "\uac00-\ud7af"
# With Thai, Lao, Tibetan, Burmese, Khmer and kana.
_UNSPACED = f"{_HAN}{_HANGUL}\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff"
_LATIN = "0-9a-z\u00c0-\u024f\u1e00-\u1eff"
_RUNS = re.compile(f"([{_LATIN}]+)|([{_UNSPACED}]+)|([^{_LATIN}{_UNSPACED}]+)")
_WORD_OF_ONE_LETTER = re.compile(f"[{_HAN}{_HANGUL}]")


def terms(text: str) -> Iterator[str]:
    """None has a quote, a space or other punctuation."""
    if text.isascii():
        yield from re.findall("[0-9a-z]+", text.lower())
        return
    bare = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    for is_word, letters in groupby(unicodedata.normalize("NFC", bare), _is_of_a_word):
        for latin, unspaced, other in _RUNS.findall("".join(letters)) if is_word else ():
            yield from [latin] if latin else _overlapping(unspaced or other, 2 if unspaced else 3)
            yield from _WORD_OF_ONE_LETTER.findall(unspaced)


def _is_of_a_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LNM"


def _overlapping(word: str, length: int) -> list[str]:
    return [word[start : start + length] for start in range(max(1, len(word) - length + 1))]
