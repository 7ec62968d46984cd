"""`shared()`, as a user's own hooks and tools use it."""

import pytest

from support.agents import call, harness
from support.errands import differences
from wakeloop import Agent, Patch, SetupError, StoreError, shared, tool
from wakeloop._store.shared import TableId
from wakeloop.testing import Scripted


async def count_messages(s):
    if s.change.kind != "message":
        return None
    table = shared("counts")
    count = entry.value + 1 if (entry := await table.get("messages")) else 1
    await table.put("messages", count)
    return Patch(inject=f"Message {count}, after that of {entry and entry.writer.key}.")


async def test_a_backtest_is_told_what_the_hook_was_and_writes_nothing():
    h = harness(None, count_messages)
    await h.send("one")
    h.select("agent", "other")
    assert (await h.send("two")).messages[1].text == "Message 2, after that of test."
    await h.send("three")
    revision = await h._store.tables.revision(TableId("counts", "agent"))
    assert await differences(h._engine, h._address) == []
    assert await h._store.tables.revision(TableId("counts", "agent")) == revision


async def test_a_backtest_says_when_a_new_hook_would_read_a_table():
    old, new = harness(), harness(None, count_messages)
    await old.send("one")
    new._engine.journal = old._engine.journal
    [text] = await differences(new._engine, old._address)
    assert "get() of the shared table 'counts'" in text


async def test_a_hook_waits_for_a_store_that_is_away(monkeypatch):
    h = harness(None, count_messages)
    get, errors = h._store.tables.get, [StoreError("away")]

    async def flaky(*args):
        if errors:
            raise errors.pop()
        return await get(*args)

    monkeypatch.setattr(h._store.tables, "get", flaky)
    assert (await h.send("one")).outcome == "answered"


async def test_a_sub_agents_write_is_redacted_and_names_the_instance_above_it():
    @tool
    async def look_up():
        await shared("people", "acme").put("ann", {"card": "4242"})

    child = Agent("child", model=Scripted([call("look_up"), "done"]), tools=[look_up])
    redact = lambda text: text.replace("4242", "****")  # noqa: E731
    h = harness([call("child", task="go"), "done"], agents=[child], redact=redact)
    h.select("agent", "octo/app#1")
    await h.send("go")
    [entry] = await h._store.tables.entries(TableId("people", scope="acme"))
    assert (entry.value, entry.writer.root) == ({"card": "****"}, ("agent", "octo/app#1"))


@pytest.mark.parametrize(
    ("use", "complaint"),
    [
        (lambda: shared("My:Table").entries(), "a-z, 0-9"),
        (lambda: shared("t", "").entries(), "scope is text of 1 to 512 bytes"),
        (lambda: shared("t").get(7), "key is text"),
        (lambda: shared("t").put("\ud800", 1), "key is text"),
        (lambda: shared("t").put("k", "x" * 70_000), "Split it"),
        (lambda: shared("t").put("k", object()), "not JSON"),
    ],
)
async def test_a_bad_use_is_refused_with_the_fix(use, complaint):
    state = await harness(None, lambda _: use()).send("go")
    assert complaint in state.error.message


def test_it_needs_a_hook_or_a_tool():
    with pytest.raises(SetupError, match="only from a hook or a tool"):
        shared("t")
