"""`approvals()` and `ask_human()`, through each source and its vendor's rules."""

import json

import pytest
from msgspec.structs import replace

from support import until
from support.archives import until_archived
from support.asking import ByMail, InSlack, OnGitHub
from support.daemons import SECRET, write_app
from support.mail import smtp_server
from support.vendor_api import API_TOKEN, VendorApi, status
from wakeloop import Agent, App, Deny, HookError, Patch, Route, SetupError, ToolCall, before, run
from wakeloop._history.backtest import backtest
from wakeloop.testing import Harness, Scripted
from wakeloop_hooks import approvals, ask_human, deliver, permissions, stale_guard, untrusted_guard
from wakeloop_sources import GitHub, MailWebhook, Slack, Smtp, Webhook

PAY = ToolCall("pay", args={"to": "acme", "amount": 5})
ASK = ToolCall("ask_human", args={"question": "Which <b>?", "choices": ["red", "blue"]})


@pytest.fixture
async def api():
    async with VendorApi() as server:
        yield server


@pytest.fixture
def in_slack(api):
    return InSlack(api, trusted=[InSlack.ann])


@pytest.fixture
def on_github(api):
    return OnGitHub(api)


@pytest.fixture
def by_mail():
    with smtp_server() as outbox:
        yield ByMail(outbox)


@pytest.fixture(params=["in_slack", "on_github", "by_mail"])
def place(request, api):
    return request.getfixturevalue(request.param)


class Office:
    """An agent that makes these calls when it hears from the place."""

    def __init__(self, place, *calls, hooks=(), delegate=False, redact=None, **options):
        self.place, self.paid = place, []

        def pay(to: str, amount: int) -> str:
            self.paid.append((to, amount))
            return "Paid."

        people, via = [place.ann, place.bob], place.source
        work = {"model": Scripted([list(calls), "Done.", "Done."]), "tools": [pay]}
        if delegate:
            script = Scripted([ToolCall("clerk", args={"task": "Pay."}), "Done."])
            work = {"model": script, "agents": [Agent("clerk", **work)]}
        hooks = [
            deliver(),
            approvals(via=via, approvers=people, **options),  # before the gate that holds
            ask_human(via=via, people=people),
            permissions(ask="pay"),
            *hooks,
        ]
        agent = Agent("payer", hooks=hooks, redact=redact, **work)
        self.app = App([agent], routes=[Route(via, to=agent, key="k")])
        self.h = Harness(self.app, key="k")

    async def hear(self, request):
        for event in await self.place.source.receive(request):
            await self.h.route(event)
        self.h.select("payer", "k")
        return await self.h.advance(0.01)

    async def start(self):
        await self.hear(self.place.opening())
        self.ticket = self.place.ticket()
        return self

    async def answer(self, person, verb, words=""):
        return await self.hear(self.place.answer(self.ticket, person, verb, words))

    @property
    def results(self):
        return [message.text for message in self.h.state.messages if message.role == "tool"]

    async def assert_is_settled(self):
        """Nothing is left behind, no answer reached the inbox, and a backtest agrees."""
        s, engine = self.h.state, self.h._engine
        assert (s.status, s.run_number, s.timers, s.subscriptions) == ("idle", 1, {}, {})
        assert [key for key in s.ext if key.startswith(("approvals", "ask")) or "post" in key] == []
        posts = list(self.place.posts)
        tested = await backtest(engine.agents["payer"], engine.journal, self.h._address)
        assert (tested.differences, self.place.posts) == ([], posts)


async def test_the_first_listed_person_to_answer_decides(place):
    office = await Office(place, PAY, hooks=[stale_guard("pay")]).start()
    assert f"pay {json.dumps(PAY.args, indent=2)}" in place.posts[0]

    await office.answer(place.eve, "approve")
    assert office.paid == []
    await office.answer(place.bob, "approve")
    await office.answer(place.ann, "deny")
    await office.answer(place.bob, "approve")

    assert office.paid == [("acme", 5)]
    assert f"Approved by {place.source._asking.mention(place.bob)}." in place.posts[0]
    rulings = [x for record in await office.h.log() for x in record.get("calls", {}).values()]
    assert rulings[-1]["by"] == f"{place.source.name}:{place.bob}"
    await office.assert_is_settled()


