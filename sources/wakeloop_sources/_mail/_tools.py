"""What every mail source offers an agent. No tool takes a recipient."""

import re
from collections.abc import Mapping
from functools import cached_property

from wakeloop import Event, Patch, SetupError, Tool, ToolContext, ToolError

from .._payload import clip, short_key
from .._threads import Threads
from . import _attachments, _mime
from ._compose import Answer, Author, as_author, compose
from ._event import is_mail, split_mail
from ._headers import Headers
from ._smtp import Smtp, send


class MailTools:
    def __init__(
        self, name: str, address: str | None, smtp: Smtp | None, login: str | None = None
    ) -> None:
        if smtp is not None and not isinstance(smtp, Smtp):
            raise SetupError('smtp= takes an Smtp, such as Smtp("smtp.example.test", user=...).')
        self.name = name
        # Few, because each busy thread takes turns at the interpreter from the loop.
        self._threads, self._tool_threads = Threads(2), Threads(2)
        self._smtp = smtp._account if smtp else None
        self._author = as_author(address, login or (self._smtp.user if self._smtp else None))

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
            mails = await self._conversation(context)
            holders = {each: mail for mail in mails for each in mail.facts["attachments"]}
            if name == "body" and name not in holders:
                return _attachments.page(name, (await self._latest(context)).facts["body"], offset)
            if name not in holders:
                known = clip(", ".join(holders), 2000) or "none"
                raise ToolError(f"There is no attachment {name!r}. This conversation has: {known}.")
            return await self._tool_threads.run(_attachments.read, holders[name], name, offset)

        return Tool(attachment, name=self._tool_name("attachment"), idempotent=True)

    def _tool_name(self, verb: str) -> str:
        return f"{re.sub(r'[^A-Za-z0-9_-]', '_', self.name)}_{verb}"

    def _require_author(self) -> Author:
        if self._author is None:
            raise SetupError(
                f"The source {self.name!r} has no address to write from. "
                'Pass it address="help@example.test".'
            )
        return self._author

    async def _conversation(self, context: ToolContext) -> list[Event]:
        if mails := [event for event in await context.events() if is_mail(event)]:
            return mails
        raise ToolError("No mail has reached this conversation, so there is none to act on.")

    async def _latest(self, context: ToolContext) -> Event:
        mails = await self._conversation(context)
        mails = [mail for mail in mails if mail.source == self.name] or mails
        # A mail that is still in the inbox is not the one the model means, and may be another's.
        waiting = {event.id for event in context.state.inbox}
        return ([mail for mail in mails if mail.id not in waiting] or mails)[-1]

    async def _answer(
        self, mail: Event, text: str, author: Author, context: ToolContext, *, automatic: bool
    ) -> Answer:
        def write() -> Answer:
            parent = Headers(_mime.parse_head(split_mail(mail)[0]))
            return compose(parent, text, author, context.agent, automatic=automatic)

        answer = await self._tool_threads.run(write)
        context.patch(Patch(aliases=short_key(answer.message_id)))
        return answer
