"""Queued inputs, waits, files, notes, scores, search, forks and erasing, in the browser."""

from playwright.async_api import expect

from support import until
from support.agents import call
from support.browsing import MARKUP
from support.daemons import SECRET
from support.workspaces import Origin, agent, orders, sh, write
from wakeloop import Agent, App, Event, Route
from wakeloop._app.app import compile_app
from wakeloop._core.instance import Address
from wakeloop.testing import Scripted
from wakeloop.tools import Workspace
from wakeloop_hooks import memory, reminders, score, wait_for
from wakeloop_sources import Webhook


async def test_inputs_from_anywhere_are_queued_on_a_fork_and_can_be_withdrawn(tab, daemon, client):
    page, queued = tab.page, tab.page.locator(".pending")
    await client.send("ops", "k", "hello", wait=30)
    await tab.visit("ops", "k")
    await tab.button("Fork").click()
    await expect(page.get_by_role("radio", name="A dry copy")).to_be_checked()
    await tab.submit("Make the fork", New_key="copy")
    await expect(page.locator(".title .dry")).to_be_visible()

    await client.send("ops", "copy", MARKUP)
    await client.send_event("ops", "copy", Event("paid", text="twice"))
    for number in range(20):
        await client.set_ext("ops", "copy", {f"n{number}": 1})
    await client.send("ops", "copy", "deploy to prod")
    await tab.button("Show more queued inputs (3)").click()
    await expect(queued).to_have_count(23)
    for text in (MARKUP, "paid: twice"):
        await expect(queued.first).to_contain_text(text)
        await queued.first.get_by_role("button", name="Withdraw").click()
        await tab.submit("Withdraw it")
    await expect(queued).to_have_count(21)
    await expect(page.locator(".commit").first).to_contain_text("withdrawnthe console: a pending")

    await queued.last.get_by_role("button", name="Withdraw").click()
    await client.resume("ops", "copy")
    await expect(queued).to_have_count(0)
    await tab.submit("Withdraw it")
    await expect(page.get_by_role("alert")).to_contain_text("It may have been applied.")
    await tab.button("Cancel").click()
    await tab.insist(tab.button("Approve"))
    await expect(page.locator(".deferred")).to_contain_text("waiting for a resultdeploy")
    await expect(page.locator(".user .text:visible")).to_have_text(["hello", "deploy to prod"])
    await tab.button("Fork").click()
    await expect(page.get_by_role("dialog")).to_contain_text("A copy of a dry copy is dry too.")

    await tab.visit("ops", "k")
    await page.get_by_role("heading", name="ops / k").wait_for()
    await tab.button("Fork").click()
    await page.get_by_role("radio", name="A live copy").check()
    await tab.submit("Make the fork", New_key="live")
    await page.get_by_role("heading", name="live").wait_for()
    await tab.visit("ops")
    await expect(page.locator("tbody .key")).to_have_text(["live", "copy dry", "k"])

    await tab.visit("ops", "k")
    await tab.button("Erase").click()
    listed = page.get_by_role("dialog").get_by_role("listitem")
    await expect(listed).to_have_text(["ops / k", "ops / copy fork", "ops / live fork"])
    word = page.get_by_label("to confirm")
    await word.fill("no")
    await word.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("or cancel")
    await word.fill("Erase")
    await tab.button("Erase 3 instances").click()
    await expect(page.get_by_text("No instances yet")).to_be_visible()


async def test_a_call_that_a_sub_agent_holds_shows_in_the_list_and_among_effects(tab, daemon):
    async with daemon.client as client:
        await client.send("ops", "k", "delegate deploy to prod")
        await client.send_event("ops", "other", Event("paid", id="e1", text="news"))
    await daemon.rested("ops", "other")
    page, effects = tab.page, tab.page.locator(".effects > li")
    await page.get_by_label("An event's id").fill("e1")
    await tab.button("Trace").click()
    await page.get_by_text("What did it lead to?").click()
    await expect(effects.last).to_contain_text("Heard:")
    await tab.visit("ops")
    row = page.locator("tbody tr", has_text="needs approval")
    await expect(row).to_contain_text(
        'needs approvalFor approval of deploy(target="prod", build=1)'
    )
    await row.get_by_role("link").click()
    await page.locator(".commit > summary").last.click()
    await tab.button("What did it lead to?").click()
    await expect(effects.filter(has_text="helper /").last).to_contain_text("deploy")


