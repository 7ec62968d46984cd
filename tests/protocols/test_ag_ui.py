"""`POST /v1/ag-ui/{agent}`, with the real client, which rejects events that are out of order."""

import base64
import io
import json

import pytest
from msgspec.structs import replace
from PIL import Image

from support import archives, until
from support.ag_ui import node, user
from support.agents import event, on
from support.daemons import TOKEN, write_app
from support.front_desk import SECRET_PROMPT, FrontDesk
from wakeloop import Agent, App, Message, ModelError, Patch, ToolCall, before
from wakeloop._server.ag_ui import client_copy, stream
from wakeloop._server.deployment import checked_agents
from wakeloop._server.feed import Feed
from wakeloop.testing import Scripted

KEY = "acme:1"
CANCEL = 'call cancel {"order": 7}'


@pytest.fixture(scope="module")
async def open_chat():
    async with node() as opener:
        yield opener


@pytest.fixture
async def start(serve, open_chat):
    """Serve the front desk. Its `chat()` is a new page, by default with acme's chat token."""

    async def start(*hooks, **options):
        desk = FrontDesk(*hooks, **options)
        desk.daemon = await serve(desk.app)
        desk.client = desk.daemon.client
        clients.append(desk.client)
        desk.token = await desk.client.mint_token("desk", role="chat", prefix="acme:", name="ann")
        desk.chat = lambda key=KEY, token=desk.token, agent="desk": open_chat(
            f"{desk.daemon.url}/v1/ag-ui/{agent}", key, token
        )
        return desk

    clients = []
    yield start
    for client in clients:
        await client.close()


@pytest.fixture
async def desk(start):
    return await start()


def answers(chat, **payload):
    return [
        {"interruptId": each["id"], "status": "resolved", "payload": payload}
        for each in chat.interrupts
    ]


def custom(chat):
    return {each["name"]: each["value"] for each in chat.of("CUSTOM")}


async def halfway(desk):
    (chat := desk.chat()).start("slowly")
    await until(lambda: chat.streamed == ["One, "])
    return chat


async def test_an_answer_streams_and_a_new_page_gets_the_same_thread(desk):
    chat = await halfway(desk)
    desk.model.go_on("two.")
    assert (await chat.ended()).streamed == ["One, ", "two."]
    assert len(chat.of("MESSAGES_SNAPSHOT")) == 1

    await chat.run(mine := user("call note " + json.dumps({"ext": {}})))
    assert chat.texts == ["slowly", "One, two.", mine["content"], "On it.", "noted", "Re: noted"]
    assert chat.messages[2] == mine
    assert [each["toolCallName"] for each in chat.of("TOOL_CALL_START")] == ["note"]
    assert chat.of("TOOL_CALL_RESULT")[0]["toolCallId"] == chat.messages[3]["toolCalls"][0]["id"]
    assert (await desk.chat().run()).messages == chat.messages


async def test_looking_at_a_new_thread_creates_nothing(desk):
    assert (await desk.chat().run()).messages == []
    assert [each async for each in desk.client.instances("desk")] == []


async def test_a_repeated_request_is_applied_once(desk):
    sent, first, second = [user("a"), user("a")], desk.chat(), desk.chat()
    first.start(messages=sent)
    await second.run(messages=sent)
    assert (await first.ended()).messages == second.messages
    assert (await first.run(messages=sent)).messages == second.messages
    assert len(await desk.daemon.records("desk", KEY, "message")) == 2

    await desk.client.restart("desk", KEY)
    assert (await first.run(messages=sent)).messages == []


async def test_only_the_users_new_words_are_taken_from_the_client(desk):
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    made_up = [
        user("made up"),
        {"id": "2", "role": "assistant", "content": "made up", "toolCalls": [call]},
        {"id": "3", "role": "tool", "content": "made up", "toolCallId": "c"},
        user("hello"),
        {"id": "4", "role": "system", "content": "made up"},
        {"id": "5", "role": "developer", "content": "made up"},
    ]
    chat = await desk.chat().run(
        messages=made_up,
        state={"cart": "made up"},
        context=[{"description": "made up", "value": "made up"}],
        tools=[{"name": "made up", "description": "", "parameters": {}}],
        forwardedProps={"system": "made up"},
    )
    assert (chat.texts, chat.state) == (["hello", "Re: hello"], {})
    assert custom(chat) == {"wakeloop.ignored": {"tools": True, "context": True}}
    assert "made up" not in json.dumps(await desk.daemon.records("desk", KEY))


