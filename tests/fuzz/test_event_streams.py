"""The parser of server-sent events, against a plain reading of the whole stream."""

import json
import re
from itertools import pairwise

from hypothesis import strategies as st

from support.fuzzing import fuzz, unhurried
from wakeloop._core.values import encode
from wakeloop_sources import SSE
from wakeloop_sources._sse import _Parser

PIECES = [
    *(b"data", b"data:", b"data: ", b"event:", b"id:", b"id", b"retry:", b":", b" ", b"1", b"x"),
    *(b"\n", b"\n\n", b"\r", b"\r\n", b"\r\n\r\n", b"\x00", b"\xef\xbb\xbf", b"\xff", b"\xe2\x82"),
    *("€".encode(), "\u2028".encode(), b"{", b"[]", b'"\\ud800"', b"1e999", b"NaN", b"9" * 30),
]
LINES = st.tuples(
    st.sampled_from([b"data:", b"data: ", b"id:", b"event:", b"retry:", b""]),
    st.lists(st.sampled_from(PIECES) | st.binary(max_size=2), max_size=3).map(b"".join),
    st.sampled_from([b"\n", b"\r", b"\r\n", b"\n\n", b"\r\r", b"\r\n\r\n", b""]),
).map(b"".join)
RETRIES = st.sampled_from([b"retry: 2500\n", b"retry:1\r", b"retry: -1\n", b"retry: 1e3\n"])


def whole_lines(stream):
    return re.split("\r\n|\r|\n", stream.decode("utf-8-sig", "replace"))[:-1]


def last_retry(stream):
    given = [re.fullmatch("retry: ?([0-9]+)", line) for line in whole_lines(stream)]
    return next((float(each[1]) / 1000 for each in reversed(given) if each), 0)


def plainly(stream):
    kind, data, last_id = "", [], ""
    for line in whole_lines(stream):
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if not line:
            if data:
                yield kind or "message", "\n".join(data), last_id
            kind, data = "", []
        elif field == "data":
            data.append(value)
        elif field == "event":
            kind = value[:200]
        elif field == "id" and not re.search("[\x00-\x1f\x7f]", value):
            last_id = value


@unhurried
def test_a_stream_gives_the_same_events_wherever_it_is_cut():
    source = SSE("http://127.0.0.1/never-opened")

    def check(lines, cuts):
        stream, parser = b"".join(lines), _Parser("")
        bounds = [0, *sorted(cut % (len(stream) + 1) for cut in cuts), len(stream)]
        messages = [each for a, b in pairwise(bounds) for each in parser.feed(stream[a:b])]
        assert [(m.type, m.data, m.last_id) for m in messages] == list(plainly(stream))
        assert messages == list(_Parser("").feed(stream))
        assert parser.retry_seconds == last_retry(stream)
        for message in messages:
            stored = json.loads(encode(source._event(message)))
            assert (stored["type"], stored["facts"]["id"]) == (
                message.type,
                message.last_id or None,
            )

    fuzz(check, st.lists(LINES | RETRIES, max_size=12), st.lists(st.integers(0, 255), max_size=20))