async def test_notes_reminders_waits_scores_and_search_by_ext(serve, open_tab):
    def script(request):
        return {
            "remember": call("remember", text=f"Use the VPN {MARKUP}"),
            "remind": call("set_reminder", note=f"Call {MARKUP}", in_seconds=7200),
            "wait": call("wait_for_event", types=["ci.*"], facts={"sha": "c0de"}),
        }.get(request.messages[-1].text, "ok")

    source = Webhook(SECRET)
    hooks = [memory(), reminders(), wait_for(source), score("merged", on={"merged": 1})]
    ops = Agent("ops", model=Scripted(script), hooks=hooks, index=["customer"])
    daemon = await serve(App([ops], routes=[Route(source, to=ops, types="merged")], version=2))
    tab = await open_tab(daemon)
    page = tab.page
    async with daemon.client as client:
        for text in ("remember", "remind"):
            await client.send("ops", "k", text, wait=30)
        await client.send("ops", "waiter", "wait")
        await daemon.webhook("type=merged&key=k", {"Idempotency-Key": "d1"}, data="x")
        await client.set_ext("ops", "k", {"customer": MARKUP})
    await tab.sign_in()

    await tab.visit("ops")
    await expect(page.locator("tbody .wait")).to_contain_text("an event ci.* from webhook")
    await page.get_by_label("ext.customer").fill(MARKUP)
    await expect(page.locator("tbody .key")).to_have_text(["k"])
    await page.reload()
    await expect(page.locator("tbody .key")).to_have_text(["k"])
    await page.get_by_role("link", name="Scores").click()
    await expect(page.locator(".scores tbody th")).to_have_text(["version 2 current"])
    await expect(page.locator(".scores tbody td").nth(1)).to_have_text("1")
    await tab.button("model").click()
    await expect(page.locator(".scores tbody th")).to_contain_text(["model "])

    await tab.visit("ops", "waiter")
    await expect(page.locator(".deferred")).to_contain_text("an event ci.* from webhook with sha=")
    await tab.visit("ops", "k")
    await expect(page.locator(".alerts")).to_contain_text(f"reminderin 2 hCall {MARKUP}")
    await tab.button("State").click()
    await page.locator(".reminder").get_by_role("button", name="Cancel").click()
    await tab.submit("Cancel the reminder")
    await expect(page.locator(".reminder, .alerts .notice")).to_have_count(0)

    await page.get_by_role("link", name="Notes").click()
    await page.get_by_role("link", name="notes", exact=True).click()
    note = page.get_by_role("article")
    await expect(note).to_contain_text(f"Use the VPN {MARKUP}")
    await expect(note.get_by_role("link")).to_have_text("ops / k")
    await tab.button("Edit").click()
    await tab.submit("Save", Text="No VPN")
    await expect(note).to_contain_text("set by a person")
    await tab.button("New entry").click()
    await tab.submit("Save", Key=MARKUP, Text="Be brief")
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await expect(note).to_have_count(2)
    await page.get_by_role("searchbox").fill("vpn no")
    await tab.button("Delete").click()
    await tab.submit("Delete it")
    await expect(page.get_by_text("Nothing matches")).to_be_visible()
    stored = await daemon.api("GET", "/v1/shared/notes?agent=ops")
    assert [(e["key"], e["value"]) for e in stored.json["entries"]] == [(MARKUP, "Be brief")]