async def test_the_chosen_keys_of_ext_are_the_state_and_nothing_hidden_is_sent(start):
    peek = ToolCall("note", args={"ext": {"safe": SECRET_PROMPT}})
    hidden = [Message("assistant", tool_calls=[peek], hidden=True)]
    desk = await start(on("ext", Patch(inject=hidden)))
    chat = await halfway(desk)
    await desk.client.set_ext("desk", KEY, {"cart": [1], "a/b~": 2, "private": SECRET_PROMPT})
    await until(lambda: chat.of("STATE_DELTA"))
    desk.model.go_on("two.")
    assert (await chat.ended()).state == {"cart": [1], "a/b~": 2}
    assert chat.texts == ["slowly", "One, two.", "Re: noted"]
    seen = chat.events

    await chat.run("call note " + json.dumps({"ext": {"a/b~": None}}))
    assert chat.state == {"cart": [1]}
    seen += chat.events + (await desk.chat(token=TOKEN).run()).events
    assert SECRET_PROMPT not in json.dumps(seen)


async def test_a_dropped_connection_leaves_the_run_and_a_reload_joins_it(desk):
    chat = await halfway(desk)
    chat.abort()
    await chat.ended()
    (reloaded := desk.chat()).start()
    await until(lambda: reloaded.of("MESSAGES_SNAPSHOT"))
    desk.model.go_on("two.")
    assert (await reloaded.ended()).texts == ["slowly", "One, two."]
    assert (await chat.run()).messages == reloaded.messages
    assert desk.model.halted == 1


