"""Shorten a mail for the model without losing what its sender wrote.

Only one thing is left out: the copy of an earlier mail that a mail program puts under a reply.
Whatever could be something else stays, and each cut leaves a note.
"""

import re
from typing import NamedTuple

from ._headers import Headers
from ._html import LINKS

_LONGEST_BODY = 200_000
_LONGEST_INTRODUCTION = 400
_KEPT_OF_A_QUOTATION = 600

# Replies are listed rather than forwards, so that a forward in an unlisted language stays whole.
_REPLY_PREFIXES = {"re", "aw", "sv", "antw", "odp", "res", "r", "ynt", "vá", "回复", "答复", "回覆"}
_SUBJECT = re.compile(r"(?:\s|\[[^]]*]|\*+[^*]+\*+)*(?:([\w.]+)(?:\[\d+])? ?[:\uff1a])?\s*(.*)")
_QUOTATION = re.compile(r"^>.*(?:\n>.*)*", re.M)
_BANNER = re.compile(r"-{2,} ?\w.*-{2,}$")
_ORIGINAL = re.compile(r"-{2,} ?[\w' ]*(origin|ursprüng|oorspronk|原始)[\w' ]*-*$", re.I)
_WROTE = re.compile(r"wrote|writes|schrieb|écrit|escribió|scritto|schreef|skrev|escreveu|写道")
_HEADER_BLOCK = re.compile(
    r"\*?(From|Von|De|Da|Van|Från|Fra|Od|От|发件人|差出人) ?[:\uff1a].*\n(.+\n)?"
    r"\*?(Sent|Date|Gesendet|Datum|Envoyé|Enviado( el)?|Enviada em|Inviato|Verzonden|Skickat"
    r"|Sendt|Wysłano|Отправлено|发送时间|送信日時) ?[:\uff1a]"
)
_FIELD = re.compile(r"\*?[\w -]{1,20}[:\uff1a]")
_ADDRESS = re.compile(r"[\w.+'-]+@[\w-]+(?:\.[\w-]+)+")
_DATE = re.compile(r"\b(19|20)\d\d(?!\d)|\d[./]\d\d?[./]\d\d")
_TIME = re.compile(r"\d[:.h]\d\d\b")
_POINTS_BELOW = re.compile(
    r"\b(below|in-?line|in (red|blue|green|bold|caps)|unten|im text|dessous|en rouge|abajo|abaixo"
    r"|sotto|(hier)?onder|nedan|nedenfor|poniżej|ниже)\b|如下|下面|以下|下記|インライン|아래",
    re.I,
)
_SPEAKS_OF_ANSWERS = re.compile(
    r"\b(answer(s|ed)|replies|responses|comments|remarks|highlighted|marked|next to|beneath"
    r"|in (yellow|orange|purple|italics?|capitals|colou?r|brackets)|antworten|anmerkungen"
    r"|kommentare|réponses|commentaires|respuestas|comentarios|respostas|risposte|antwoorden"
    r"|svar|vastaukset|odpowiedzi|ответы)\b|回答|答复|답변",
    re.I,
)
_DEVICE_LINE = re.compile(
    r"^(sent (from|via|with)|get outlook|von meinem|envoyé de|enviado d|inviato da) ?.*",
    re.I | re.M,
)
_ANSWER_MARK = r"[-=]+>|[→➔⇨]|(?:A|Ans|Answer|Reply):"
_GREETING = re.compile(r"(hi|hello|hey|dear|hallo|bonjour|hola|ciao|olá|hej)\b( \S+){0,2}\W*", re.I)


class _Introduction(NamedTuple):
    """What a mail program writes above its copy: "On DATE, NAME wrote:", or header lines."""

    start: int
    end: int
    is_of_this_thread: bool


def shortened(body: str, headers: Headers, length: int, *, heed_marks: bool = True) -> str:
    """The body without its history, in about `length` characters. Quotations give way first.

    With `heed_marks`, the history stays if a line in it is marked as the sender's answer.
    """
    text = body
    if len(body) <= _LONGEST_BODY:
        lines = body.split("\n")
        if history := _history(lines, _Thread(headers), heed_marks):
            lines[history.start : history.stop] = ["", "[The quoted earlier mail is left out.]", ""]
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
    if length < len(text) <= _LONGEST_BODY:
        text = _QUOTATION.sub(lambda quotation: _ends(quotation[0], _KEPT_OF_A_QUOTATION), text)
    return _ends(text, length)