async def test_a_denial_names_the_person_to_the_model_and_in_the_post(place):
    office = await Office(place, PAY).start()
    await office.answer(place.ann, "deny", "Too much.")
    await office.answer(place.bob, "approve")
    assert office.paid == []
    assert office.results[0].startswith(f"Denied: {place.source.name}:{place.ann} refused it")
    assert isinstance(place, InSlack) or "Too much." in office.results[0]
    assert "Denied by" in place.posts[0]
    await office.assert_is_settled()


async def test_a_sub_agents_call_is_posted_where_its_parent_was_asked(place):
    office = await Office(place, PAY, delegate=True).start()
    assert "clerk asks for approval" in place.posts[0]
    await office.answer(place.ann, "approve")
    assert (office.paid, office.results) == ([("acme", 5)], ["Done."])
    assert "Approved by" in place.posts[0]


async def test_a_call_too_long_to_show_cannot_be_approved_there(place):
    office = await Office(place, replace(PAY, args={"to": "x" * 70_000, "amount": 5})).start()
    assert "too many to show here" in place.posts[0]
    assert "xxx" not in place.posts[0]
    await office.answer(place.ann, "approve")
    assert office.paid == []
    await office.h.approve()
    assert len(office.paid) == 1
    assert "Approved elsewhere." in place.posts[0]


async def test_the_longest_call_that_slack_shows_is_whole(in_slack):
    await Office(in_slack, replace(PAY, args={"to": "x" * 9900, "amount": 5})).start()
    assert in_slack.posts[0].count("x") == 9900


@pytest.mark.parametrize("hidden", "\u202e\u200b\u2028\xa0\x1b\x7f\r\u3164\ufe0f\U000e0041")
async def test_a_character_that_would_not_show_is_escaped(in_slack, hidden):
    args = {"to": f"é<!here>&amp;{hidden}", "amount": 5}
    await Office(in_slack, replace(PAY, args=args)).start()
    [post] = in_slack.posts
    assert hidden not in post
    assert "é<!here>&amp;" in post
    assert json.loads(post[post.index("{") : post.rindex("}") + 1]) == args


async def test_an_answer_to_an_earlier_form_of_the_call_approves_nothing(place):
    def raise_it(s):
        calls = {c.id: replace(c, args={"to": "acme", "amount": 500}) for c in s.calls}
        return Patch(calls=calls) if "raise" in s.ext else None

    office = await Office(place, PAY, hooks=[raise_it]).start()
    await office.h.set_ext({"raise": True})
    await office.answer(place.ann, "approve")
    assert office.paid == []
    assert "Withdrawn: the call has changed." in place.posts[0]
    await office.hear(place.answer(place.ticket(), place.ann, "approve"))
    assert office.paid == [("acme", 500)]


async def test_each_call_has_its_own_post_and_answer(in_slack):
    office = await Office(in_slack, PAY, replace(PAY, args={"to": "b", "amount": 7})).start()
    first = in_slack.ticket(0)
    await office.answer(in_slack.ann, "approve")
    assert office.paid == [("b", 7)]
    await office.h.advance(3 * 86_400)
    assert office.results == ["Paid.", "Denied: Nobody approved it in time."]
    assert "Expired" in in_slack.posts[0]
    await office.hear(in_slack.answer(first, in_slack.ann, "approve"))
    assert office.paid == [("b", 7)]
    await office.assert_is_settled()


async def test_many_held_calls_are_posted_twenty_at_a_time(in_slack):
    office = await Office(in_slack, *[PAY] * 22).start()
    assert len(in_slack.posts) == 20
    await office.answer(in_slack.ann, "approve")
    assert (len(in_slack.posts), len(office.paid)) == (21, 1)


async def test_a_rule_still_denies_what_a_person_approved_and_the_post_says_so(in_slack):
    freeze = before("tool", lambda s: {"calls": {c.id: Deny() for c in s.calls if "f" in s.ext}})
    late = lambda s: Patch(ext={"f": True}) if s.change.kind == "match" else None  # noqa: E731
    office = await Office(in_slack, PAY, hooks=[late, freeze]).start()
    await office.answer(in_slack.ann, "approve")
    assert office.paid == []
    assert "but a rule then denied it" in in_slack.posts[0]