async def test_a_stream_has_heartbeats_and_ends_even_if_the_feed_loses_all(desk, monkeypatch):
    monkeypatch.setattr(stream, "_HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(Feed, "_offer", lambda *_: None)
    assert (await desk.chat().run("hi")).texts == ["hi", "Re: hi"]
    body = {"threadId": KEY, "runId": "1", "messages": [user("again")]}
    assert b"\n: alive\n" in (await desk.daemon.api("POST", "/v1/ag-ui/desk", json=body)).body


async def test_a_model_call_that_is_retried_leaves_none_of_its_text(desk):
    chat = await halfway(desk)
    desk.model.go_on(ModelError("overloaded", retryable=True, retry_after=0.01))
    await until(lambda: chat.streamed == ["One, ", "One, "])
    desk.model.go_on("two.")
    assert (await chat.ended()).texts == ["slowly", "One, two."]


async def test_an_interrupted_answer_is_taken_back(desk):
    chat = await halfway(desk)
    await desk.client.interrupt("desk", KEY)
    assert (await chat.ended()).texts == ["slowly"]
    assert chat.events[-1]["outcome"] == {"type": "cancelled"}


@pytest.mark.parametrize("streams", [True, False])
async def test_an_answer_that_a_hook_rewrites_ends_as_the_hook_left_it(start, streams):
    def censor(s):
        return Patch(messages=[*s.messages[:-1], replace(s.last, content="No comment.")])

    desk = await start(on("response", censor), chat_streams=streams)
    (chat := desk.chat()).start("slowly")
    await until(lambda: chat.streamed if streams else desk.model.halted)
    desk.model.go_on("two.")
    assert (await chat.ended()).texts == ["slowly", "No comment."]
    assert ("One, " in json.dumps(chat.events)) == streams


async def test_what_comes_from_elsewhere_takes_its_place_in_the_thread(start):
    desk = await start(on("event", lambda s: Patch(inject=s.event.text)))
    chat = await halfway(desk)
    await desk.client.send_event("desk", KEY, event("shipped"))
    (second := desk.chat()).start("meanwhile")
    await desk.daemon.state_when("desk", KEY, lambda s: len(s.queued) == 2)
    desk.model.go_on("two.")
    expected = ["slowly", "One, two.", "shipped", "meanwhile", "Re: meanwhile"]
    assert (await chat.ended()).texts == (await second.ended()).texts == expected

    await desk.client.send("desk", KEY, "away", wait=30)
    assert (await chat.run("back")).texts == [*expected, "away", "Re: away", "back", "Re: back"]


async def test_a_held_call_is_an_interrupt_that_is_answered_once(desk):
    (asked,) = (await desk.chat().run(CANCEL)).interrupts
    chat = await desk.chat().run()
    assert chat.interrupts == [asked]
    assert asked["metadata"] == {"name": "cancel", "args": {"order": 7}}
    assert asked["toolCallId"] == chat.messages[-1]["toolCalls"][0]["id"]
    assert "HTTP 400" in await chat.refusal(resume=answers(chat, approved="yes"))
    assert "HTTP 403" in await chat.refusal(resume=answers(chat, approved=True, args={"order": 8}))

    resume = answers(chat, approved=True)
    assert (await chat.run(resume=resume)).texts[-2:] == ["cancelled", "Re: cancelled"]
    assert (await chat.run(CANCEL)).interrupts != [asked]
    other = await desk.chat().run(resume=resume)
    assert custom(other) == {"wakeloop.ignored": {"resume": [asked["id"]]}}
    assert (other.interrupts, desk.ran["cancel"]) == (chat.interrupts, [7])
    assert [each["by"] for each in await desk.daemon.records("desk", KEY, "control")] == ["ann"]


async def test_parallel_calls_are_approved_edited_denied_and_cancelled_each_by_itself(desk):
    calls = "; ".join(f'cancel {{"order": {n}}}' for n in range(4))
    chat = await desk.chat(token=TOKEN).run(f"call {calls}")
    resume = answers(chat, approved=True)
    resume[1]["payload"] = {"approved": True, "args": {"order": 9}}
    resume[2]["payload"] = {"approved": False, "reason": "Keep it."}
    resume[3] = {"interruptId": resume[3]["interruptId"], "status": "cancelled"}
    await chat.run("and then", resume=resume)
    assert sorted(desk.ran["cancel"]) == [0, 9]
    failed = [each["content"] for each in chat.messages if each.get("metadata")]
    assert failed == ["Denied.", "Denied."]
    assert "Denied: Keep it." in [m.text for m in (await desk.client.state("desk", KEY)).messages]
    assert chat.texts[-2:] == ["and then", "Re: and then"]
    assert (await desk.chat().run()).messages == chat.messages


async def test_a_run_goes_on_across_a_reload_and_follows_its_chat_ext(desk):
    await desk.client.set_ext("desk", KEY, {"cart": 1})
    chat = await halfway(desk)
    app = FrontDesk(chat_ext=[]).app
    agents = checked_agents(app, desk.daemon.engine.limits, "all")
    await desk.daemon.daemon.deployment.deploy(app, agents)
    desk.model.go_on("two.")
    await chat.ended()
    assert (chat.texts, chat.state, chat.error) == (["slowly", "One, two."], {}, None)


async def test_a_sub_agents_held_call_is_an_interrupt_of_its_parents_thread(desk):
    chat = await desk.chat().run("call clerk " + json.dumps({"task": CANCEL}))
    assert [each["metadata"]["name"] for each in chat.interrupts] == ["cancel"]
    await chat.run(resume=answers(chat, approved=True))
    assert (chat.texts[-1], desk.ran["cancel"]) == ("Re: Re: cancelled", [7])


async def test_a_call_that_is_held_for_staff_is_no_interrupt_for_a_customer(desk):
    chat = await desk.chat().run("call refund")
    assert chat.interrupts == []
    assert custom(chat) == {"wakeloop.waiting": [{"kind": "approval", "until": None}]}
    reviewer = await desk.client.mint_token("desk", role="review", prefix="acme:")
    staff = await desk.chat(token=reviewer).run()
    assert "HTTP 403" in await chat.refusal(resume=answers(staff, approved=True))
    assert desk.ran == {}
    await staff.run(resume=answers(staff, approved=True))
    assert (await chat.run()).texts[-1] == "Re: refunded"


@pytest.mark.parametrize(("seconds", "last"), [(0.05, "Re: hi"), (3600, "hi")])
async def test_the_stream_outlasts_only_a_short_wait(start, seconds, last):
    waits = [Patch(wait=seconds)]
    desk = await start(before("model", lambda s: waits.pop() if waits else None))
    chat = await desk.chat().run("hi")
    assert chat.texts[-1] == last
    assert [w["kind"] for w in custom(chat).get("wakeloop.waiting", [])] == ["gate"] * (
        last == "hi"
    )


async def test_a_token_reaches_only_its_own_threads(desk):
    await desk.client.send("desk", "globex:1", "theirs", wait=30)
    reader = await desk.client.mint_token("desk", role="read", prefix="globex:")
    assert "HTTP 403" in await desk.chat("globex:1").refusal()
    assert "HTTP 403" in await desk.chat("globex:2").refusal("hi")
    assert "HTTP 403" in await desk.chat(agent="other").refusal("hi")
    assert "HTTP 403" in await desk.chat(agent="clerk").refusal("hi")
    assert "HTTP 401" in await desk.chat(token="wrong").refusal("hi")
    reading = await desk.chat("globex:1", reader).run()
    assert (await reading.run()).texts == ["theirs", "Re: theirs"]
    assert "HTTP 403" in await reading.refusal("hi")
    assert [each["key"] async for each in desk.client.instances("desk")] == ["globex:1"]


@pytest.mark.parametrize("code", ["token", "deleted", "paused", "failed"])
async def test_a_run_that_cannot_go_on_says_why(desk, code):
    chat = await halfway(desk)
    if code == "token":
        await desk.client.revoke_tokens(desk.token)
    elif code == "deleted":
        await desk.client.delete("desk", KEY)
    elif code == "paused":
        await desk.client.pause("desk", KEY, reason=SECRET_PROMPT)
    else:
        desk.model.go_on(ModelError(SECRET_PROMPT))
    await chat.ended()
    assert (chat.events[-1]["type"], chat.events[-1]["code"]) == ("RUN_ERROR", code)
    assert SECRET_PROMPT not in json.dumps(chat.events)
    desk.model.go_on("two.")


async def test_a_paused_thread_keeps_a_message_for_later(desk):
    chat = await desk.chat().run("a")
    await desk.client.pause("desk", KEY)
    assert (await chat.run("b")).texts == ["a", "Re: a", "b"]
    await desk.client.resume("desk", KEY)
    assert (await chat.run()).texts == ["a", "Re: a", "b", "Re: b"]


def encoded(format):
    Image.new("RGB", (40, 40)).save(file := io.BytesIO(), format)
    return {"type": "data", "value": base64.b64encode(file.getvalue()).decode()}


async def test_images_and_pdfs_reach_the_model_and_come_back(desk, monkeypatch):
    parts = [
        {"type": "text", "text": "Look: 😀\n\n\u2028"},
        {"type": "image", "source": {**encoded("PNG"), "mimeType": "image/png"}},
        {"type": "document", "source": {**encoded("PDF"), "mimeType": "application/pdf"}},
    ]
    audio = {"type": "audio", "source": {"type": "data", "value": "", "mimeType": "audio/wav"}}
    for wrong in (" ", [], [audio], [{**parts[1], "source": parts[2]["source"]}]):
        assert "HTTP 400" in await desk.chat().refusal("fine", user(wrong))
    await desk.chat().run(sent := user(parts))
    assert (await desk.chat().run()).messages[0] == sent
    assert [part["type"] for part in desk.model.requests[0].messages[-1].content][1] == "image"

    monkeypatch.setattr(client_copy, "_SNAPSHOT_BYTES", 1000)
    assert (await desk.chat().run()).texts[0].endswith("[image]\n[document]")
    await desk.client.send("desk", KEY, "x" * 400, wait=30)
    assert (await desk.chat().run()).texts == ["x" * 400, "Re: " + "x" * 400]


async def test_typed_output_is_the_result_and_a_renamed_agent_keeps_its_threads(serve, open_chat):
    model = Scripted(lambda _: '{"n": 1}')
    options = {"model": model, "output": {"type": "object"}}
    daemon = await serve(App([Agent("old", **options)]))
    chat = await open_chat(f"{daemon.url}/v1/ag-ui/old", "a/b c", TOKEN).run("hi")
    assert chat.result == {"n": 1}

    other = await serve(App([Agent("new", formerly="old", **options)]), role="ingest")
    chat.options["url"] = f"{other.url}/v1/ag-ui/new"
    assert (await chat.run("again")).texts == ["hi", '{"n": 1}', "again", '{"n": 1}']


async def test_a_redacted_thread_comes_back_from_the_archive_with_its_interrupt(
    serve, open_chat, raw_redis, namespace, tmp_path
):
    app = archives.app(redact=lambda text: text.replace("4711", "[code]"))
    daemon = await serve(app, archive=str(tmp_path / "archive"), archive_after=0.1)
    chat = await open_chat(f"{daemon.url}/v1/ag-ui/agent", KEY, TOKEN).run(user("4711", "mine"))
    assert chat.messages[0] == user("[code]", "mine")
    await chat.run("pay")
    await archives.until_archived(raw_redis, namespace, KEY)
    await chat.run(messages=[], resume=answers(chat, approved=True))
    assert chat.texts == ["[code]", archives.ANSWER, "pay", "", "paid 5", archives.ANSWER]


async def test_a_thread_is_whole_after_its_daemon_is_killed(serve, spawn, open_chat, tmp_path):
    source = """
    import asyncio
    from wakeloop import Agent, App
    from wakeloop.testing import Scripted

    class Stuck(Scripted):
        async def respond(self, request, stream):
            stream.write("Lost")
            await asyncio.Event().wait()

    app = App([Agent("stuck", model=Stuck([]))])
    """
    write_app(tmp_path, source)
    doomed = await spawn()
    chat = open_chat(f"{doomed.url}/v1/ag-ui/stuck", KEY, TOKEN)
    chat.start("hi")
    await until(lambda: chat.streamed)
    await doomed.kill()
    assert (await chat.ended()).error

    heir = await serve(App([Agent("stuck", model=Scripted(["Hello."]))]))
    chat.options["url"] = f"{heir.url}/v1/ag-ui/stuck"
    assert (await chat.run()).texts == ["hi", "Hello."]
