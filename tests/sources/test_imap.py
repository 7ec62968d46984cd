import asyncio
import time
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from imapclient import IMAPClient

from support import free_port, until
from support.daemons import write_app
from support.dovecot import Dovecot, Mailbox
from support.mail import PASSWORD, letter, parsed, use
from wakeloop import SetupError
from wakeloop_sources import Imap
from wakeloop_sources._mail import _connection, _imap

LAST_YEAR = datetime.now(UTC) - timedelta(days=365)


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot() as server:
        yield server


@pytest.fixture
def mailbox(dovecot):
    return Mailbox(dovecot)


def about(*subjects):
    return [letter(subject=each, message_id=f"<{each}@example.test>") for each in subjects]


class Reader:
    """Keeps the cursor as the daemon does, but remembers no ids, so that a repeat shows."""

    def __init__(self, source):
        self.source, self.events, self.cursor = source, [], None

    async def _send(self, events, cursor=None):
        self.events += events
        self.cursor = cursor or self.cursor

    @asynccontextmanager
    async def listening(self):
        self.task = asyncio.create_task(self.source.listen(self.cursor, self._send))
        try:
            await until(lambda: self.cursor or self.task.done())
            yield self
        finally:
            self.task.cancel()
            with suppress(asyncio.CancelledError):
                await self.task

    async def subjects_up_to(self, last):
        def subjects():
            return [event.facts["subject"] for event in self.events]

        await until(lambda: last in subjects() or self.task.done())
        return subjects()


async def test_it_starts_with_new_mail_and_leaves_flags_alone(mailbox):
    mailbox.add(*about("old"))
    async with Reader(mailbox.source()).listening() as reader:
        mailbox.add(*about("one", "two"))
        assert await reader.subjects_up_to("two") == ["one", "two"]
    assert [flags for flags, _ in mailbox.read()] == [{rb"\Recent"}] * 3
    assert (reader.events[0].source, reader.events[0].key) == ("imap", "one@example.test")


async def test_it_reads_what_is_there_when_told_to(mailbox, monkeypatch):
    monkeypatch.setattr(_connection, "_SEARCH_BATCH", 2)
    mailbox.add(*about(*"abcde"))
    async with Reader(mailbox.source(existing=True)).listening() as reader:
        assert await reader.subjects_up_to("e") == list("abcde")


async def test_idle_brings_mail_without_a_poll_and_ends_when_cancelled(mailbox, monkeypatch):
    monkeypatch.setattr(_imap, "_SHORTEST_WAIT_SECONDS", 600)
    mailbox.add(*about("old"))
    async with Reader(mailbox.source(poll=600)).listening() as reader:
        await until(mailbox.is_idling)
        mailbox.add(*about("one"))
        assert await reader.subjects_up_to("one") == ["one"]
        await until(mailbox.is_idling)
        cancelled = time.monotonic()
    assert time.monotonic() - cancelled < 1


async def test_a_server_without_idle_is_polled():
    with Dovecot("imap_capability = IMAP4rev1") as server:
        mailbox = Mailbox(server)
        async with Reader(mailbox.source(poll=0.05)).listening() as reader:
            for subject in ("one", "two"):
                mailbox.add(*about(subject))
                await reader.subjects_up_to(subject)
    assert len(reader.events) == 2


async def test_mail_that_cannot_be_read_does_not_block_the_mailbox(mailbox, monkeypatch):
    monkeypatch.setattr(_imap, "_LARGEST_MAIL_BYTES", 1000)
    mailbox.add(b"\xff noise", letter("x" * 2000), *about("fine"))
    async with Reader(mailbox.source(existing=True)).listening() as reader:
        assert await reader.subjects_up_to("fine") == [None, "Order", "fine"]
    problems = [event.data["problem"] for event in reader.events]
    assert problems == ["it has no mail headers", "it has over 1000 bytes", None]


@pytest.fixture
def refusals(monkeypatch):
    """By UID, the error or the empty answer that a FETCH gets. Dovecot hangs up instead."""
    refusals = {}

    def fetch(client, uids, fields, fetch=IMAPClient.fetch):
        for refusal in (refusals[uid] for uid in uids if uid in refusals):
            if isinstance(refusal, str):
                raise IMAPClient.Error(f"fetch failed: {refusal}")
            return refusal
        return fetch(client, uids, fields)

    monkeypatch.setattr(IMAPClient, "fetch", fetch)
    return refusals


