"""`Agent(redact=)`: the original is stored nowhere, whichever way it comes in."""

import base64
import json
import re
from email import message_from_bytes

import pytest

from support import until
from support.agents import call, event, harness, on, records
from support.contents import everything_in
from support.daemons import SECRET
from support.files import make_pdf
from support.mail import received, smtp_server, with_files
from support.proxy import Proxy
from wakeloop import (
    Agent,
    ApiError,
    App,
    Deferred,
    Patch,
    Route,
    Send,
    SetupError,
    ToolCall,
    ToolContext,
    ToolError,
    pdf,
    tool,
)
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import deliver, permissions
from wakeloop_sources import MailWebhook, Smtp, Webhook

CARD = "4111-1111-1111-1111"


def hide(text):
    return re.sub(r"\b\d{4}(-\d{4}){3}\b", "[card]", text)


def fussy(text):
    if CARD in text:
        raise ValueError(f"I cannot redact {text}")
    return text


def once(asked):
    return Scripted(lambda request: "ok" if request.messages[-1].role == "tool" else asked)


@tool
async def lookup(context: ToolContext, fails: bool = False):
    context.patch(Patch(ext={"card": CARD}, append={"cards": [CARD]}, inject=CARD))
    if fails:
        raise ToolError(f"No account for {CARD}")
    return {"note": f"first line\n{CARD}"}


@tool
async def leak():
    return f"It is {CARD}"


@tool
async def pay(card: str, note: str = ""):
    return Deferred()


@pytest.fixture
def stored(raw_redis, namespace):
    return lambda: everything_in(raw_redis, namespace)


async def test_nothing_that_the_api_takes_is_stored_as_it_came(serve, stored):
    model = once(call("pay", card="none", note="as asked"))
    agent = Agent("a", model=model, tools=[pay], hooks=[permissions(ask="pay")], redact=hide)
    daemon = await serve(App([agent]))
    client, path = daemon.client, "/v1/agents/a/k"
    data = {"deep": [{"card": CARD}], CARD: 1, "4222-2222-2222-2222": 2, "n": 5}
    await client.send_event("a", "k", event(id="e", text=CARD, data=data, facts={"card": CARD}))
    assert (await daemon.api("PUT", path, json={"context": CARD})).status == 200
    assert (await daemon.api("PATCH", f"{path}/ext", json={"x": [CARD]})).status == 200
    await client.send("a", "k", [{"type": "text", "text": CARD}, pdf(make_pdf(CARD))])

    (held,) = (await daemon.state_when("a", "k", lambda s: s.calls)).calls
    edit = {"approve": True, "args": {**held.args, "card": CARD}, "reason": CARD}
    assert (await daemon.api("POST", f"{path}/calls/{held.id}", json=edit)).status == 200
    state = await daemon.state_when("a", "k", lambda s: s.status == "waiting" and s.running)
    assert state.running[0].args == {"card": "[card]", "note": "as asked"}
    answer = await daemon.api("POST", f"{path}/calls/{held.id}", json={"result": [f"\n{CARD}"]})
    assert answer.status == 200

    state = await daemon.rested("a", "k")
    assert state.inbox[0].data == {
        "deep": [{"card": "[card]"}],
        "[card]": 1,
        "[card] (3)": 2,
        "n": 5,
    }
    assert "pdf" not in state.messages[1].content[1]
    restart = await daemon.api("POST", f"{path}/restart", json={"content": CARD, "reason": CARD})
    assert restart.status == 200
    everything = await stored()
    assert "[card]" in everything
    assert CARD not in everything


@pytest.mark.parametrize("fails", [False, True])
async def test_a_tools_result_error_and_patch_are_redacted(fails):
    h = harness([call("lookup", fails=fails), "ok"], tools=[lookup], redact=hide)
    state = await h.send("go")
    assert "[card]" in state.messages[2].text
    assert state.ext == ({} if fails else {"card": "[card]", "cards": ["[card]"]})
    assert CARD not in json.dumps(await h.log())


async def test_a_result_is_redacted_before_it_is_cut(monkeypatch):
    @tool
    async def long():
        return "x" * 989 + f" {CARD} and more"

    monkeypatch.setenv("WAKELOOP_MAX_TOOL_RESULT_CHARACTERS", "1000")
    state = await harness([call("long"), "ok"], tools=[long], redact=hide).send("go")
    assert state.messages[2].text[989:].startswith(" [card] and\n[Cut")


async def test_a_sub_agent_inherits_it_and_its_answer_is_redacted():
    child = Agent("child", model=Scripted([call("leak"), f"I know {CARD}"]), tools=[leak])
    h = Harness(Agent("lead", model=once(call("child", task="go")), agents=[child], redact=hide))
    assert (await h.send("go")).messages[2].text == "I know [card]"
    [spawned] = await records(h, "child")
    assert h.select("child", spawned["key"]).messages[2].text == "It is [card]"


