import json
from urllib.parse import urlencode

import pytest
import redis.asyncio

from support import samples
from support.daemons import SECRET
from support.deliveries import (
    assert_reads_the_same,
    assert_survives_any_field,
    keys,
    one,
    post,
    receive,
    signed,
)
from support.redis_server import RedisServer
from support.vendor_api import API_TOKEN, VendorApi, speaker, status, use
from wakeloop import Agent, App, Route
from wakeloop._ingest.intake import PATIENCE_SECONDS
from wakeloop.testing import Scripted
from wakeloop_sources import Slack, Webhook

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
POSTED = {"ok": True, "channel": "C1", "ts": "9.0"}
plain = Slack(SECRET)


@pytest.fixture
async def api():
    async with VendorApi() as server:
        server.on("/chat.postMessage", POSTED)
        yield server


@pytest.fixture
def source(api):
    return Slack(SECRET, token=API_TOKEN, base_url=api.url, channel="#ops")


def callback(**event):
    return {
        "type": "event_callback",
        "event_id": "Ev1",
        "team_id": "T1",
        "api_app_id": "A1",
        "authorizations": [{"user_id": "UBOT", "is_bot": True}],
        "event": event,
    }


def message(**fields):
    return callback(
        **{"type": "message", "channel": "C1", "user": "U1", "ts": "1.0", "text": "Hi"} | fields
    )


def changed(before=None, **fields):
    before = before or message()["event"]
    edit = {"message": before | fields, "previous_message": before}
    return callback(type="message", subtype="message_changed", channel="C1", ts="2.0", **edit)


@pytest.mark.parametrize("path", samples("slack/*.json"))
async def test_a_real_delivery_has_the_right_facts(path):
    body = json.loads(path.read_bytes())
    if "challenge" in body:
        assert (await receive(plain, body)).body == {"challenge": body["challenge"]}
        return
    event, said = await one(plain, path.read_bytes()), body["event"].get("message", body["event"])
    assert event.key == f"{body['event']['channel']}:{said.get('thread_ts', said['ts'])}"
    assert event.facts["actor"] == said["user"]
    assert event.automated == (path.name in ("message.bot.json", "message.changed.json"))
    await assert_reads_the_same(plain, body)


async def test_the_url_challenge_is_answered():
    reply = await receive(plain, {"type": "url_verification", "challenge": "c"})
    assert reply.body == {"challenge": "c"}


async def test_a_retry_a_mention_and_a_link_preview_are_one_event_but_an_edit_is_another():
    first = await one(plain, message())
    assert (await one(plain, message(), {"X-Slack-Retry-Num": "1"})).id == first.id
    assert (await one(plain, message(type="app_mention") | {"event_id": "Ev2"})).id == first.id
    assert (await one(plain, changed(attachments=[{"text": "preview"}]))).id == first.id
    edit = await one(plain, changed(text="a &lt; b", edited={"ts": "2.0"}))
    assert edit.id != first.id
    assert (edit.type, edit.key, edit.automated) == ("message_changed", first.key, False)
    assert edit.text.endswith("a < b")


@pytest.mark.parametrize(
    ("body", "type", "key"),
    [
        (message(ts="3.0", thread_ts="1.0", subtype="file_share", files=[{}]), "message", "C1:1.0"),
        (changed(text="Ho"), "message_changed", "C1:1.0"),
        (callback(type="pin_added", item={"channel": "C1", "ts": "1.0"}), "pin_added", "C1:1.0"),
        (callback(type="channel_created", channel={"id": "C2"}), "channel_created", "C2"),
        (callback(type="airship"), "airship", None),
    ],
)
async def test_each_kind_has_its_type_and_key_and_any_field_may_be_retyped(body, type, key):
    event = await one(plain, body)
    assert (event.type, event.key) == (type, key)
    await assert_survives_any_field(plain, body)


async def test_commands_and_buttons_arrive_as_forms():
    form = {"command": "/ask", "text": "why", "channel_id": "C1", "trigger_id": "t1"}
    command = await one(plain, urlencode(form).encode(), FORM)
    assert (command.type, command.id, command.key) == ("command", "t1", "C1")
    assert command.text == "ran /ask in <#C1>\nwhy"
    pressed = {
        "type": "block_actions",
        "user": {"id": "U1"},
        "channel": {"id": "C1"},
        "message": {"ts": "2.0", "thread_ts": "1.0", "bot_id": "B1", "app_id": "A1"},
        "actions": [{"action_id": "deploy", "value": "yes"}],
    }
    button = await one(plain, urlencode({"payload": json.dumps(pressed)}).encode(), FORM)
    assert (button.key, button.facts["actor"], button.automated) == ("C1:1.0", "U1", False)
    assert "deploy yes" in button.text


