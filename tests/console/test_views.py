"""What the overview, the list and an instance's history show."""

import base64

from playwright.async_api import expect

from support.browsing import MARKUP
from wakeloop import Agent, App, Patch, image
from wakeloop.testing import Scripted

ODD_KEYS = [".", "..", "a/../b", "%", "#token=%2F?at=1 a+b", "__proto__", "👩‍💻/שלום"]


async def test_the_overview_counts_and_explains_a_refusal_and_an_event(tab, daemon):
    page = tab.page
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    await expect(page.get_by_text("No events in this time")).to_be_visible()

    await daemon.webhook("key=k", {"Idempotency-Key": MARKUP}, data=MARKUP)
    refused = await daemon.webhook("key=k", {"Authorization": "Bearer wrong"}, data="x")
    usd = (await daemon.rested("ops", "k")).usage.usd
    await expect(page.locator(".refusals")).to_contain_text(refused.json["detail"])
    await expect(page.locator(".source")).to_contain_text("1 stored · 1 refused")
    await expect(page.locator(".tile strong")).to_have_text(["0", "0", "1", "0", "0"])
    spend = f"${usd:.4f}" if usd < 0.1 else f"${usd:.2f}"
    await expect(page.locator(".figure strong")).to_have_text(["1", spend])

    await page.get_by_label("An event's id").fill(MARKUP)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_contain_text("applied")
    await page.get_by_role("dialog").get_by_role("link").first.click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("ops / k")


async def test_the_list_is_live_paged_filtered_and_searched_by_keyboard(tab, daemon, client):
    page, keys = tab.page, tab.page.locator("tbody .key")
    await tab.visit("ops")
    await expect(page.get_by_text("No instances yet")).to_be_visible()
    for number in range(52):
        await client.set_ext("ops", f"quiet-{number}", {"n": number})
    await client.send("ops", MARKUP, "deploy")
    await expect(keys.first).to_have_text(MARKUP)
    await expect(keys).to_have_count(50)
    await tab.button("Older").click()
    await expect(keys).to_have_text(["quiet-2", "quiet-1", "quiet-0"])

    await tab.button("held").click()
    await expect(keys).to_have_text([MARKUP])
    await tab.button("all").click()
    await page.keyboard.press("/")
    await page.keyboard.type("ET-51")
    await expect(keys).to_have_text(["quiet-51"])
    await page.reload()  # the address holds the search
    await keys.get_by_role("link", name="quiet-51").press("Enter")
    await expect(page.get_by_text("No messages yet")).to_be_visible()


async def test_any_text_is_a_key(tab, client):
    for number, key in enumerate(ODD_KEYS):
        await client.send("ops", key, f"I am number {number}.")
    await client.send("ops", "fdp.\u202eexe", "hello")
    for number, key in enumerate(ODD_KEYS):
        await tab.visit("ops")
        await tab.page.locator("tbody").get_by_text(key, exact=True).dispatch_event("click")
        await expect(tab.page.get_by_role("log")).to_contain_text(f"I am number {number}.")

    await tab.visit("ops", "..")
    await tab.button("Pause").click()
    await tab.button("Resume").wait_for()
    assert (await client.state("ops", "..")).status == "paused"
    await tab.visit("ops", "fdp.\u202eexe")
    await expect(tab.page.get_by_role("heading", level=1)).to_have_text(r"ops / fdp.\u202eexe")