async def test_an_emitted_event_is_redacted_for_its_receiver():
    forward = on("message", Patch(emit=Send(event(text=CARD), agent="careful")))
    front = Agent("front", model=once("ok"), hooks=[forward])
    h = Harness(App([front, Agent("careful", model=once("ok"), redact=hide)]))
    await h.send("go")
    assert h.select("careful", "test").inbox[0].text == "[card]"


@pytest.mark.parametrize("broken", [fussy, lambda text: None if CARD in text else text])
async def test_a_function_that_fails_lets_nothing_through(broken, serve, stored, caplog):
    agent = Agent("a", model=once(call("leak")), tools=[leak], redact=broken)
    other, source = Agent("other", model=once("ok"), redact=hide), Webhook(SECRET)
    daemon = await serve(App([agent, other], routes=[Route(source, to=x) for x in (agent, other)]))
    with pytest.raises(ApiError, match="redact= function of agent 'a'") as refusal:
        await daemon.client.send("a", "k", CARD)
    delivery = await daemon.webhook("key=k", data=CARD)
    state = await daemon.client.send("a", "k", "go", wait=30)

    assert (refusal.value.status, delivery.status) == (503, 503)
    assert state.messages[2].is_error
    assert "withheld" in state.messages[2].text
    await daemon.state_when("other", "k", lambda s: s.inbox)
    await daemon.daemon.service.delivery_log.write()
    assert CARD not in f"{await stored()} {caplog.text} {refusal.value} {delivery.body}"


async def test_a_sub_agents_answer_that_cannot_be_redacted_becomes_an_error():
    child = Agent("child", model=Scripted([CARD]))
    h = Harness(Agent("lead", model=once(call("child", task="go")), agents=[child], redact=fussy))
    state = await h.send("go")
    assert (state.outcome, state.messages[2].is_error) == ("answered", True)
    assert CARD not in json.dumps(await h.log())


async def test_the_spool_has_no_original_and_routes_still_see_it(serve, redis_url, tmp_path):
    def marked(text):  # it would show if a text were mapped twice
        return hide(text) + "!" * text.startswith("pay")

    source = Webhook(SECRET)
    agents = [Agent(name, model=once("ok"), redact=f) for name, f in (("a", marked), ("b", fussy))]
    routes = [
        Route(source, to="a", when=lambda e: "pay" in e.text, key=lambda e: e.text[-4:]),
        Route(source, to="b", when=lambda e: "fuss" in e.text),
    ]
    async with Proxy(int(redis_url.rpartition(":")[2])) as proxy:
        daemon = await serve(App(agents, routes=routes), redis=proxy.url)
        proxy.cut()
        answers = [await daemon.webhook(data=f"{x} {CARD}") for x in ("pay", "ignore", "fuss")]
        assert [answer.status for answer in answers] == [200, 200, 503]
        on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("spool-*"))
        assert b"[card]" in on_disk
        assert CARD.encode() not in on_disk

        proxy.mend()
        state = await daemon.state_when("a", "1111", lambda s: s.inbox)
        assert [each.text for each in state.inbox] == ["pay [card]!"]
        await until(daemon.daemon.service.intake.spool.is_empty)


async def test_a_mail_is_redacted_inside_its_encodings_and_can_still_be_answered():
    files = {"card.txt": f"Grüße {CARD}".encode(), "bill.pdf": make_pdf(CARD), "a.bin": b"\0\1"}
    with smtp_server() as outbox:
        smtp = Smtp("127.0.0.1", port=outbox.port, tls="off")
        mail = MailWebhook(SECRET, smtp=smtp, address="help@example.test")
        calls = [ToolCall("mail_attachment", args={"name": name}) for name in files]
        model = Scripted([calls, call("mail_reply", text="Hello"), "ok"])
        tools = [mail.attachment, mail.reply]
        agent = Agent("a", model=model, tools=tools, hooks=[deliver()], redact=hide)
        h = Harness(App([agent], routes=[Route(mail, to=agent)]))
        await h.route(
            await received(
                with_files(*((n, "application/octet-stream", x) for n, x in files.items()))
            )
        )

    results = [message.text for message in h.state.messages if message.role == "tool"]
    assert sum("[card]" in text for text in results) == 2
    assert any("left out" in text for text in results)
    assert results[-1] == "Sent to customer@example.test."
    [record] = await records(h, "event")
    raw = message_from_bytes(base64.b64decode(record["event"]["data"]["raw"]))
    assert not any(CARD.encode() in (part.get_payload(decode=True) or b"") for part in raw.walk())


def test_an_async_function_is_refused():
    async def later(text):
        return text

    with pytest.raises(SetupError, match="plain function"):
        Agent("a", redact=later)
