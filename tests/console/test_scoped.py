"""A scoped token gets a console of its own, in which nothing is offered that would be refused."""

from playwright.async_api import expect

STEERING = ["Cancel pending tools", "Interrupt", "Pause", "Send event", "Restart", "Fork"]
ANSWERS = ["Approve", "Edit", "Deny"]
# By role: the buttons of an instance, those of its sub-agent, and those of a held call.
BUTTONS = {
    "read": ([], [], []),
    "review": ([], [], ANSWERS),
    "full": (STEERING, ["Cancel pending tools", "Interrupt", "Pause", "Restart"], ANSWERS),
}


async def signed_in(tab, client, role):
    """Gives the requests that the daemon refuses from now on."""
    refused = []
    token = await client.mint_token("ops", role=role, prefix="acme:", name=f"{role}-alice")
    await tab.page.goto("about:blank")
    tab.page.on("response", lambda reply: reply.status >= 400 and refused.append(reply.url))
    await tab.page.goto(f"{tab.daemon.url}/#token={token}")
    await expect(tab.page.locator(".holder")).to_have_text(f"{role}-alice{role}keys acme:…")
    return refused


async def test_each_role_sees_its_own_instances_and_buttons(open_tab, daemon, client):
    await client.send("ops", "acme:1", "delegate deploy to ours")
    await client.send("ops", "globex:1", "deploy to theirs")
    tab = await open_tab(daemon)
    page = tab.page
    for role, (own, childs, answers) in BUTTONS.items():
        refused = await signed_in(tab, client, role)
        await expect(page.locator(".approval dd").first).to_have_text('"ours"')
        await expect(page.locator(".approval button")).to_have_text(answers)
        await expect(page.locator("main h2")).to_have_text(["Needs a person", "Agents"])
        await tab.button("Trace").wait_for()
        await page.get_by_role("link", name="Notes").click()
        await page.get_by_text("No notes yet").wait_for()
        await tab.visit("ops")
        await expect(page.locator("tbody .key")).to_have_text(["acme:1"])
        await expect(tab.button("New instance")).to_have_count(int(role == "full"))
        await page.get_by_role("link", name="acme:1").click()
        child = page.locator(".alerts").get_by_role("link")
        await child.wait_for()
        await expect(page.locator(".title button")).to_have_text(own)
        await expect(page.get_by_role("textbox")).to_have_count(int(role == "full"))
        await child.click()
        await page.get_by_text("Parent").wait_for()
        await expect(page.locator(".title button")).to_have_text(childs)
        await expect(page.get_by_role("textbox")).to_have_count(0)
        assert refused == []

    await tab.insist(tab.button("Approve"))
    await expect(page.locator(".commit .by")).to_have_text(["full-alice: "])


async def test_a_chat_token_gets_the_conversation_alone(open_tab, daemon, client, model):
    tab = await open_tab(daemon)
    page, refused = tab.page, await signed_in(tab, client, "chat")
    await expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["ops0"])
    await tab.button("New instance").click()
    await expect(page.get_by_label("Key", exact=True)).to_have_value("acme:")
    await tab.submit("Start", Key="acme:1", Message="say **bold**")
    await expect(page.locator(".assistant strong")).to_have_text("bold")
    await expect(page.locator(".timeline, .scrubber, .facts, .tabs")).to_have_count(0)

    async def say(text):
        await page.get_by_role("textbox").fill(text)
        await tab.button("Send").click()

    await say("stream")
    await expect(page.locator(".streaming")).to_contain_text("First")
    model.go_on.set()
    await expect(page.locator(".assistant:visible").last).to_contain_text("and last.")
    await expect(page.locator(".streaming")).to_be_hidden()
    await say("deploy to prod")
    await expect(page.locator(".approval")).to_contain_text("needs approval")
    await expect(page.locator("main .button:visible")).to_have_text(["Interrupt", "Send"])
    await tab.button("Interrupt").click()
    await expect(page.locator(".call .badge")).to_have_text("cancelled")
    await say("tip")
    await expect(page.locator(".approval:not(.answered) button")).to_have_text(["Approve", "Deny"])
    await tab.insist(tab.button("Approve"))
    await expect(page.get_by_role("log")).to_contain_text("Result: tipped")
    assert refused == []

    await page.get_by_role("textbox").fill("a draft")
    await client.revoke_tokens(name="chat-alice")
    await expect(page.get_by_role("alert")).to_contain_text("expired or been revoked")
    await tab.sign_in()
    await tab.visit("ops", "acme:1")
    await expect(page.locator(".commit").last).to_contain_text("chat-alice: say **bold**")
    await expect(page.get_by_role("textbox")).to_have_value("")