async def test_a_refused_mail_blocks_no_other_and_arrives_once_it_is_given(mailbox, refusals):
    refusals.update(dict.fromkeys([1, 2], "the message cannot be converted"))
    mailbox.add(*about("one", "two", "fine"))
    reader = Reader(mailbox.source(existing=True))
    async with reader.listening():
        assert await reader.subjects_up_to("fine") == [None, None, "fine"]
    assert "UID 1" in reader.events[0].data["problem"]
    refusals.clear()
    async with reader.listening():
        assert (await reader.subjects_up_to("two"))[3:] == ["one", "two"]
    assert '"refused":[]' in reader.cursor


@pytest.mark.parametrize(
    ("refusal", "complaint"),
    [
        ("Request is throttled. Suggested Backoff Time: 299910 milliseconds", "throttling"),
        ("Server Unavailable. 15", "throttling"),
        ("Some messages could not be FETCHed (Failure)", "Cannot fetch UID"),
        ({}, "it sent nothing"),
    ],
)
async def test_throttling_in_any_words_moves_the_cursor_past_no_mail(
    mailbox, refusals, refusal, complaint
):
    refusals.update(dict.fromkeys(range(2, 6), refusal))
    mailbox.add(*about(*"abcde"))
    reader = Reader(mailbox.source(existing=True))
    with pytest.raises(SetupError, match=complaint):
        async with reader.listening():
            await reader.subjects_up_to("e")
    refusals.clear()
    async with reader.listening():
        assert await reader.subjects_up_to("e") == list("abcde")


async def test_a_waiting_mailbox_takes_no_thread_that_tools_share(mailbox, monkeypatch):
    monkeypatch.setattr(_imap, "_SHORTEST_WAIT_SECONDS", 600)
    mailbox.add(*about("old"))
    async with Reader(mailbox.source(poll=600)).listening():
        await until(mailbox.is_idling)
        assert anyio.to_thread.current_default_thread_limiter().borrowed_tokens == 0


async def test_a_fault_in_the_servers_storage_loses_no_mail(mailbox, dovecot):
    mailbox.add(*about("one"))
    [file] = (dovecot.folder / "home" / mailbox.user).glob("Maildir/[cn]*/*")
    reader = Reader(mailbox.source(existing=True))
    file.chmod(0)
    with pytest.raises(SetupError, match="FETCH failed"):
        async with reader.listening():
            await reader.subjects_up_to("one")
    file.chmod(0o600)
    async with reader.listening():
        assert await reader.subjects_up_to("one") == ["one"]


async def test_a_changed_uidvalidity_loses_and_doubles_nothing(mailbox):
    mailbox.add(*about(*(f"old-{number}" for number in range(120))))
    reader = Reader(mailbox.source())
    async with reader.listening():
        mailbox.add(*about("one"))
        await reader.subjects_up_to("one")
    mailbox.add(*about("moved-in"), arrived=LAST_YEAR)
    mailbox.change_validity()
    mailbox.add(*about("two"))
    async with reader.listening():
        await until(lambda: "4242" in reader.cursor)
    mailbox.add(*about("three"))
    async with reader.listening():
        assert await reader.subjects_up_to("three") == ["one", "moved-in", "two", "three"]


@pytest.mark.parametrize(
    ("copied", "arrived"),
    [("abcd", None), ("dcba", LAST_YEAR), ("dacb", LAST_YEAR), ("ab", LAST_YEAR)],
    ids=["new-times", "reversed", "shuffled", "latest-deleted"],
)
async def test_mail_from_before_the_start_stays_unread_in_a_rebuilt_folder(
    mailbox, monkeypatch, copied, arrived
):
    monkeypatch.setattr(_imap, "REMEMBERED", 2)
    mailbox.recreate("Help")
    mailbox.add(*about(*"abcd"), folder="Help", arrived=LAST_YEAR)
    reader = Reader(mailbox.source(folder="Help"))
    async with reader.listening():
        pass
    mailbox.recreate("Help")
    mailbox.add(*about(*copied), folder="Help", arrived=arrived)
    mailbox.add(*about("new"), folder="Help")
    async with reader.listening():
        assert await reader.subjects_up_to("new") == ["new"]