async def test_other_bots_are_automated_and_never_trusted_and_this_app_is_not_heard():
    source = Slack(SECRET, trusted=True)
    bot = await one(source, message(bot_id="B2", app_id="A2"))
    assert (bot.automated, bot.trusted) == (True, False)
    assert (await one(source, message())).trusted
    assert not (await one(Slack(SECRET, trusted=["U2"]), message())).trusted
    assert await receive(source, message(user="UBOT")) == []
    assert await receive(source, message(bot_id="B1", app_id="A1")) == []


def rich(text):
    run = [{"type": "text", "text": text}, {"type": "user", "user_id": "U3"}]
    return [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": run}]}]


@pytest.mark.parametrize("comment", ["Yours?", ""])
@pytest.mark.parametrize(
    "shared",
    [
        {"is_share": True, "text": "Disk full, <@U3>", "fallback": "Bo: Disk…"},
        {"is_msg_unfurl": True, "fallback": "Disk full, <@U3>"},
        {"is_share": True, "message_blocks": [{"message": {"blocks": rich("Disk full, ")}}]},
    ],
)
async def test_a_forward_shows_its_author_words_and_files(comment, shared):
    shared = shared | {"author_name": "Bo", "author_id": "U2", "files": [{"name": "df.txt"}]}
    body = message(text=comment, attachments=[shared])
    event = await one(Slack(SECRET, trusted=["U1"]), body)
    said = f"{comment}\nForwarded from Bo:\n> Disk full, <@U3>\nFiles: df.txt".strip()
    assert event.text == f"<@U1> wrote in <#C1>\n{said}"
    assert not event.trusted
    assert (await one(Slack(SECRET, trusted=["U1", "U2"]), body)).trusted
    await assert_survives_any_field(plain, body)


@pytest.mark.parametrize(
    "body",
    [
        changed(text="Ho", bot_id="B2"),
        changed(text="Ho", bot_profile={"id": "B2"}),
        changed(text="Ho", edited={"user": "B2", "ts": "2.0"}),
        changed(message(bot_id="B2")["event"], text="Ho", bot_id=None),
        changed(message(subtype="bot_message")["event"], text="Ho", subtype=None),
    ],
)
async def test_a_bots_edit_is_automated(body):
    event = await one(Slack(SECRET, trusted=True), body)
    assert (event.type, event.automated, event.trusted) == ("message_changed", True, False)


async def test_a_bots_edit_of_its_blocks_alone_is_news_and_a_preview_is_not():
    first = message(bot_id="B2", text="Deploy", blocks=rich("Running "))
    edit = await one(plain, changed(first["event"], blocks=rich("Failed ")))
    preview = changed(first["event"], attachments=[{"from_url": "https://a.test", "text": "A"}])
    assert edit.text.endswith("Deploy\nFailed <@U3>")
    assert edit.id != (await one(plain, first)).id == (await one(plain, preview)).id


INPUTS = {
    "why": {"type": "plain_text_input", "value": "It is late."},
    "size": {"type": "static_select", "selected_option": {"text": {"text": "L"}, "value": "large"}},
    "who": {"type": "multi_users_select", "selected_users": ["U2", "U3"]},
    "note": {"type": "plain_text_input", "value": None},
}
MODAL = {
    "type": "view_submission",
    "user": {"id": "U1"},
    "view": {"state": {"values": {"b": INPUTS}}},
}


async def test_what_was_entered_in_a_modal_is_in_the_text():
    event = await one(plain, urlencode({"payload": json.dumps(MODAL)}).encode(), FORM)
    assert event.text.endswith("why: It is late.\nsize: large\nwho: U2 U3")


@pytest.mark.parametrize("form", [{"command": "/ask"}, {"payload": json.dumps(MODAL)}])
async def test_a_command_or_a_modal_is_answered_with_nothing_while_redis_is_silent(
    form, serve, tmp_path
):
    agent = Agent("agent", model=Scripted([]), hooks=[lambda s: None])
    body = urlencode(form).encode()
    with RedisServer(tmp_path) as server:
        daemon = await serve(
            App([agent], routes=[Route(plain, to=agent, key="k")]), redis=server.url
        )
        async with redis.asyncio.from_url(server.url) as admin:
            await admin.client_pause(60_000, all=False)
            headers = FORM | signed("slack", body)
            answer = await daemon.http("POST", "/webhooks/slack", headers, data=body)
            await admin.client_unpause()
        assert (answer.status, answer.body) == (200, b"")
        assert len((await daemon.state_when("agent", "k", lambda s: s.inbox)).inbox) == 1
    assert PATIENCE_SECONDS <= 2  # Slack waits for 3 s


async def test_an_agent_sleeps_through_its_own_reply_and_wakes_on_a_quote(api, source, serve):
    agent = speaker("helpdesk", source.reply, "On it.")
    daemon = await serve(App([agent], routes=[Route(source, to=agent)]))
    receipts = []

    async def echo_before_answering(body):
        receipts.append(await post(daemon, "slack", message(ts="9.0", **body)))  # as a person
        return POSTED

    api.on("/chat.postMessage", echo_before_answering, POSTED)
    await post(daemon, "slack", message())
    await daemon.rested("helpdesk", "C1:1.0")
    [sent] = api.posted
    assert (sent["channel"], sent["thread_ts"], sent["text"]) == ("C1", "1.0", "On it.")
    assert [receipt["status"] for receipt in receipts] == ["ignored"]
    preview = await one(source, changed(message(**sent)["event"], attachments=[{}]))
    assert (preview.echo_of, preview.automated) == ("helpdesk", True)

    await post(daemon, "slack", message(ts="10.0", thread_ts="1.0", attachments=[sent]))
    await daemon.rested("helpdesk", "C1:1.0", run=2)


async def test_a_thread_that_an_agent_starts_leads_back_to_it(api, source, serve):
    agent = speaker("oncall", source.reply, "The disk is full.")
    routes = [Route(Webhook(SECRET), to=agent), Route(source, to=agent)]
    daemon = await serve(App([agent], routes=routes))
    for run in (1, 2):
        await daemon.webhook("key=disk", json={})
        await daemon.rested("oncall", "disk", run)
    places = [(sent["channel"], sent.get("thread_ts")) for sent in api.posted]
    assert places == [("#ops", None), ("C1", "9.0")]
    assert keys(await post(daemon, "slack", message(ts="10.0", thread_ts="9.0"))) == ["disk"]


async def test_a_long_reply_is_split_into_blocks_and_cannot_ping_everyone(api, source):
    await use(source.reply, [], text="<!channel> <@U1> a & b\n" + "word " * 1500)
    parts = [block["text"]["text"] for block in api.posted[0]["blocks"]]
    assert "".join(parts) == "&lt;!channel&gt; <@U1> a &amp; b\n" + "word " * 1500
    assert max(map(len, parts)) <= 3000


async def test_a_refusal_after_a_rate_limit_names_the_fix(api, source):
    refused = {"ok": False, "error": "not_in_channel"}
    api.on("/chat.postMessage", status(429, {}, {"Retry-After": "0"}), refused)
    result = await use(source.reply, [await one(source, message())], text="Hello")
    assert result.is_error
    assert "invite the app" in result.text


async def test_without_a_thread_or_a_channel_nothing_is_posted(api):
    source = Slack(SECRET, token=API_TOKEN, base_url=api.url)
    assert "channel=" in (await use(source.reply, [], text="Hello")).text
    assert not api.seen


async def test_a_persons_direct_messages_can_share_one_instance(api):
    source = Slack(SECRET, token=API_TOKEN, base_url=api.url, per_person=True)
    first, second, in_thread, others, public = [
        await one(source, message(**{"channel": "D1"} | fields))
        for fields in (
            {},
            {"ts": "2.0"},
            {"ts": "3.0", "thread_ts": "1.0"},
            {"channel": "D2", "user": "U2"},
            {"channel": "C1"},
        )
    ]
    found = [each.key for each in (first, second, in_thread, others, public)]
    assert found == ["D1", "D1", "D1", "D2", "C1:1.0"]
    assert (await one(plain, message(channel="D1"))).key == "D1:1.0"

    await use(source.reply, [first, second], text="Hello")
    await use(source.reply, [first, in_thread], text="Hello")
    places = [(sent["channel"], sent.get("thread_ts")) for sent in api.posted]
    assert places == [("D1", None), ("D1", "1.0")]
