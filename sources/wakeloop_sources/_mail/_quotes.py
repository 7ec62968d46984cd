"""Find what is new in a mail, leaving out the history that it quotes."""

import re

_LONGEST_BODY = 200_000
_REPLY_SUBJECT = re.compile(r"(re|aw|sv|antw|odp|res|r|回复|答复)(\[\d+\])? ?[:\uff1a]", re.I)
_FORWARD_SUBJECT = re.compile(r"(fwd?|wg|tr|rv|enc|转发|転送) ?[:\uff1a]", re.I)
_FORWARD = re.compile(r"-+ ?Forwarded message|Begin forwarded message", re.I)
_WROTE = re.compile(r"wrote|writes|schrieb|écrit|escribió|scritto|schreef|skrev|escreveu|写道")
_ORIGINAL = re.compile(
    r"-{2,} ?(Original Message|Ursprüngliche Nachricht|Message d'origine|Mensaje original"
    r"|原始邮件)",
    re.I,
)
_HEADER_BLOCK = re.compile(
    r"\*?(From|Von|De|Da|Van|Från|Fra|Od|От|发件人|差出人) ?[:\uff1a].*\n(.+\n)?"
    r"\*?(Sent|Date|Gesendet|Datum|Envoyé|Enviado( el)?|Enviada em|Inviato|Verzonden|Skickat"
    r"|Sendt|Wysłano|Отправлено|发送时间|送信日時) ?[:\uff1a]"
)


def without_history(body: str, subject: str, has_parent: bool) -> str:
    """A forward is kept whole, and so is a mail that would have nothing left."""
    if _FORWARD_SUBJECT.match(subject):
        return body
    is_reply = has_parent or bool(_REPLY_SUBJECT.match(subject))
    lines = body[:_LONGEST_BODY].split("\n")
    kept: list[str] = []
    in_quote = False
    for number, line in enumerate(lines):
        if _FORWARD.match(line):
            kept += lines[number:]
            break
        starts_copy = _HEADER_BLOCK.match("\n".join(lines[number : number + 3]))
        if _ORIGINAL.match(line.strip()) or (is_reply and starts_copy):
            break
        if not line.startswith(">"):
            in_quote = False
        elif not in_quote:
            # In a first mail, a `>` that nobody is credited with is a prompt or a citation.
            is_reply = in_quote = _drop_attribution(kept) or is_reply
        if not in_quote:
            kept.append(line)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).rstrip("_ \n").strip() or body


def _drop_attribution(kept: list[str]) -> bool:
    """Remove a closing "On DATE, NAME wrote:", which may be wrapped over two lines."""
    while kept and not kept[-1].strip():
        kept.pop()
    last = kept[-1].rstrip() if kept else ""
    if not last.endswith((":", "\uff1a")) or not (_WROTE.search(last) or "@" in last):
        return False
    kept.pop()
    has_year = re.compile(r"\b(19|20)\d\d\b").search
    if kept and not has_year(last) and has_year(kept[-1]) and re.search(r"\d:\d\d", kept[-1]):
        kept.pop()
    return True
