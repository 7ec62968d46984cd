"""A wakeloop.toml gives an app, or an error that says where it is wrong."""

import copy
import json
import re

from hypothesis import strategies as st

from support.fuzzing import fuzz, mutated, paths, pieced, put, unhurried
from wakeloop import App, Event, SetupError
from wakeloop._app.declared import read_app

# Reading an app opens no connection, and no piece below can name a module to import.
DOCUMENT = {
    "model": {"use": "anthropic", "name": "claude-opus-5-5", "api_key": "not-a-key"},
    "tools": [{"use": "read_file", "root": "."}],
    "agents": {
        "lead": {
            "system": "In ${REGION:-Europe}.",
            "agents": ["counter"],
            "hooks": [
                "deliver",
                {"use": "budget", "turns": 5},
                {"use": "permissions", "deny": ["read_file(*.key)"]},
            ],
        },
        "counter": {"description": "Counts.", "max_turns": 3, "output": {"type": "object"}},
    },
    "sources": {"alerts": {"use": "webhook", "secret": ["not-a-secret"]}},
    "routes": [
        {
            "source": "alerts",
            "to": "lead",
            "types": ["alert.*"],
            "when": {"data": {"severity": ["page", "crit*"]}},
            "key": "{data.service}-{type}",
            "into": "inbox",
        }
    ],
}
EVENT = Event("alert.fired", data={"severity": "page", "service": "db"})
WORDS = ["use", "name", "lead", "counter", "alerts", "webhook", "budget", "data", "alerts.name"]
TEXT = st.sampled_from(WORDS) | pieced(*WORDS, "${", "$${", "}", "{", ".", " ", "*", "[", most=3)
VALUES = st.recursive(
    st.booleans() | st.integers(-2, 2**70) | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
SYNTAX = pieced(*"[]{}=,.\"'#\\\n\r\xa0\ufeff", "1979-05-27", most=2)


def inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(k)} = {inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def as_toml(document):
    return "".join(f"{name} = {inline(value)}\n" for name, value in document.items())


def with_value(path, value):
    put(document := copy.deepcopy(DOCUMENT), path, value)
    return as_toml(document)


FILES = st.builds(with_value, st.sampled_from(list(paths(DOCUMENT))), VALUES)


@unhurried
def test_a_bent_file_is_an_app_or_an_error_with_its_place(tmp_path):
    file = tmp_path / "wakeloop.toml"
    file.write_text(as_toml(DOCUMENT))
    assert read_app(file).routes[0].key(EVENT) == "db-alert.fired"

    def outcome(text):
        file.write_bytes(text.encode())
        try:
            return read_app(file)
        except SetupError as error:
            return str(error)

    def check(text):
        found = outcome(text)
        assert isinstance(found, App) or re.search(r"wakeloop\.toml[: ]| is not set", found)

    fuzz(check, FILES | mutated(as_toml(DOCUMENT), SYNTAX), examples=20)