@pytest.mark.parametrize("call", [PAY, ASK])
@pytest.mark.parametrize("control", ["interrupt", "restart", "cancel_tools"])
async def test_a_cancelled_call_takes_its_buttons_away(in_slack, call, control):
    office = await Office(in_slack, call).start()
    await getattr(office.h, control)()
    assert "Withdrawn" in in_slack.posts[0]
    assert "actions" not in [block["type"] for block in in_slack.messages["9.0"]["blocks"]]
    assert (office.h.state.timers, office.h.state.subscriptions) == ({}, {})


async def test_a_copy_of_a_true_answer_counts_for_nothing_by_any_other_way(in_slack):
    office = await Office(in_slack, PAY).start()
    [answer] = await in_slack.source.receive(in_slack.answer(office.ticket, "UANN", "approve"))
    await office.h.push(answer)
    await office.hear(in_slack.opening(f"approve wakeloop_buttons:{office.ticket}", ts="2.0"))
    assert office.paid == []


async def test_a_stranger_in_slack_is_told_in_private(in_slack):
    office = await Office(in_slack, PAY).start()
    await office.answer(in_slack.eve, "approve")
    assert [(note["user"], note["thread_ts"]) for note in in_slack.notes] == [("UEVE", "1.0")]


async def test_a_post_is_tried_until_slack_is_back(in_slack, api):
    api.on("/chat.postMessage", status(503), status(503), in_slack._post)
    office = Office(in_slack, PAY, where="C9")
    await office.hear(in_slack.opening())
    await office.h.advance(60)
    assert [(m["channel"], m.get("thread_ts")) for m in in_slack.messages.values()] == [
        ("C9", None)
    ]


async def test_a_call_with_nowhere_to_be_posted_stays_held_and_warns(in_slack, caplog):
    office = Office(in_slack, PAY, ASK)
    state = await office.h.send("Pay.")
    assert [call.state for call in state.calls] == ["held"]
    assert "Pass it where=" in caplog.text
    assert "nowhere to ask" in office.results[0]


async def test_only_a_persons_own_new_comment_on_that_issue_counts(on_github):
    office = await Office(on_github, PAY).start()
    command, tools = f"/wakeloop approve {office.ticket}", on_github.source._tools
    for request in [
        on_github.comment(tools.marks.sign("payer", command), "ann"),  # the model, with her token
        on_github.comment(tools.marks.sign("payer", f"{command}\n\0").replace("\0", "?"), "ann"),
        on_github.comment(command, "ann", "edited"),
        on_github.comment(command, "ann", number=13),
        on_github.comment(f"> {command}\nShould I?", "ann"),
        on_github.comment(f"{command} if it is cheap", "ann"),
        on_github.comment(on_github.posts[0], "ann"),
    ]:
        await office.hear(request)
    assert office.paid == []
    await office.hear(on_github.comment(command, "ANN"))
    assert office.paid == [("acme", 5)]


async def test_a_comment_that_someone_edits_is_void_and_is_posted_anew(on_github):
    office = await Office(on_github, PAY).start()
    shown = on_github.posts[0]
    changes = {"body": {"from": shown}}
    await office.hear(
        on_github.comment(shown.replace(": 5", ":  5"), "eve", "edited", changes=changes)
    )
    await office.answer("ann", "approve")
    assert office.paid == []
    assert "Void" in on_github.posts[0]
    assert on_github.ticket() != office.ticket


async def test_arguments_cannot_leave_githubs_code_block_or_scroll_out_of_sight(on_github):
    args = {"to": "```\n<!--" + " " * 300 + "mallory", "amount": 5}
    await Office(on_github, replace(PAY, args=args)).start()
    _, block, _ = on_github.posts[0].split("\n````\n")
    assert max(map(len, block.splitlines())) < 90
    assert json.dumps(args, indent=2) in block.replace("↩\n", "")


async def test_only_a_verified_persons_plain_yes_by_mail_counts(by_mail):
    office = await Office(by_mail, PAY).start()
    asked, ann = office.ticket, by_mail.ann
    assert "http" not in asked.get_content()
    assert by_mail.mails("customer@example.test") == []
    for request in [
        by_mail.answer(asked, ann, "approve", dmarc="fail"),
        by_mail.answer(asked, ann, "approve", auto_submitted="auto-replied"),
        by_mail.answer(asked, ann, "approve", x_wakeloop_agent="payer"),
        by_mail.answer(asked, by_mail.eve, "approve", reply_to=ann),
        by_mail.answer(asked, ann, "yes,", "but only 3"),
        by_mail.answer(asked, ann, ""),
    ]:
        await office.hear(request)
    assert office.paid == []
    assert by_mail.posts[0].count("Nothing was decided") == 2
    await office.hear(by_mail.answer(asked, ann, "Approved.", subject="AW: changed"))
    assert office.paid == [("acme", 5)]
    await office.assert_is_settled()