def _ends(text: str, length: int) -> str:
    """Its start and its end, since an answer may stand at either."""
    if len(text) <= length:
        return text
    start, end = text[: length // 2], text[-length // 2 :]
    return f"{start}[… {len(text) - length} characters are left out …]{end}"


class _Thread:
    def __init__(self, headers: Headers) -> None:
        subject = _SUBJECT.match(headers.text("subject")[:300])
        prefix, self.topic = map(str.lower, subject.groups("") if subject else ("", ""))
        has_parent = "in-reply-to" in headers or "references" in headers
        self.is_reply = prefix in _REPLY_PREFIXES if prefix else has_parent
        self.may_be_forward = bool(prefix) and not self.is_reply
        self._people = {
            address.lower() for name in ("from", "to", "cc") for address in headers.addresses(name)
        }
        sender = headers.text("from")[:200]
        words = re.findall(r"\w+", sender.partition("<")[0].partition("@")[0].lower())
        forms = [*words[:4], " ".join(words), "".join(word[0] for word in words)]
        name = "|".join(form for form in forms if len(form) > 1) or "me"
        self.own_mark = re.compile(  # as in "[Ann] Large" or "-> Large"
            rf"[\[(<](?:{name})[]):>]|^[> ]*(?:(?:{name}) ?[:>]|{_ANSWER_MARK}) ?\S", re.I | re.M
        )

    def includes(self, author: str) -> bool | None:
        """Whether a line names someone on this mail, or None if it has no address."""
        named = _ADDRESS.findall(author[:_LONGEST_INTRODUCTION].lower())
        return not self._people.isdisjoint(named) if named else None


def _history(lines: list[str], thread: _Thread, heed_marks: bool) -> range | None:
    """The lines of an earlier mail's copy, if nothing suggests that the sender wrote in them."""
    end = next((n for n, line in enumerate(lines) if _starts_other_content(line)), len(lines))
    lines = [line.rstrip() for line in lines[:end]]
    found = (_header_lines(lines, n, thread) or _attribution(lines, n, thread) for n in range(end))
    introduction = next(filter(None, found), None)
    if thread.may_be_forward or not (introduction and introduction.is_of_this_thread):
        return None
    start = introduction.start
    while start and not lines[start - 1].strip("_ "):
        start -= 1
    if _leads_on(_DEVICE_LINE.sub("", "\n".join(lines[:start])).strip()):
        return None
    if heed_marks and thread.own_mark.search("\n".join(lines[introduction.end :])):
        return None
    written = [n for n in range(introduction.end, end) if lines[n]]
    if written and lines[written[0]].startswith(">"):
        end = next((n for n in written if not lines[n].startswith(">")), end)
        if end < len(lines) and lines[end] != "--":  # an answer, and not just a signature
            return None
    return range(start, end) if written else None


def _starts_other_content(line: str) -> bool:
    """A forwarded mail, in any language, or the links that end a converted HTML part."""
    line = line[:_LONGEST_INTRODUCTION].strip()
    return line == LINKS or bool(_BANNER.match(line) and not _ORIGINAL.match(line))


def _leads_on(above: str) -> bool:
    """Whether the text above a copy suggests that the answer is in the copy or under it."""
    return (
        not above
        or above.endswith((",", ":", "\uff1a"))
        or bool(len(above) < 60 and _GREETING.fullmatch(above))
        or bool(_POINTS_BELOW.search(above) or _SPEAKS_OF_ANSWERS.search(above))
    )


def _header_lines(lines: list[str], start: int, thread: _Thread) -> _Introduction | None:
    first = end = start + bool(_ORIGINAL.match(lines[start][:_LONGEST_INTRODUCTION].strip()))
    if first == start and not _HEADER_BLOCK.match("\n".join(lines[start : start + 3])):
        return None
    while end < len(lines) and _FIELD.match(lines[end]):
        end += 1
    block = "\n".join(lines[first:end]).lower()
    is_ours = thread.includes(block.partition("\n")[0])
    if is_ours is None:
        is_ours = end - first < 3 or thread.topic[:30] in block
    return _Introduction(start, end, thread.is_reply and is_ours)


def _attribution(lines: list[str], last: int, thread: _Thread) -> _Introduction | None:
    start, text = last, lines[last]
    if text.startswith(">") or not text.endswith((":", "\uff1a")):
        return None
    if last and not _DATE.search(text) and _is_wrapped(lines[last - 1]):
        start, text = last - 1, lines[last - 1] + text
    if len(text) > _LONGEST_INTRODUCTION:
        return None
    is_ours = thread.includes(text)
    is_dated = bool(_DATE.search(text) and _TIME.search(text))
    if _WROTE.search(text):
        is_generated = is_dated or is_ours is not None
    else:  # in any other language, it has both
        is_generated = is_dated and is_ours is not None and ">" in text
    is_of_this_thread = thread.is_reply if is_ours is None else is_ours
    return _Introduction(start, last + 1, is_of_this_thread) if is_generated else None


def _is_wrapped(line: str) -> bool:
    """Whether this is an attribution's first half, and not the sender's last line."""
    is_dated = not line.startswith(">") and _DATE.search(line) and _TIME.search(line)
    return bool(is_dated and (line.endswith(("<", ">")) or re.search(r"> \w+( \w+)?$", line)))