async def test_a_daemon_takes_each_mail_once_across_a_crash_and_a_renumbering(
    mailbox, spawn, tmp_path
):
    write_app(
        tmp_path,
        f"""
        from wakeloop import Agent, App, Route
        from wakeloop.testing import Scripted
        from wakeloop_sources import Imap

        mail = Imap("127.0.0.1", port={mailbox.server.port}, tls="off",
                    user="{mailbox.user}", password="{PASSWORD}")
        agent = Agent("helper", model=Scripted([]), hooks=[lambda s: None])
        app = App([agent], routes=[Route(mail, to=agent, key="all")])
        """,
    )

    async def subjects(count):
        state = await daemon.state_when("helper", "all", lambda s: len(s.inbox) >= count)
        return [event.facts["subject"] for event in state.inbox]

    mailbox.add(*about("old"))
    daemon = await spawn()
    await until(mailbox.is_idling)
    await daemon.kill()
    mailbox.add(*about("one"))
    daemon = await spawn()
    assert await subjects(1) == ["one"]
    mailbox.change_validity()
    mailbox.add(*about("two"))
    assert await subjects(2) == ["one", "two"]
    assert await daemon.stop() == 0


async def test_tls_is_verified(mailbox, dovecot):
    for options in ({"tls": None, "port": dovecot.tls_port}, {"tls": "starttls"}):
        await mailbox.source(**options, ca_file=dovecot.pem).check()
        with pytest.raises(SetupError, match=r"cannot be verified.*ca_file="):
            await mailbox.source(**options).check()


async def test_each_connection_gets_a_fresh_token(mailbox):
    if not mailbox.server.is_2_3:
        pytest.skip("only Dovecot 2.3 is set up here to take a token")
    tokens = [PASSWORD, "expired-token"]

    async def token():
        return tokens.pop(0)

    source = mailbox.source(password=None, token=token)
    await source.check()
    with pytest.raises(SetupError, match="token's scope"):
        await source.check()


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"password": "mistyped-ü"}, "Check the user and the password"),
        ({"folder": "Missing"}, "Check folder="),
        ({"port": free_port()}, "Check that it is up"),
        ({"tls": "implicit"}, "tls='implicit'"),
    ],
    ids=["password", "folder", "port", "tls"],
)
async def test_a_failure_names_its_fix_and_no_password(mailbox, options, fix):
    with pytest.raises(SetupError, match=fix) as failure:
        await mailbox.source(**options).check()
    assert options.get("password", PASSWORD) not in str(failure.value)


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"host": "imaps://127.0.0.1:993"}, "bare host name"),
        ({"host": "127.0.0.1:993", "port": 143}, "Remove one"),
        ({"host": "127.0.0.1:99999"}, "up to 65535"),
        ({"password": None}, "one of password= and token="),
        ({"password": None, "token": "text"}, "is a function"),
        ({"port": "993"}, "is a number"),
        ({"tls": False}, "'off'"),
        ({"poll": 0}, "above 0"),
        ({"ca_file": "missing.pem"}, "PEM"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(options, fix):
    with pytest.raises(SetupError, match=fix):
        Imap(**{"host": "127.0.0.1", "user": "help", "password": PASSWORD} | options)


async def test_a_draft_is_saved_for_a_person_and_comes_back_as_an_echo(mailbox):
    result = await use(mailbox.source().draft, letter(), text="It ships today.")
    assert result.text.startswith("Saved in Drafts")

    [(flags, raw)] = mailbox.read("Drafts")
    draft = parsed(raw)
    assert rb"\Draft" in flags
    assert (draft["From"], draft["To"]) == (mailbox.user, "customer@example.test")
    assert (draft["In-Reply-To"], draft["Auto-Submitted"]) == ("<first@example.test>", None)
    assert draft.get_content().strip() == "It ships today."
    async with Reader(mailbox.source(folder="Drafts", existing=True)).listening() as reader:
        await reader.subjects_up_to("Re: Order")
    assert reader.events[0].echo_of == "helper"