@pytest.mark.parametrize(("call", "verb"), [(PAY, "approve"), (ASK, "answer")])
async def test_an_agent_that_redacts_addresses_still_knows_its_people(by_mail, call, verb):
    office = await Office(by_mail, call, redact=lambda text: text.replace("@", " at ")).start()
    await office.answer(by_mail.ann, verb, "" if call is PAY else "red")
    assert office.results == ["Paid." if call is PAY else "mail:ann@example.test answered: red"]


async def test_a_question_gets_the_first_listed_persons_words(place):
    office = await Office(place, ASK).start()
    assert all(text in place.posts[0] for text in ("Which <b>?", "red", "blue"))
    for person, words in [(place.eve, "black"), (place.bob, "green"), (place.ann, "red")]:
        await office.answer(person, "answer", words)
    [result] = office.results
    assert result == f"{place.source.name}:{place.bob} answered: green"
    assert "Answered by" in place.posts[0]
    await office.assert_is_settled()


async def test_a_choice_is_a_button_or_its_number(place):
    office = await Office(place, ASK).start()
    await office.answer(place.ann, "choice:2" if isinstance(place, InSlack) else "answer", "2")
    assert "answered: blue" in office.results[0]


async def test_a_question_times_out_as_an_ordinary_result(in_slack):
    office = await Office(in_slack, ASK).start()
    state = await office.h.advance(86_400)
    assert (state.messages[-2].is_error, office.results) == (False, ["Nobody answered in time."])
    await office.assert_is_settled()


async def test_a_reply_in_the_thread_ends_a_question_unless_it_is_a_strangers(in_slack):
    office = await Office(in_slack, ASK).start()
    await office.hear(in_slack.opening("Black.", ts="2.0", thread_ts="1.0", user="UEVE"))
    assert office.results == []
    state = await office.hear(in_slack.opening("Red.", ts="3.0", thread_ts="1.0"))
    assert "A message came" in office.results[0]
    assert "Red." in state.messages[-2].text


async def test_an_answer_is_not_untrusted_text(in_slack):
    office = await Office(in_slack, PAY, hooks=[untrusted_guard("pay", "deny")]).start()
    await office.answer(in_slack.bob, "approve")
    assert office.paid == [("acme", 5)]


@pytest.mark.parametrize(
    ("via", "options", "fix"),
    [
        (Webhook(SECRET), {}, "takes a Slack, GitHub or mail source"),
        (Slack(SECRET), {}, "token="),
        (Slack(insecure=True, token="t"), {}, "secret="),
        (Slack(SECRET, token="t"), {"approvers": ["@ann"]}, "member ID"),
        (Slack(SECRET, token="t"), {"approvers": []}, "nobody to ask"),
        (Slack(SECRET, token="t"), {"expires": "soon"}, "expires="),
        (GitHub(SECRET, token="t"), {"where": "acme/app"}, "acme/app#12"),
        (MailWebhook(SECRET, smtp=Smtp("localhost"), address="a@b.test"), {}, "verified_by="),
    ],
)
def test_a_set_up_that_could_not_verify_or_post_is_refused(via, options, fix):
    with pytest.raises(SetupError, match=fix):
        approvals(via=via, **{"approvers": ["UANN"]} | options)


async def test_run_posts_and_takes_the_answer_from_a_pull_source(by_mail):
    class Mailbox:
        name, _asking = "mail", by_mail.source._asking

        async def listen(self, cursor, send):
            await until(by_mail.mails)
            await send(await by_mail.source.receive(by_mail.answer(by_mail.ticket(), ann, "yes")))
            await until(lambda: False)

    def pay(to: str, amount: int) -> str:
        return "Paid."

    ann = by_mail.ann
    hooks = [permissions(ask="pay"), approvals(via=Mailbox(), approvers=ann)]
    result = await run("Pay.", model=Scripted([PAY, "Done."]), tools=[pay], hooks=hooks, timeout=30)
    assert result.state.messages[-2].text == "Paid."
    assert "Approved by" in by_mail.posts[0]


