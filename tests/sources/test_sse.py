from types import SimpleNamespace

import anyio
import pytest
from aiohttp import web

from support import free_port, until
from support.pulling import Sent, collecting, inbox, listening, write_collecting_app
from support.web import serving
from wakeloop import SetupError
from wakeloop_sources import SSE, _sse

STREAM = {"Content-Type": "text/event-stream"}


@pytest.fixture
async def feed():
    """A server that numbers `feed.items`, resumes after Last-Event-ID, and stays connected."""

    async def answer(request):
        feed.requests.append(request)
        response = web.StreamResponse(headers=STREAM)
        await response.prepare(request)
        sent = int(request.headers.get("Last-Event-ID", 0))
        while True:
            await until(lambda sent=sent: len(feed.items) > sent)
            await response.write(f"id: {sent + 1}\ndata: {feed.items[sent]}\n\n".encode())
            sent += 1

    async with serving(answer) as port:
        feed = SimpleNamespace(items=[], requests=[], url=f"http://127.0.0.1:{port}/")
        yield feed


def answering(**response):
    async def answer(_request):
        return web.Response(**response)

    return serving(answer)


async def sent_for(body, cursor=None):
    sent = Sent(cursor)
    async with answering(body=body, headers=STREAM) as port:
        await SSE(f"http://127.0.0.1:{port}/").listen(cursor, sent)
    return sent


async def test_a_message_becomes_an_event():
    sent = await sent_for(b'event: deploy\nid: 7\ndata: {"n":\ndata: 1}\n\ndata: plain\n\n')
    first, second = sent.events
    assert (first.type, first.key, first.text) == ("deploy", "sse", '{"n":\n1}')
    assert (first.data, first.facts) == ({"n": 1}, {"id": "7", "cut": False})
    assert (first.automated, first.trusted) == (True, False)
    assert (second.type, second.data, sent.cursor) == ("message", "plain", "7")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 2, 1000])
def test_the_stream_reads_the_same_however_it_is_cut_up(end, size):
    text = "\ufeffdata:é\u2028\n: hi\ndata\ndata:  b\n\nevent: x\n\nid: a\0\nnew: 1\ndata: c\n\n"
    body, parser = text.replace("\n", end).encode(), _sse._Parser("")
    found = [m for at in range(0, len(body), size) for m in parser.feed(body[at : at + size])]
    assert [(m.type, m.data, m.last_id) for m in found] == [
        ("message", "é\u2028\n\n b", ""),
        ("message", "c", ""),
    ]


async def test_an_unfinished_message_is_dropped_and_does_not_move_the_cursor():
    sent = await sent_for(b"id: 1\ndata: a\n\nid: 2\n\nid: 3\ndata: b\n")
    assert ([event.text for event in sent.events], sent.cursor) == (["a"], "2")


async def test_ids_tell_equal_messages_apart_and_stay_the_same_in_a_replay():
    tail = b"data: a\n\ndata: a\n\nid: 1\ndata: reused\n\n"
    whole = [
        e.id for e in (await sent_for(b"data: a\n\n" * 2 + b"id: 1\ndata: a\n\n" + tail)).events
    ]
    assert len(set(whole)) == 6
    assert [e.id for e in (await sent_for(tail, cursor="1")).events] == whole[3:]


async def test_a_huge_message_is_cut_and_does_not_block_the_next():
    huge, after = (await sent_for(b"data: " + b"x" * 5_000_000 + b"\n\ndata: next\n\n")).events
    assert (len(huge.data), huge.facts["cut"], after.text) == (4 * 1024 * 1024, True, "next")
    assert len(huge.text) < 5000


@pytest.mark.parametrize(
    ("response", "pause"),
    [({"body": b"retry: 2500\nretry: 1e3\n\n", "headers": STREAM}, 2.5), ({"status": 204}, None)],
)
async def test_the_server_says_when_to_come_back_if_ever(response, pause, monkeypatch):
    pauses = []

    async def sleep(seconds=None):
        pauses.append(seconds)

    async with answering(**response) as port:
        with monkeypatch.context() as patch:
            patch.setattr(anyio, "sleep", sleep)
            patch.setattr(anyio, "sleep_forever", sleep)
            await SSE(f"http://127.0.0.1:{port}/").listen(None, Sent(None))
    assert pauses[0] == pause


async def test_a_silent_connection_is_given_up(feed):
    with anyio.fail_after(20):
        await SSE(feed.url, silence=0.05).listen("4", Sent("4"))
    assert feed.requests[0].headers["Last-Event-ID"] == "4"


async def test_headers_are_sent(feed):
    feed.items.append("a")
    async with listening(SSE(feed.url, headers={"X-Api-Key": "k"}, trusted=True)) as sent:
        assert (await sent.first(1))[0].trusted
    assert feed.requests[0].headers["X-Api-Key"] == "k"


async def test_a_broken_connection_is_resumed(feed, serve):
    feed.items.append("a")
    daemon = await serve(collecting(SSE(feed.url)))
    await inbox(daemon, 1)
    feed.requests[0].transport.abort()
    feed.items.append("b")
    assert [event.text for event in await inbox(daemon, 2)] == ["a", "b"]
    assert [request.headers.get("Last-Event-ID") for request in feed.requests] == [None, "1"]


async def test_nothing_is_lost_or_doubled_when_the_daemon_is_killed(feed, spawn, tmp_path):
    write_collecting_app(tmp_path, SSE.__module__, f"SSE({feed.url!r})")
    feed.items += ["a", "a"]
    daemon = await spawn()
    await inbox(daemon, 2)
    await daemon.kill()
    feed.items.append("b")
    assert [event.text for event in await inbox(await spawn(), 3)] == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("response", "complaint"),
    [
        ({"status": 401}, "answered 401. Pass a valid token"),
        ({"status": 503}, "answered 503"),
        ({"text": "hello"}, "is text/plain, not text/event-stream"),
        ({"status": 307, "headers": {"Location": "/other"}}, "redirects"),
    ],
)
async def test_a_check_names_the_cause_and_no_secret(response, complaint):
    async with answering(**response) as port:
        source = SSE(f"http://127.0.0.1:{port}/hunter2?key=hunter2", headers={"X-Key": "hunter2"})
        with pytest.raises(SetupError, match=complaint) as raised:
            await source.check()
    assert "hunter2" not in str(raised.value)


async def test_a_server_that_is_down_shows_as_failing(serve, caplog):
    daemon = await serve(collecting(SSE(f"http://me:hunter2@127.0.0.1:{free_port()}/hunter2")))
    await until(lambda: "Check that the server is up" in caplog.text)
    assert (await daemon.http("GET", "/readyz")).json["sources"] == {"sse": "failing"}
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("url", ["example.com/events", "ws://example.com", "http://a:b/", None])
def test_a_wrong_url_is_refused_at_once(url):
    with pytest.raises(SetupError, match="takes an http"):
        SSE(url)