async def test_files_show_as_a_diff_and_an_archive_that_is_down_needs_you(
    serve, open_tab, tmp_path
):
    origin, folder = Origin(tmp_path, {"a.txt": "one\ntwo\n"}), tmp_path / "archive"
    daemon = await serve(App([agent(Workspace(repo=origin))]), archive=str(folder))
    odd = (
        "seq 1200 > long; printf '\\0' > bin; printf 'a\\r\\n' > crlf;"
        "printf 'a\\r\\nb\\n' > mixed;"
        "git init -q nested; printf %0900000d 1 > 'nested/日本 語.min.js'"
    )
    async with daemon.client as client:
        steps = write("a.txt", f"one\n{MARKUP}\n"), sh(odd)
        await client.send("agent", "k", orders(*steps), wait=60)

    async def has_left_the_disk():
        await daemon.engine.store.mover.move_whole(Address("agent", "k"))
        return not list(tmp_path.glob("workspaces/*/*/copy"))

    await until(has_left_the_disk)
    tab = await open_tab(daemon)
    page = tab.page
    await tab.sign_in()
    await tab.visit("agent", "k")
    await page.locator(".commit", has_text="write_file:").locator("summary").first.click()
    await expect(page.locator(".commit .difference :is(del, ins)")).to_have_text(["two", MARKUP])

    await tab.button("Files").click()
    files = page.get_by_role("region", name="Files")
    listed = ["a.txt+1\N{MINUS SIGN}1", "binadded", "longadded+1,200"]
    await expect(files.locator("summary")).to_contain_text(listed)
    await expect(files.locator("summary").last).to_have_text("nested/日本 語.min.jsadded+1")
    await files.get_by_text("long").click()
    await tab.button("Show more lines (201)").click()
    await expect(files.locator(".difference ins")).to_have_count(1200)
    for name in ("long", "crlf", "mixed", "min.js"):
        await files.locator("summary", has_text=name).click()
    lines = ["a", "a\\u000d", "b", "0" * 4000 + "… Show all 900,000 characters"]
    await expect(files.locator(".difference ins:visible")).to_have_text(lines)

    away = folder.rename(tmp_path / "away")
    daemon.engine.journal.forget(Address("agent", "k"))
    await page.reload()
    await expect(page.get_by_role("alert").first).to_contain_text("archive")
    await expect(page.locator(".outage")).to_be_empty()
    await page.get_by_role("link", name="Overview").click()
    await expect(page.locator(".notice")).to_contain_text("archive down")
    await expect(page.get_by_text("Nothing needs you")).to_have_count(0)
    away.rename(folder)
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()


async def test_an_agent_that_the_app_has_lost_can_only_be_read_and_erased(tab, daemon, client):
    page = tab.page
    await client.send("ops", "k", "deploy")
    await tab.button("Approve").wait_for()
    app = App([Agent("other", model=Scripted([]))])
    await daemon.daemon.deployment.deploy(app, compile_app(app, daemon.engine.limits))
    await expect(page.locator(".notice.brief")).to_contain_text("agent removedops")
    await expect(page.get_by_text("so it cannot be answered")).to_be_visible()
    await expect(tab.button("Approve")).to_have_count(0)
    await page.get_by_role("navigation").get_by_role("link", name="removed").click()
    await expect(page.locator(".notice")).to_contain_text('formerly="ops"')
    await expect(tab.button("New instance")).to_have_count(0)
    await page.get_by_role("link", name="k", exact=True).click()
    await expect(page.locator(".title button, textarea:visible")).to_have_accessible_name("Erase")


async def test_a_list_reads_the_states_of_only_the_rows_on_the_screen(tab, daemon, client):
    for number in range(40):
        await client.send("ops", f"k{number}", "ask")
    await daemon.state_when("ops", "k39", lambda s: s.status == "waiting")
    read = set()
    tab.page.on("request", lambda r: "messages=0" in r.url and read.add(r.url))
    await tab.visit("ops")
    rows = tab.page.locator("tbody tr")
    await expect(rows.nth(3)).to_contain_text("For the result of ask_finance")
    await rows.last.scroll_into_view_if_needed()
    await expect(rows.last).to_contain_text("For the result of ask_finance")
    assert len(read) < 40
