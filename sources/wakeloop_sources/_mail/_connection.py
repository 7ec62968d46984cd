"""An IMAP connection. The client blocks, so each exchange runs in a thread."""

import imaplib
import re
import socket
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import anyio

from wakeloop import SetupError

from .._payload import content_id
from .._threads import Threads
from ._account import TIMEOUT_SECONDS, Account, reason
from ._cursor import Entry

T = TypeVar("T")

_MARKED = "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID DATE FROM SUBJECT)]"
_FETCH_BATCH = 500
_SEARCH_BATCH = 50_000  # the answer is one line, and imaplib reads none over a megabyte
_TEMPORARY = re.compile(
    r"\[(INUSE|LIMIT|OVERQUOTA|SERVERBUG)]|throttl|back.?off|unavailable|temporar|try again"
    r"|too many|exceeded|rate.?limit|\bbusy",
    re.I,
)


class Refused(SetupError):
    """The server would not hand over a mail, and did not say that this is temporary."""


class Folder(NamedTuple):
    validity: int
    size: int


@asynccontextmanager
async def connected(account: Account) -> AsyncIterator["Connection"]:
    connection = Connection(account, await account.secret())
    try:
        await connection.log_in()
        yield connection
    finally:
        await connection.close()


class Connection:
    """Every failure is a `SetupError` that holds no secret."""

    def __init__(self, account: Account, secret: str) -> None:
        self._account, self._secret = account, secret
        self._client: Any = None
        self._busy = threading.Lock()  # a cancelled exchange may still be running
        self._threads = Threads()

    async def log_in(self) -> None:
        await self._call(self._connect, "start a session", f"Check tls={self._account.tls!r}.")
        await self._call(self._authenticate, "log in")

    async def open(self, folder: str) -> Folder:
        """Read-only, so that not even the Recent flag changes."""
        status = await self._call(
            lambda: self._client.select_folder(folder, readonly=True),
            f"open the folder {folder!r}",
            "Check folder=, with its case and any prefix such as 'INBOX.'.",
        )
        return Folder(status.get(b"UIDVALIDITY", 0), status.get(b"EXISTS", 0))

    async def uids(self, folder: Folder, *, after: int = 0, last: int | None = None) -> list[int]:
        """In order: those above `after`, or at least the `last` so many."""

        def search() -> list[int]:
            found: set[int] = set()
            first = 1 if last is None else max(1, folder.size - last + 1)
            end = "*"
            # Backwards, because a deletion meanwhile moves mails down, into what is yet to come.
            for start in reversed(range(first, folder.size + 1, _SEARCH_BATCH)):
                found.update(self._client.search([f"{start}:{end}", "UID", f"{after + 1}:*"]))
                end = str(start)
            return sorted(uid for uid in found if uid > after)  # N:* always matches the last mail

        return await self._call(search, "search for mail")

    async def entries(self, uids: Sequence[int]) -> list[Entry]:
        def fetch() -> list[Entry]:
            found = {}
            for start in range(0, len(uids), _FETCH_BATCH):
                batch = uids[start : start + _FETCH_BATCH]
                found.update(self._fetch_listing(batch))
            return [_entry(uid, found.get(uid, {})) for uid in uids]

        return await self._call(fetch, "list the mail")

    async def mail(self, uid: int, limit: int | None) -> bytes | None:
        """Up to `limit` bytes, or None if it has been deleted. Raises `Refused`."""

        def fetch() -> bytes | None:
            said = "it sent nothing"
            try:
                found = self._client.fetch([uid], [f"BODY.PEEK[]{f'<0.{limit}>' if limit else ''}"])
                if raw := _body(found.get(uid, {})):
                    return raw
            except imaplib.IMAP4.error as error:
                if _is_temporary(error):
                    raise
                said = reason(error, self._secret)
            if uid not in self._client.search(["UID", str(uid)]):
                return None
            raise Refused(
                f"Cannot fetch UID {uid} from {self._account}: {said}. "
                "If this lasts, move that mail to another folder."
            )

        return await self._call(fetch, "fetch a mail")

    async def wait(self, seconds: float) -> None:
        """Return after that long, or sooner if the server can say that something changed."""

        def idle() -> bool:
            if not self._client.has_capability("IDLE"):
                return False
            self._client.idle()
            self._client.idle_check(seconds)
            self._client.idle_done()  # only this notices a dropped connection
            return True

        if not await self._call(idle, "wait for mail"):
            await anyio.sleep(seconds)

    async def save_draft(self, mail: bytes, folder: str | None) -> str:
        def append() -> str:
            name = folder or self._client.find_special_folder(rb"\Drafts") or "Drafts"
            if not self._client.folder_exists(name):
                self._client.create_folder(name)
            self._client.append(name, mail, flags=[rb"\Draft", rb"\Seen"])
            return name

        return await self._call(append, "save the draft", "Check drafts= and the mailbox's quota.")

    async def close(self) -> None:
        if self._client is None:
            return
        with suppress(OSError):  # wakes a thread that waits on the socket, and leaves TLS to it
            socket.socket.shutdown(self._client.socket(), socket.SHUT_RDWR)
        with anyio.move_on_after(1, shield=True), suppress(SetupError):
            await self._call(self._client.shutdown, "end the session")

    def _connect(self) -> None:
        from imapclient import IMAPClient  # type: ignore[import-untyped]

        account = self._account
        context = None if account.tls == "off" else account.tls_context()
        self._client = IMAPClient(
            account.host,
            account.port,
            ssl=account.tls == "implicit",
            ssl_context=context,
            timeout=TIMEOUT_SECONDS,
        )
        self._client.normalise_times = False
        if account.tls == "starttls":
            self._client.starttls(context)

    def _authenticate(self) -> None:
        user, secret = self._account.user, self._secret
        try:
            if self._account.token:
                self._client.oauth2_login(user, secret)
            elif f"{user}{secret}".isascii():
                self._client.login(user, secret)
            else:
                self._client.plain_login(user, secret)
        except imaplib.IMAP4.error as error:
            raise SetupError(self._account.refused_login(error, secret)) from None

    def _fetch_listing(self, uids: Sequence[int]) -> Any:
        try:
            return self._client.fetch(uids, ["INTERNALDATE", "RFC822.SIZE", _MARKED])
        except imaplib.IMAP4.error as error:
            if _is_temporary(error):
                raise
        # One damaged mail fails the whole command, and must not hold up the others.
        if len(uids) == 1:
            return {uids[0]: {}}
        return {uid: found for each in uids for uid, found in self._fetch_listing([each]).items()}

    async def _call(self, exchange: Callable[[], T], what: str, fix: str = "See its log.") -> T:
        def alone() -> T:
            with self._busy:
                return exchange()

        try:
            return await self._threads.run(alone)
        except (OSError, imaplib.IMAP4.abort) as error:
            raise SetupError(self._account.unreachable(error, self._secret)) from None
        except imaplib.IMAP4.error as error:
            said = reason(error, self._secret)
            if _is_temporary(error):
                fix = "The server is busy or is throttling this account. Try again later."
            raise SetupError(f"Cannot {what} on {self._account}: {said}. {fix}") from None


def _is_temporary(error: Exception) -> bool:
    return isinstance(error, imaplib.IMAP4.abort) or bool(_TEMPORARY.search(str(error)))


def _entry(uid: int, fields: dict[bytes, Any]) -> Entry:
    size, arrived = fields.get(b"RFC822.SIZE") or 0, fields.get(b"INTERNALDATE")
    mark = content_id(b"".join(_body(fields).split()).decode("latin-1"), size)[:16]
    return Entry(uid, mark, int(arrived.timestamp()) if arrived else 0, size)


def _body(fields: dict[bytes, Any]) -> bytes:
    return next((value or b"" for name, value in fields.items() if name.startswith(b"BODY[")), b"")
