"""Each action, through the browser, checked against what the daemon then holds."""

from playwright.async_api import expect

from support.browsing import MARKUP, PHONE
from support.console_app import BIG

KEY = f"octo/app#12?%2F {MARKUP} 🚀"


async def say(tab, text):
    box = tab.page.get_by_role("textbox", name="Message")
    await box.fill(text)
    await box.press("Enter")
    await expect(box).to_have_value("")


async def opened(tab, client, message):
    await client.send("ops", KEY, message)
    await tab.visit("ops", KEY)
    return tab.page.get_by_role("log")


async def test_a_new_instance_chats_and_its_answer_shows_as_it_is_written(tab, model, client):
    await tab.page.get_by_role("navigation").get_by_role("link", name="ops").click()
    await tab.button("New instance").click()
    await tab.submit("Start", Key=KEY, Message=MARKUP)
    log = tab.page.get_by_role("log")
    await expect(log).to_contain_text(f"Heard: {MARKUP}")
    await expect(tab.page.get_by_role("heading", level=1)).to_have_text(f"ops / {KEY}")

    await say(tab, "stream")
    await expect(log).to_contain_text(f"First {MARKUP}")
    assert (await client.state("ops", KEY)).last.text == "stream"
    model.go_on.set()
    await expect(log.locator(".streaming")).to_be_hidden()
    await expect(log.get_by_text("First")).to_have_text([f"First {MARKUP} and last."])


async def test_a_call_is_approved_edited_and_denied(tab, daemon, client):
    log = await opened(tab, client, "deploy")
    await expect(tab.page.locator(".approval")).to_contain_text(f"risky {MARKUP}")
    await expect(tab.page.locator(".approval")).to_contain_text(str(BIG))
    await tab.insist(tab.button("Approve"))
    await expect(log).to_contain_text(f"Result: deployed {BIG} to {MARKUP}")

    await say(tab, "deploy")
    await tab.insist(tab.button("Edit"))
    dialog = tab.page.get_by_role("dialog")
    shown = await dialog.get_by_label("Arguments").input_value()
    for wrong, complaint in (("{oops", "must be JSON"), ("[1]", "must be a JSON object")):
        await tab.submit("Approve with these", Arguments=wrong)
        await expect(dialog.get_by_role("alert")).to_contain_text(complaint)
        await expect(dialog.get_by_label("Arguments")).to_have_value(wrong)
    await tab.submit("Approve with these", Arguments=shown.replace("<img", "staging <img"))
    await expect(log).to_contain_text(f"deployed {BIG} to staging {MARKUP}")

    await daemon.rested("ops", KEY, run=2)
    await say(tab, "deploy")
    await tab.insist(tab.button("Deny"))
    await tab.submit("Deny the call", Reason=f"not {MARKUP}")
    result = (await daemon.rested("ops", KEY, run=3)).messages[-2]
    assert result.is_error
    assert f"not {MARKUP}" in result.text
    await expect(tab.page.locator(".approval button")).to_have_count(0)


async def test_a_call_that_somebody_else_answered_first_is_refused_in_the_dialog(
    tab, daemon, client
):
    await opened(tab, client, "deploy")
    await tab.insist(tab.button("Deny"))
    (call,) = (await client.state("ops", KEY)).calls
    await client.approve("ops", KEY, call.id)
    await tab.submit("Deny the call", Reason="too late")
    await expect(tab.page.get_by_role("alert")).to_contain_text("already been answered")
    assert (await daemon.rested("ops", KEY)).last.text.startswith("Result: deployed")


async def test_tools_are_cancelled_and_a_run_is_interrupted(tab, daemon, client):
    log = await opened(tab, client, "hang")
    await tab.button("Cancel pending tools").click()
    state = await daemon.rested("ops", KEY)
    assert (state.outcome, state.messages[-2].is_error) == ("answered", True)
    await expect(tab.button("Interrupt")).to_have_count(0)

    await say(tab, "hang")
    await expect(log.locator(".call").last).to_contain_text("running")
    await tab.button("Interrupt").click()
    assert (await daemon.rested("ops", KEY, run=2)).outcome == "stopped"
    await expect(tab.page.locator(".title .badge")).to_have_text("idle · stopped")


async def test_a_test_event_waits_out_a_pause_and_a_restart_starts_over(tab, daemon, client):
    log = await opened(tab, client, "hello")
    await expect(log).to_contain_text("Heard: hello")
    await tab.button("Pause").click()
    await tab.button("Resume").wait_for()
    await tab.button("Send event").click()
    await tab.submit("Send the event", Type=MARKUP, Text=f"news {MARKUP}", Data="{")
    await expect(tab.page.get_by_role("alert")).to_contain_text("The data must be JSON")
    await tab.submit("Send the event", Data=f'{{"id": {BIG}}}')
    await expect(tab.page.locator(".notice")).to_contain_text("1 input waiting")

    await tab.button("Resume").click()
    await expect(log).to_contain_text("news")
    (record,) = await daemon.records("ops", KEY, "event")
    assert [record["event"][name] for name in ("type", "text", "data")] == [
        MARKUP,
        f"news {MARKUP}",
        {"id": BIG},
    ]

    await tab.button("Restart").click()
    await tab.submit("Restart it", First_message=MARKUP)
    await expect(log.locator(".text:visible")).to_have_text([MARKUP, f"Heard: {MARKUP}"])


async def test_a_failure_shows_its_traceback_and_can_be_skipped(tab, daemon, client):
    await client.send("ops", KEY, "break")
    await expect(tab.page.locator(".notice")).to_contain_text(f"broken {MARKUP}")
    await tab.page.get_by_role("link", name=KEY).click()
    await tab.page.get_by_text("Traceback").click()
    await expect(tab.page.locator(".notice pre")).to_contain_text("in fussy")
    await tab.button("Skip this change").click()
    await daemon.state_when("ops", KEY, lambda s: s.status == "idle")
    await expect(tab.page.locator(".notice")).to_have_count(0)


async def test_a_sub_agent_shows_inside_its_call_and_is_approved_there(tab, client):
    log = await opened(tab, client, "delegate")
    nested = log.locator(".sub-agent")
    await tab.insist(nested.get_by_role("button", name="Approve"))
    await expect(log).to_contain_text("Result: Result: deployed")
    await expect(nested).to_contain_text(f"Result: deployed {BIG}")

    await tab.page.reload()  # it has finished, and is still to be found
    await log.get_by_text("sub-agent").click()
    await expect(nested).to_contain_text("Result: deployed")
    await expect(log.get_by_text("sub-agent")).to_be_in_viewport()
    await nested.get_by_role("link").click()
    await expect(tab.page.locator(".facts")).to_contain_text(f"ops / {KEY}")


async def test_a_reviewer_approves_on_a_phone_and_is_offered_nothing_else(open_tab, daemon, client):
    await client.send("ops", KEY, "deploy")
    tab = await open_tab(daemon, **PHONE)
    await tab.sign_in("token for/a+reviewer")
    approve = tab.button("Approve")
    await expect(approve).to_be_in_viewport(ratio=1)
    assert (await approve.bounding_box())["height"] >= 44
    assert await tab.page.evaluate("document.documentElement.scrollWidth") == 390
    await approve.tap()
    assert (await daemon.rested("ops", KEY)).last.text.startswith("Result: deployed")

    await tab.visit("ops", KEY)
    await expect(tab.page.get_by_role("log")).to_contain_text("Result: deployed")
    assert await tab.page.evaluate("document.documentElement.scrollWidth") == 390
    await expect(tab.page.locator(".title button, textarea:visible")).to_have_count(0)
