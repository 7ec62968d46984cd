"""The overview's failing sources, unrouted deliveries and dead letters."""

import asyncio

import pytest
from playwright.async_api import expect

from support import until
from support.browsing import MARKUP
from support.daemons import SECRET
from wakeloop import Agent, App, Event, Patch, Route, Send
from wakeloop.testing import Scripted
from wakeloop_sources import Webhook


async def test_something_needs_you_while_a_source_is_down(console_for):
    class Broken:
        name = "broken"

        async def listen(self, cursor, send):
            raise ConnectionError(MARKUP)

    agent = Agent("ops", model=Scripted([]))
    page = (await console_for(App([agent], routes=[Route(Broken(), to=agent)]))).page
    await expect(page.locator(".source .badge")).to_have_text("failing")
    await expect(page.locator(".source")).to_contain_text(MARKUP)
    await expect(page.locator(".notice")).to_contain_text("source downbroken")
    await expect(page.get_by_text("Nothing needs you")).to_have_count(0)


async def test_deliveries_with_no_route_are_listed_by_type(serve, open_tab):
    agent = Agent("ops", model=Scripted([]))
    daemon = await serve(App([agent], routes=[Route(Webhook(SECRET), to=agent, types="ignored")]))
    for number, kind in enumerate(["push", "ignored", "star", "push"]):
        await daemon.webhook(f"type={kind}", {"Idempotency-Key": f"d{number}"}, data="x")
    tab = await open_tab(daemon)
    await tab.sign_in()
    rows = tab.page.get_by_role("list", name="Deliveries with no route").get_by_role("listitem")
    await expect(rows).to_contain_text(["push2 with no route.", "star1 with no route."])
    await expect(rows.first).to_contain_text("latest id d3")


@pytest.fixture
async def with_dead_letters(console_for, monkeypatch):
    async def start(count):
        def notify(s):
            event = Event("paid", text=f"{s.key} {MARKUP}", data={"invoice": 77})
            return Patch(emit=[Send(event, url=f"{tab.daemon.url}/webhooks/none")])

        async def all_dead():
            return (await tab.daemon.api("GET", "/v1/dead-letters")).json["total"] == count

        monkeypatch.setenv("WAKELOOP_MAX_SEND_ATTEMPTS", "1")
        tab = await console_for(App([Agent("ops", model=Scripted([]), hooks=[notify])]))
        for number in range(count):
            await tab.daemon.api("PATCH", f"/v1/agents/ops/k{number}/ext", json={"n": 1})
        await until(all_dead)
        return tab

    return start


async def test_a_dead_letter_shows_what_it_holds_and_drop_asks_first(with_dead_letters):
    tab = await with_dead_letters(1)
    await tab.page.get_by_text(f"paid k0 {MARKUP}").click()
    await expect(tab.page.locator(".dead-letter pre")).to_contain_text('"invoice": 77')
    await tab.insist(tab.button("Send again"))
    await expect(tab.page.locator(".toast")).to_contain_text("It failed again")

    await tab.insist(tab.button("Drop"))
    await expect(tab.page.get_by_role("dialog")).to_contain_text(
        "Drop the event paid to 127.0.0.1?"
    )
    await tab.button("Cancel").click()
    assert (await tab.daemon.api("GET", "/v1/dead-letters")).json["total"] == 1
    await tab.insist(tab.button("Drop"))
    await tab.submit("Drop it")
    await expect(tab.page.get_by_text("Nothing needs you")).to_be_visible()
    await expect(tab.page.locator("main :focus")).to_have_count(1)


async def test_all_dead_letters_can_be_reached(with_dead_letters):
    tab = await with_dead_letters(23)
    await tab.button("Show more dead letters (18)").click()
    await tab.button("Show more dead letters (3)").click()
    await expect(tab.page.locator(".dead-letter")).to_have_count(23)


async def test_a_slow_dead_letter_is_not_taken_for_a_daemon_that_is_down(with_dead_letters):
    tab = await with_dead_letters(1)
    asked = asyncio.Event()
    await tab.page.route("**/v1/dead-letters/*", lambda route: asked.set())  # and never answered
    await tab.page.evaluate("""() => {
      const real = AbortSignal.timeout, long = new AbortController();
      AbortSignal.timeout = (ms) => (ms > 30_000 ? long.signal : real.call(AbortSignal, ms));
      window.runOutOfTime = () => long.abort();
    }""")
    await tab.insist(tab.button("Send again"))
    await asked.wait()
    await tab.page.evaluate("runOutOfTime()")
    await expect(tab.page.locator(".toast")).to_contain_text("may or may not be done")
    await expect(tab.page.locator(".outage")).to_be_empty()
