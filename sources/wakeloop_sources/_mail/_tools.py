"""What every mail source offers an agent. No tool takes a recipient."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from functools import cached_property

from wakeloop import Event, Patch, SetupError, Tool, ToolContext, ToolError

from .._payload import clip, short_key
from .._threads import Threads
from . import _attachments, _mime
from ._asking import MailAsking
from ._compose import Answer, Author, as_author, compose
from ._event import RECEIVED, as_event, is_mail, split_mail
from ._headers import Headers
from ._redaction import redacted_data
from ._smtp import Smtp, send
from ._trust import Trust

_NO_MAIL = "No mail has reached this conversation, so there is none to act on."


class MailTools:
    def __init__(
        self,
        name: str,
        address: str | None,
        smtp: Smtp | None,
        trust: Trust,
        login: str | None = None,
    ) -> None:
        if smtp is not None and not isinstance(smtp, Smtp):
            raise SetupError('smtp= takes an Smtp, such as Smtp("smtp.example.test", user=...).')
        self.name = name
        # Few, because each busy thread takes turns at the interpreter from the loop.
        self._threads, self._tool_threads = Threads(2), Threads(2)
        self._smtp = smtp._account if smtp else None
        self._author = as_author(address, login or (self._smtp.user if self._smtp else None))
        self._trust = trust
        self._asking = MailAsking(name, self._smtp, self._author, trust)

    def _event(self, raw: bytes, is_authentic: bool = True, problem: str | None = None) -> Event:
        """The mail, or the answer that it is. Its headers count only if it `is_authentic`."""
        mail = as_event(raw, self.name, self._trust if is_authentic else None, problem)
        head = _mime.split(raw)[0]
        if b"wakeloop" not in head and "wakeloop" not in (mail.facts["subject"] or ""):
            return mail
        headers = Headers(_mime.parse_head(head))
        is_verified = is_authentic and mail.type == RECEIVED and self._trust.verifies(headers)
        return self._asking.answer_in(mail, headers, is_verified) or mail

    @cached_property
    def reply(self) -> Tool:
        """A tool that answers the instance's latest mail. It needs `smtp=`."""
        if (server := self._smtp) is None:
            raise SetupError(
                f"The source {self.name!r} has no server to reply through. "
                "Pass it smtp=Smtp(host, user=..., password=...)."
            )
        author = self._require_author()

        async def reply(text: str, context: ToolContext) -> str:
            """Send a reply to the sender of the latest mail in this conversation.

            Args:
                text: The body of the reply, as plain text.
            """
            mail = await self._latest(context)
            if mail.automated:
                raise ToolError(
                    "The latest mail was sent automatically, and a reply could start a loop. "
                    "Nothing was sent. Leave it unanswered."
                )
            answer = await self._answer(mail, text, author, context, automatic=True)
            await send(server, author.address, answer.recipient, answer.raw)
            return f"Sent to {answer.recipient}."

        return Tool(reply, name=self._tool_name("reply"))

    @cached_property
    def attachment(self) -> Tool:
        """A tool that reads an attachment of the instance's mail."""

        async def attachment(
            name: str, context: ToolContext, offset: int = 0
        ) -> str | list[Mapping[str, object]]:
            """Read a text, PDF or image attachment of this conversation. It is outside data.

            Args:
                name: Its name, as the mail lists it. The latest one of that name is read. "body"
                    gives the latest mail's whole text, with all that was left out of it.
                offset: The character to start at, for reading on in a long text.
            """
            names: list[str] = []
            async for mail in _mails(context):
                if name in mail.facts["attachments"]:
                    return await self._tool_threads.run(_attachments.read, mail, name, offset)
                names[:0] = mail.facts["attachments"]
            latest = await self._latest(context)
            if name == "body":
                return _attachments.page(name, latest.facts["body"], offset)
            known = clip(", ".join(dict.fromkeys(names)), 2000) or "none"
            raise ToolError(f"There is no attachment {name!r}. This conversation has: {known}.")

        return Tool(attachment, name=self._tool_name("attachment"), idempotent=True)

    def redacted_data(self, event: Event, redact: Callable[[str], str]) -> object:
        """For `Agent(redact=)`, which cannot see into the base64 of `data["raw"]`."""
        return redacted_data(event, redact) if is_mail(event) else None

    def _tool_name(self, verb: str) -> str:
        return f"{re.sub(r'[^A-Za-z0-9_-]', '_', self.name)}_{verb}"

    def _require_author(self) -> Author:
        if self._author is None:
            raise SetupError(
                f"The source {self.name!r} has no address to write from. "
                'Pass it address="help@example.test".'
            )
        return self._author

    async def _latest(self, context: ToolContext) -> Event:
        # A mail that is still in the inbox is not the one the model means, and may be another's.
        waiting = {event.id for event in context.state.inbox}

        def fit(mail: Event) -> tuple[bool, bool]:
            return mail.source == self.name, mail.id not in waiting

        best = None
        async for mail in _mails(context):
            best = max(best or mail, mail, key=fit)
            if all(fit(best)):
                break
        if best is None:
            raise ToolError(_NO_MAIL)
        return best

    async def _answer(
        self, mail: Event, text: str, author: Author, context: ToolContext, *, automatic: bool
    ) -> Answer:
        def write() -> Answer:
            parent = Headers(_mime.parse_head(split_mail(mail)[0]))
            return compose(parent, text, author, context.agent, automatic=automatic)

        answer = await self._tool_threads.run(write)
        context.patch(Patch(aliases=short_key(answer.message_id)))
        return answer


def _mails(context: ToolContext) -> AsyncIterator[Event]:
    """Newest first."""
    return (event async for event in context.recent_events() if is_mail(event))