async def test_the_timeline_shows_a_difference_its_cause_and_the_state_then(tab, daemon, client):
    page = tab.page
    await client.send("ops", "k", "note old")
    seq = (await daemon.rested("ops", "k")).seq + 1
    await client.send("ops", "k", "note new")
    await tab.visit("ops", "k")
    await expect(page.get_by_role("log")).to_contain_text("Heard: note new")

    commit = page.locator(f".commit[data-seq='{seq}']")
    await commit.get_by_text("take_note").click()
    await expect(commit.locator(".patch h3")).to_have_text(f"take_noteasked {MARKUP}")
    ext = commit.locator(".difference", has_text=f"ext.{MARKUP}")
    await expect(ext.locator("del")).to_have_text('"old"')
    await expect(ext.locator("ins")).to_have_text('"new"')
    await tab.button("Why?").click()
    await expect(page.get_by_role("dialog")).to_contain_text('because a user sent "note new"')
    await page.keyboard.press("Escape")
    await expect(tab.button("Why?")).to_be_focused()

    await tab.button("State").click()
    state = page.locator(".state")
    await expect(state).to_contain_text('"new"')
    await expect(state.locator(".line")).to_contain_text("in 60 min")
    await state.get_by_role("button", name="Who set this?").click()
    await expect(page.get_by_role("dialog")).to_contain_text(f"take_note set ext.{MARKUP}")
    await page.keyboard.press("Escape")
    await page.get_by_role("slider").press("Home")
    await expect(state).to_contain_text('"old"')
    await expect(page.get_by_role("log").locator(".text:visible")).to_have_text(["note old"])
    await expect(page.locator(".title button")).to_have_text(["Fork"])

    await tab.button("Fork").click()
    await tab.submit("Make the fork", New_key="k")
    await expect(page.get_by_role("alert")).to_contain_text("exists already")
    await tab.submit("Make the fork", New_key=MARKUP)
    await tab.button("Resume").wait_for()
    copy = await client.state("ops", MARKUP)
    assert (copy.ext[MARKUP], len(copy.messages)) == ("old", 1)

    await page.go_back()
    await tab.button("Back to live").click()
    await expect(page.get_by_role("log")).to_contain_text("Heard: note new")


async def test_a_long_history_loads_its_end_and_the_rest_on_request(serve, open_tab):
    def pad(s):
        if not s.messages:
            return Patch(inject=[f"line {number}" for number in range(100)], stop=True)

    daemon = await serve(App([Agent("ops", model=Scripted([]), hooks=[pad])]))
    async with daemon.client as client:
        for number in range(45):
            await client.set_ext("ops", "k", {"n": number})
        tab = await open_tab(daemon)
        await tab.sign_in()
        await tab.visit("ops", "k")
        lines, commits = tab.page.locator(".message.user"), tab.page.locator(".commit")
        await expect(lines).to_have_count(60)
        await expect(lines.last).to_be_in_viewport()
        await tab.button("Show earlier messages (40)").click()
        await expect(lines).to_have_count(100)
        await expect(commits).to_have_count(40)
        await tab.button("Show older commits").click()
        await expect(commits).to_have_count(45)

        await client.delete("ops", "k")
        await expect(tab.page.get_by_text("There is no such instance")).to_be_visible()
        await client.set_ext("ops", "k", {"again": True})
        await expect(commits).to_have_count(1)
        await expect(commits).to_contain_text("set again")


async def test_long_text_folds_and_only_an_embedded_image_loads(tab, client):
    dot = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw==")
    parts = ["w" * 5000 + MARKUP, image(dot), image(f"{tab.daemon.url}/pixel.gif")]
    await client.send("ops", "k", parts)
    await tab.visit("ops", "k")
    message = tab.page.locator(".message.user")
    await expect(message.locator("img")).to_have_js_property("naturalWidth", 1)
    await expect(message).to_contain_text("An image, not loaded from")
    await expect(message).not_to_contain_text(MARKUP)
    await message.get_by_role("button", name="Show all").click()
    await expect(message).to_contain_text(MARKUP)

    await tab.button("Switch between light and dark").click()
    await tab.page.reload()
    await expect(tab.page.locator("html")).to_have_css("color-scheme", "dark")


async def test_a_wrong_address_says_what_is_wrong(tab):
    await tab.visit("opz")
    await expect(tab.page.get_by_role("alert")).to_contain_text("There is no agent 'opz'")
    await tab.page.goto(f"{tab.daemon.url}/#/agents/%")
    await expect(tab.page.get_by_text("There is no such page")).to_be_visible()