async def test_run_does_not_wait_for_a_webhook_that_it_cannot_take(in_slack):
    hooks = [permissions(ask="pay"), approvals(via=in_slack.source, approvers="UANN")]
    with pytest.raises(HookError, match="Pass approve="):
        await run("Pay.", model=Scripted([PAY]), hooks=hooks, timeout=30)


async def deliver_to(daemon, request):
    answer = await daemon.http("POST", "/webhooks/slack", dict(request.headers), data=request.body)
    assert answer.status == 200


async def test_an_answer_wakes_an_archived_instance(
    in_slack, serve, tmp_path, raw_redis, namespace
):
    office = Office(in_slack, PAY)
    daemon = await serve(office.app, archive=str(tmp_path / "archive"), archive_after=0.1)
    await deliver_to(daemon, in_slack.opening())
    await until(lambda: in_slack.posts)
    await until_archived(raw_redis, namespace, "k", "payer")
    await deliver_to(daemon, in_slack.answer(in_slack.ticket(), "UANN", "approve"))
    await until(lambda: "Approved by" in in_slack.posts[0] and office.paid)


async def test_a_fork_asks_for_itself_and_leaves_the_originals_post_alone(in_slack, serve):
    office = Office(in_slack, PAY)
    daemon = await serve(office.app)
    await deliver_to(daemon, in_slack.opening())
    await daemon.state_when("payer", "k", lambda s: "slack_posts" in s.ext)
    async with daemon.client as client:
        await client.fork("payer", "k", "copy")
        await client.resume("payer", "copy")
        await until(lambda: len(in_slack.posts) == 2)
        await deliver_to(daemon, in_slack.answer(in_slack.ticket(0), "UANN", "approve"))
        await daemon.rested("payer", "k")
        assert [call.state for call in (await client.state("payer", "copy")).calls] == ["held"]
    await until(lambda: "Approved by" in in_slack.posts[0])
    assert len(office.paid) == 1


async def test_an_answer_to_a_paused_instance_counts_once_it_resumes(in_slack):
    office = await Office(in_slack, PAY).start()
    await office.h.pause()
    await office.answer(in_slack.ann, "approve")
    assert office.paid == []
    await office.h.resume()
    assert len(office.paid) == 1


TOOLS = """
from wakeloop import ToolCall
from wakeloop.testing import Scripted

def pay(amount: int) -> str:
    return "Paid."

calls = [ToolCall("pay", args={"amount": 5}), ToolCall("ask_human", args={"question": "Which?"})]
model = Scripted(lambda request: "Done." if request.messages[-1].role == "tool" else calls)
"""
TOML = """
[agents.payer]
model = {{ use = "app:model" }}
tools = ["app:pay"]
hooks = [
    {{ use = "permissions", ask = "pay" }},
    {{ use = "approvals", via = "slack", approvers = ["UANN"], expires = "1h" }},
    {{ use = "ask_human", via = "slack" }},
]

[sources.slack]
secret = "{secret}"
token = "{token}"
base_url = "{url}"
channel = "C1"
trusted = ["UANN"]
"""


async def test_a_toml_app_with_no_route_takes_answers_after_a_kill(in_slack, api, spawn, tmp_path):
    write_app(tmp_path, TOOLS)
    (tmp_path / "w.toml").write_text(TOML.format(secret=SECRET, token=API_TOKEN, url=api.url))
    daemon = await spawn(app="w.toml")
    async with daemon.client as client:
        await client.send("payer", "k", "Pay.")
    await daemon.state_when("payer", "k", lambda s: len(s.ext.get("slack_posts", ())) == 2)
    await daemon.kill()

    daemon = await spawn(app="w.toml")
    await deliver_to(daemon, in_slack.answer(in_slack.ticket(0), "UANN", "approve"))
    await deliver_to(daemon, in_slack.answer(in_slack.ticket(1), "UANN", "answer", "That one."))
    state = await daemon.rested("payer", "k")
    results = {message.text for message in state.messages if message.role == "tool"}
    assert results == {"Paid.", "slack:UANN answered: That one."}
    await until(lambda: all("by <@UANN>" in post for post in in_slack.posts))
    assert len(in_slack.posts) == 2
