"""An instance's page says what ran, what is waiting and what failed."""

import asyncio

import pytest
from playwright.async_api import expect

from support.browsing import MARKUP
from support.console_app import BIG
from wakeloop import Agent, App, ModelError, Patch, before
from wakeloop.testing import Scripted
from wakeloop_hooks import budget, compact


async def opened(tab, *messages):
    for message in messages:
        await tab.daemon.client.send("ops", "k", message, wait=30 * (len(messages) > 1) or None)
    await tab.visit("ops", "k")
    return tab.page.get_by_role("log")


async def test_an_edited_call_shows_the_arguments_that_ran(tab):
    log = await opened(tab, "deploy to alice")
    await tab.insist(tab.button("Edit"))
    await tab.submit("Approve with these", Arguments=f'{{"target": "bob)]", "build": {BIG}}}')
    await expect(log).to_contain_text("Result:")
    await tab.page.reload()
    summary = log.locator(".call-summary")
    parts = ["deploy", "edited", f'target="bob)]", build={BIG}', "done", f"deployed {BIG} to bob)]"]
    await expect(summary.locator("> *")).to_have_text(parts)
    await summary.click()
    await expect(log.locator("h3:has-text('The model asked for') + pre")).to_contain_text("alice")


async def test_a_result_cannot_pass_its_call_off_as_edited(tab):
    log = await opened(tab, "deploy to echo")
    await tab.insist(tab.button("Approve"))
    await expect(log.locator(".call .badge")).to_have_text("done")
    await expect(log.locator(".call .args")).to_have_text('target="echo", build=1')


async def test_a_cancelled_or_denied_call_is_not_an_error(tab):
    log = await opened(tab, "hang")
    await tab.button("Cancel pending tools").click()
    await expect(log).to_contain_text("Result: Cancelled")
    await opened(tab, "deploy")
    await tab.insist(tab.button("Deny"))
    await tab.submit("Deny the call")
    await expect(log.locator(".call .badge")).to_have_text(["cancelled", "denied"])


async def test_a_call_answered_on_a_paused_instance_says_so_until_it_applies(tab, client):
    await opened(tab, "deploy")
    card = tab.page.locator(".approval")
    await card.wait_for()
    await client.pause("ops", "k")
    await tab.insist(tab.button("Approve"))
    await expect(card).to_contain_text("It applies when the instance is resumed.")
    await tab.page.reload()
    await expect(card).to_contain_text("It applies when the instance is resumed.")
    await expect(card.get_by_role("button")).to_have_count(0)
    await tab.button("Resume").click()
    await expect(card.locator(".outcome")).to_have_text("Answered by the console.")


async def test_a_colleagues_answer_on_a_paused_instance_shows_on_the_overview(tab, client):
    await client.send("ops", "k", "deploy")
    (call,) = (await tab.daemon.state_when("ops", "k", lambda s: s.status == "waiting")).calls
    await client.pause("ops", "k")
    await client.deny("ops", "k", call)
    await expect(tab.page.locator(".approval .badge")).to_have_text("denied")
    await expect(tab.button("Approve")).to_have_count(0)
    await expect(tab.page.locator(".outcome")).to_contain_text("Answered. It applies")


async def test_a_hook_that_fails_again_is_not_called_resumed(tab):
    await opened(tab, "break")
    await tab.button("Try again").click()
    await expect(tab.page.locator(".toast")).to_contain_text("It failed again.")


async def test_nor_is_a_model_that_fails_again_later(console_for):
    go_on = asyncio.Semaphore(1)

    class Refusing(Scripted):
        async def respond(self, request, stream):
            await go_on.acquire()
            raise ModelError("No credit.")

    tab = await console_for(App([Agent("ops", model=Refusing([]))]))
    await opened(tab, "hello")
    await tab.button("Try again").click()
    await expect(tab.page.locator(".toast")).to_have_text("Trying again…")
    go_on.release()
    await expect(tab.page.locator(".toast")).to_have_text("It failed again. No credit.")


async def test_a_draft_and_a_message_to_a_paused_instance_survive_a_reload(tab):
    log = await opened(tab, "hello")
    await tab.button("Pause").click()
    await tab.button("Resume").wait_for()
    box = tab.page.get_by_role("textbox", name="Message")
    await box.fill(MARKUP)
    await tab.page.reload()
    await tab.button("Resume").wait_for()
    await expect(box).to_have_value(MARKUP)
    await box.press("Enter")
    queued = log.locator(".message", has_text="queued until resumed")
    await expect(queued).to_contain_text(MARKUP)
    await tab.page.reload()
    await expect(queued).to_contain_text(MARKUP)
    await expect(box).to_have_value("")
    await tab.button("Resume").click()
    await expect(log.locator(".user .text:visible")).to_have_text(["hello", MARKUP])
    await expect(queued).to_have_count(0)

    await box.fill("private")
    await tab.button("Sign out").click()
    assert await tab.page.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize("paused", [False, True])
