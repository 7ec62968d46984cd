"""Commands, paths and URLs are only ever text here: nothing is run or fetched."""

import shlex
import time
from urllib.parse import urlsplit

import pytest
from hypothesis import strategies as st

from support.fuzzing import fuzz, pieced, unhurried
from wakeloop import SetupError, State
from wakeloop_hooks._permissions import _commands, _locations
from wakeloop_hooks._permissions._pattern import Pattern

TEXT = pieced(
    *";|&)`{},<>#'\"\\*?[]-/.@: \n\t\x00\xa0ß",
    *("git", "rm", "sh", "x=1", "-rf", "&&", "$(", "$X", "${", "<<", "2>&1", "[!", " ", "\\\n"),
    *("..", "%2e", "%2f", ":443", "https://", ".example.com", "other.test"),
)
SPELLINGS = st.sampled_from(
    ["rm", "'rm'", 'r"m"', "\\rm", "r\\\nm", "/bin/rm", "X=1 rm", "sudo rm"]
)
JOINS = st.sampled_from([";", " && ", "||", "|", "&", "\n", "; ("])
WORDS = pieced("a", " ", "'a;b'", '"#"', "\\;", " >x ", " 2>&1 ", "-", "=", "\\'", most=4)


@unhurried
def test_a_pattern_allows_only_what_it_names_and_denies_every_spelling():
    def check(text, glob, words, join, rm):
        try:
            assert Pattern(f"tool({glob})").covers(State(agent="agent", key="key"), "tool")
            Pattern(glob)
        except SetupError as error:
            assert repr(glob) in str(error)  # noqa: PT017

        for kind in (_commands, _locations):
            assert {kind.surely_matches(text, glob), kind.may_match(text, glob)} <= {True, False}

        if _commands.surely_matches(f"git {text}", "git *"):
            assert shlex.split(f"git {text}")[0] == "git"
            assert _commands.may_match(f"git {text}", "git *")
            assert not _commands.surely_matches(f"git {text} {join}{rm} x", "git *")
        assert _commands.may_match(f"echo {words} {join}{rm} -rf x", "rm *")

        if _locations.surely_matches(
            url := f"https://{text}.example.com/a", "https://*.example.com/*"
        ):
            assert host_of(url).endswith(".example.com")

    fuzz(check, TEXT, TEXT, WORDS, JOINS, SPELLINGS)


def host_of(url):
    try:
        return urlsplit(url).hostname
    except ValueError:  # no client would fetch it
        return ".example.com"


@unhurried
def test_a_long_argument_does_not_stall_the_matcher():
    def check(start, unit, kind):
        text = start + unit * (20_000 // max(len(unit), 1))
        began = time.process_time()
        kind.surely_matches(text, "a/b *"), kind.may_match(text, "a/b *")
        assert time.process_time() - began < 1

    short = TEXT.map(lambda text: text[:6])
    fuzz(check, short, short, st.sampled_from([_commands, _locations]), examples=10)


@pytest.mark.parametrize("unit", [";a=", "a=; "])
def test_many_assignments_do_not_stall_the_matcher(unit):
    began = time.process_time()
    assert _commands.may_match(f"{unit * 20_000};b=1 r? x", "other *")
    assert time.process_time() - began < 2


def test_a_port_cannot_pass_for_the_end_of_an_allowed_host():
    assert not _locations.surely_matches("https://other.test:.a.test/", "https://*.a.test/*")
    assert _locations.surely_matches("https://b.a.test:8443/", "https://*.a.test:*/*")
    assert _locations.surely_matches("http://[::1]:80/", "http://*/*")
