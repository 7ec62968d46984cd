"""Mail from an IMAP folder."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from wakeloop import Event, Sender, SetupError, Tool, ToolContext, ToolError

from .._payload import content_id
from .._tokens import TokenFunction
from ._account import Account, CaFile, Tls, host_and_port
from ._connection import Connection, Folder, Refused, connected
from ._cursor import REMEMBERED, Cursor, Entry
from ._event import as_event
from ._smtp import Smtp
from ._tools import MailTools
from ._trust import Trust

_LARGEST_MAIL_BYTES = 36 * 1024 * 1024  # a 25 MiB file, in base64
_PREVIEW_BYTES = 256 * 1024
_LONGEST_IDLE_SECONDS = 29 * 60  # RFC 2177
_SHORTEST_WAIT_SECONDS = 0.5
_RETRY_SECONDS = 600


class Imap(MailTools):
    """Reads one folder of a mailbox, and changes nothing in it. An event's key is its thread.

    Args:
        host: The server's name, or `HOST:PORT`.
        user: Who logs in.
        password: That user's password.
        token: Instead, a function, sync or async, that returns a fresh XOAUTH2 access token.
        port: By default 993, or 143 without implicit TLS.
        tls: "implicit", "starttls" (the default on port 143), or "off" for a local server.
        ca_file: A PEM file of the issuers to trust, instead of the system's.
        folder: The folder to read.
        existing: On the very first start, also read the mail that is there already.
        poll: The most seconds between two looks at the folder.
        name: The source's name, and the first part of each tool's.
        smtp: The server that `reply` sends through. Its host alone means the same login as here.
        address: The From of replies and drafts. By default the user.
        drafts: The folder for `draft`. By default the one that the server names, or "Drafts".
        trusted_senders: Addresses, or domains as "@example.test", whose verified mail is trusted.
        verified_by: The name that starts your mail server's Authentication-Results header.
    """

    def __init__(
        self,
        host: str,
        *,
        user: str,
        password: str | None = None,
        token: TokenFunction | None = None,
        port: int | None = None,
        tls: Tls | None = None,
        ca_file: CaFile = None,
        folder: str = "INBOX",
        existing: bool = False,
        poll: float = 30,
        name: str = "imap",
        smtp: Smtp | str | None = None,
        address: str | None = None,
        drafts: str | None = None,
        trusted_senders: Sequence[str] = (),
        verified_by: str | None = None,
    ) -> None:
        if not user:
            raise SetupError("Imap() has nobody to log in as. Pass user=.")
        if not isinstance(poll, int | float) or not poll > 0:
            raise SetupError(f"The poll= of Imap() is seconds above 0, not {poll!r}.")
        if isinstance(smtp, str):
            smtp = Smtp(smtp, user=user, password=password, token=token, ca_file=ca_file)
        super().__init__(name, address, smtp, Trust(trusted_senders, verified_by), login=user)
        host, port = host_and_port(host, port)
        if tls is None:
            tls = "starttls" if port == 143 else "implicit"
        port = port or (993 if tls == "implicit" else 143)
        self._account = Account("IMAP", host, port, tls, ca_file, user, password, token)
        self._folder, self._existing, self._drafts = folder, existing, drafts
        self._mailbox = f"{user}/{folder}"
        self._poll_seconds = min(poll, _LONGEST_IDLE_SECONDS)

    @cached_property
    def draft(self) -> Tool:
        """A tool that leaves an answer to the instance's latest mail for a person to send."""
        author = self._require_author()

        async def draft(text: str, context: ToolContext) -> str:
            """Save a reply to this conversation's latest mail as a draft, for a person to send.

            Args:
                text: The body of the reply, as plain text.
            """
            mail = await self._latest(context)
            answer = await self._answer(mail, text, author, context, automatic=False)
            try:
                async with connected(self._account) as server:
                    folder = await server.save_draft(answer.raw, self._drafts)
            except SetupError as error:
                raise ToolError(str(error)) from None
            return f"Saved in {folder}, addressed to {answer.recipient}. It has not been sent."

        return Tool(draft, name=self._tool_name("draft"))

    async def check(self) -> None:
        """Connect, log in and open the folder, or raise `SetupError` with the cause and the fix."""
        async with connected(self._account) as server:
            await server.open(self._folder)

    async def listen(self, cursor: str | None, send: Sender) -> None:
        """Send each mail after the position in `cursor`, and then each that arrives."""
        position = Cursor.load(cursor, self._mailbox)
        async with connected(self._account) as server:
            folder = await server.open(self._folder)
            if position is None:
                position = await self._first_position(server, folder)
                await send([], position.dump())
            wait, retry_at = _SHORTEST_WAIT_SECONDS, time.monotonic()
            while True:
                if folder.validity != position.validity:
                    position = await self._recover(server, folder, position, send)
                uids = await server.uids(folder, after=position.uid)
                entries = await server.entries(uids)
                for entry in entries:
                    events, refused = await self._take(server, folder, entry, entries[-1])
                    position = position.past([entry], int(time.time()), refused)
                    await send(events, position.dump())
                if time.monotonic() >= retry_at:
                    position = await self._retry_refused(server, position, send)
                    retry_at = time.monotonic() + _RETRY_SECONDS
                # IDLE can miss a mail that lands just as it begins, and mail comes in bursts.
                wait = min(_SHORTEST_WAIT_SECONDS if uids else wait * 2, self._poll_seconds)
                await server.wait(wait)
                folder = await server.open(self._folder)

    async def _first_position(self, server: Connection, folder: Folder) -> Cursor:
        if self._existing:
            return Cursor(self._mailbox, folder.validity)
        now = int(time.time())
        latest = await server.entries(await server.uids(folder, last=REMEMBERED))
        return Cursor(self._mailbox, folder.validity, arrived=now).past(latest, now)

    async def _recover(
        self, server: Connection, folder: Folder, old: Cursor, send: Sender
    ) -> Cursor:
        """The old cursor stays stored until the end. After a crash, event ids stop the repeats."""
        entries = await server.entries(await server.uids(folder))
        all_refused = []
        for entry in old.unread(entries):
            events, refused = await self._take(server, folder, entry, entries[-1])
            all_refused += refused
            await send(events)
        new = Cursor(self._mailbox, folder.validity, arrived=old.arrived)
        new = new.past(entries, int(time.time()), all_refused)
        await send([], new.dump())
        return new

    async def _take(
        self, server: Connection, folder: Folder, entry: Entry, newest: Entry
    ) -> tuple[list[Event], list[int]]:
        """A mail's event. If that only says that the server refuses the mail, also its UID.

        A server that is throttling refuses every mail, in words of its own. So a mail is passed
        over only if it is refused both before and after a newer one is handed over.
        """
        try:
            return await self._events(server, entry), []
        except Refused:
            if entry == newest or not await self._events(server, newest):
                raise
        with suppress(Refused):
            return await self._events(server, entry), []
        notice = as_event(b"", self.name, None, f"the server gave nothing for UID {entry.uid}")
        id = content_id(self._mailbox, folder.validity, entry.uid)
        return [replace(notice, id=id)], [entry.uid]

    async def _retry_refused(self, server: Connection, position: Cursor, send: Sender) -> Cursor:
        for entry in await server.entries(position.refused):
            with suppress(Refused):
                events = await self._events(server, entry)
                others = tuple(uid for uid in position.refused if uid != entry.uid)
                position = replace(position, refused=others)
                await send(events, position.dump())
        return position

    async def _events(self, server: Connection, entry: Entry) -> list[Event]:
        is_too_large = entry.size > _LARGEST_MAIL_BYTES
        raw = await server.mail(entry.uid, _PREVIEW_BYTES if is_too_large else None)
        if raw is None:
            return []
        too_large = f"it has over {_LARGEST_MAIL_BYTES} bytes" if is_too_large else None
        return [await self._threads.run(self._event, raw, True, too_large)]