async def test_a_deferred_call_is_answered_here(tab, client, paused):
    log = await opened(tab, "ask")
    card = tab.page.locator(".deferred")
    await expect(card.locator("header")).to_contain_text("waiting for a resultask_financetimes out")
    if paused:
        await client.pause("ops", "k")
        await tab.page.reload()
    await tab.button("Answer").click()
    await tab.submit("Send the result", Result=f"paid {MARKUP}")
    if paused:
        await expect(card).to_contain_text("It applies when the instance is resumed.")
        await tab.button("Resume").click()
    await expect(log).to_contain_text(f"Result: paid {MARKUP}")
    await expect(card).to_have_count(0)


async def test_a_held_call_inside_a_collapsed_sub_agent_is_announced(tab):
    log = await opened(tab, "delegate deploy to prod")
    await log.locator("summary", has_text="sub-agent").click()
    await expect(tab.button("Approve")).to_be_hidden()
    notice = tab.page.locator(".alerts .notice")
    await expect(notice).to_contain_text("sub-agent needs approval")
    await expect(notice).to_contain_text('deploy(target="prod", build=1)')
    await notice.get_by_role("link").click()
    await expect(tab.button("Approve")).to_be_visible()


def overloaded(request):
    raise ModelError("Overloaded.", retryable=True, retry_after=50)


def await_ci(s):
    return Patch(stop=False, timers={"give up": 7200}, reason="CI has not reported")


@pytest.mark.parametrize(
    ("script", "hooks", "said"),
    [
        (overloaded, [], "For another try of the model call. Overloaded."),
        (lambda _: "ok", [budget(turns=1, per="day")], "For the gate 'budget': "),
        (
            lambda _: "ok",
            [before("rest", await_ci)],
            "For a message, an event or a timer, since a hook keeps the run open",
        ),
    ],
    ids=["retry", "budget", "event"],
)
async def test_waiting_says_for_what(console_for, script, hooks, said):
    tab = await console_for(App([Agent("ops", model=Scripted(script), hooks=hooks)]))
    await opened(tab, "one")
    await tab.daemon.state_when("ops", "k", lambda s: s.messages and s.status != "running")
    await opened(tab, "two")
    await expect(tab.page.locator(".notice")).to_contain_text(said)
    await expect(tab.page.locator(".notice header")).to_contain_text(" in ")
    await tab.visit("ops")
    await expect(tab.page.locator("tbody .note")).to_contain_text(said)


async def test_a_compaction_and_a_restart_are_marked_and_lead_to_the_earlier_messages(console_for):
    hooks = [compact(600, summarize=lambda old: f"In short {MARKUP}")]
    tab = await console_for(App([Agent("ops", model=Scripted(lambda _: "ok"), hooks=hooks)]))
    log = await opened(tab, *(f"number {n} {'word ' * 100}" for n in range(6)))
    await expect(log.locator(".cut")).to_contain_text("Compacted")
    await expect(log).not_to_contain_text("number 1")
    await log.get_by_text("The summary that the model reads").click()
    await expect(log.locator(".cut .text")).to_have_text(f"In short {MARKUP}")
    await tab.button("Show the earlier messages").click()
    await expect(log).to_contain_text("number 1")

    await tab.button("Back to live").click()
    await tab.daemon.client.restart("ops", "k")
    await expect(log.locator(".cut")).to_contain_text("Restarted")
    await tab.button("Show the earlier messages").click()
    await expect(log).to_contain_text("number 5")


@pytest.mark.parametrize("status", [410, 500, 503])
async def test_an_earlier_state_that_cannot_be_loaded_does_not_leave_the_latest_on_show(
    tab, status
):
    log = await opened(tab, "one", "two")
    await expect(log).to_contain_text("Heard: two")
    refusal = {"status": status, "json": {"detail": "Not today."}}
    await tab.page.route(lambda url: "at=" in url, lambda route: route.fulfill(**refusal))
    await tab.button("Previous commit").click()
    await expect(tab.page.get_by_role("alert")).to_contain_text("cannot be shown. Not today.")
    await expect(tab.page.locator(".message:visible, .facts, .title .badge")).to_have_count(0)
    await tab.button("Back to live").click()
    await expect(log.get_by_text("Heard: two")).to_be_visible()
