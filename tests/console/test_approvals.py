"""A tap approves the call that it was aimed at, or nothing: wherever Approve buttons appear.

A test aims at a point of the screen, lets something happen, and then taps that point.
"""

import pytest
from playwright.async_api import expect

from support import until
from support.browsing import PHONE

TALL_PHONE = {**PHONE, "viewport": {"width": 390, "height": 1600}}
PLACES = ["overview", "instance", "sub-agent"]


class Desk:
    """Calls to deploy to some targets, held and on show in one of the `PLACES`."""

    def __init__(self, tab, client, place):
        self.tab, self.page, self.client, self.place = tab, tab.page, client, place
        self.holders = {}

    async def hold(self, *targets):
        if self.place == "overview":
            for target in targets:
                await self._hold(target, f"deploy to {target}", [target])
        else:
            prefix = "delegate " * (self.place == "sub-agent")
            await self._hold("k", f"{prefix}deploy to {' '.join(targets)}", targets)

    async def _hold(self, key, message, targets):
        await self.client.send("ops", key, message)
        daemon, holder = self.tab.daemon, ("ops", key)
        if self.place == "sub-agent":
            (child,) = (await daemon.state_when(*holder, lambda s: s.children)).children.values()
            holder = child.agent, child.key
            await until(lambda: self._exists(*holder))
        await daemon.state_when(*holder, lambda s: s.status == "waiting")
        self.holders.update(dict.fromkeys(targets, holder))

    async def _exists(self, agent, key):
        return [head async for head in self.client.instances(agent, search=key)]

    async def show(self):
        await self.tab.sign_in()
        if self.place != "overview":
            await self.tab.visit("ops", "k")
            await self.page.get_by_role("log").wait_for()

    def card(self, target):
        return self.page.locator(".approval", has_text=f'"{target}"')

    def approve(self, target):
        return self.card(target).get_by_role("button", name="Approve")

    async def aim(self, target):
        """Where the call's Approve button is. The page's clock then stands still, so whatever
        follows is within a moment of this, however slow the machine."""
        await expect(self.approve(target)).to_be_enabled()
        await self.page.evaluate("{ const now = performance.now(); performance.now = () => now }")
        return await self.centre(self.approve(target))

    async def centre(self, button):
        box = await button.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    async def tap(self, point):
        await self.page.mouse.click(*point)  # never counted as a double click

    async def let_time_pass(self):
        await self.page.evaluate("delete performance.now")

    async def colleague_denies(self, target):
        holder = self.holders[target]
        calls = (await self.client.state(*holder)).calls
        (call,) = [each for each in calls if each.args["target"] == target]
        await self.client.deny(*holder, call.id, by="maria")
        await expect(self.card(target)).to_contain_text("Answered by maria")

    async def approved(self):
        await expect(self.page.locator("[aria-busy]")).to_have_count(0)
        return [
            record["call"]["args"]["target"]
            for holder in dict.fromkeys(self.holders.values())
            for record in await self.tab.daemon.records(*holder, "control")
            if record["name"] == "approve"
        ]


@pytest.fixture
async def desk(open_tab, daemon, client, place):
    return Desk(await open_tab(daemon, **TALL_PHONE), client, place)


@pytest.mark.parametrize("place", PLACES)
async def test_a_second_tap_approves_nothing_more(desk):
    await desk.hold("first", "second")
    await desk.show()
    await desk.approve("first").scroll_into_view_if_needed()
    point = await desk.aim("first")
    await desk.tap(point)
    await expect(desk.card("first")).to_contain_text("approved")
    agent, key = desk.holders["first"]
    said = f'Approved deploy(target="first", build=1) on {agent} / {key}.'
    await expect(desk.page.locator(".toast")).to_have_text(said)
    await desk.tap(point)
    assert await desk.approved() == ["first"]

    await desk.let_time_pass()
    await desk.tab.insist(desk.approve("second"))
    assert await desk.approved() == ["first", "second"]


@pytest.mark.parametrize("place", PLACES)
async def test_a_colleagues_answer_puts_no_other_call_under_the_finger(desk):
    await desk.hold("first", "second")
    await desk.show()
    await desk.approve("first").scroll_into_view_if_needed()
    point = await desk.aim("first")
    await desk.colleague_denies("first")
    await desk.tap(point)
    assert await desk.approved() == []
    await expect(desk.page.locator(".approval .badge")).to_have_text(["denied", "needs approval"])


@pytest.mark.parametrize("place", PLACES)
async def test_an_event_does_not_reorder_the_cards(desk, client):
    await desk.hold("first", "second")
    await desk.show()
    await desk.approve("first").scroll_into_view_if_needed()
    point = await desk.aim("first")
    await client.set_ext(*desk.holders["first"], {"news": 1})
    for _ in range(2):  # the page has drawn one reply by the time that it asks again
        async with desk.page.expect_response("**/v1/**"):
            await client.set_ext(*desk.holders["first"], {"news": 2})
    await desk.tap(point)
    assert await desk.approved() == ["first"]


@pytest.mark.parametrize("place", ["overview"])
async def test_the_oldest_come_first_and_a_21st_call_pushes_none_out(desk, client):
    targets = [f"t{number}" for number in range(21)]
    await desk.hold(*targets[:20])
    await client.set_ext("ops", "t0", {"changed": "last, and held first"})
    await desk.show()
    point = await desk.aim("t0")
    await desk.hold("t20")
    await desk.tab.button("Show more held calls (1)").wait_for()
    await desk.tap(point)
    assert await desk.approved() == ["t0"]

    await desk.tab.button("Show more held calls (1)").click()
    await expect(desk.page.locator(".approval .instance-name bdi")).to_have_text(targets)
    await desk.let_time_pass()
    await desk.tab.insist(desk.approve("t20"))
    assert await desk.approved() == ["t0", "t20"]


@pytest.mark.parametrize("place", ["instance", "sub-agent"])
async def test_all_of_an_instances_21_calls_can_be_reached(desk):
    await desk.hold(*(f"t{number}" for number in range(21)))
    await desk.show()
    await desk.tab.button("Show more held calls (1)").click()
    await desk.tab.insist(desk.approve("t20"))
    assert await desk.approved() == ["t20"]


@pytest.mark.parametrize("place", PLACES)
async def test_a_button_that_has_just_moved_ignores_a_tap(desk):
    await desk.hold("first", "second")
    await desk.show()
    await desk.approve("second").scroll_into_view_if_needed()
    await desk.aim("second")
    await desk.card("second").evaluate("card => card.style.paddingLeft = '40px'")
    await desk.tap(await desk.centre(desk.approve("second")))
    await expect(desk.page.locator(".toast")).to_contain_text("it did nothing")
    assert await desk.approved() == []


@pytest.mark.parametrize("place", ["overview"])
async def test_a_button_that_has_just_appeared_or_been_uncovered_ignores_a_tap(desk):
    await desk.hold("first")
    await desk.show()
    point = await desk.aim("first")
    await desk.hold("second")
    await desk.tap(await desk.centre(desk.approve("second")))

    await desk.card("first").get_by_role("button", name="Edit").click()
    await desk.tap(await desk.centre(desk.tab.button("Approve with these")))
    await expect(desk.page.get_by_role("dialog")).to_contain_text("Edit deploy on ops / first")
    await expect(desk.approve("first")).to_be_disabled()
    await desk.tab.button("Cancel").click()
    await desk.tap(point)
    assert await desk.approved() == []


@pytest.mark.parametrize("place", ["overview"])
async def test_a_persons_own_scrolling_is_not_a_move(desk):
    await desk.hold("first", "second")
    await desk.show()
    before = await desk.aim("second")
    await desk.page.evaluate("scrollBy(0, 100)")
    after = await desk.centre(desk.approve("second"))
    assert after != before
    await desk.tap(after)
    assert await desk.approved() == ["second"]


@pytest.mark.parametrize("place", ["overview"])
async def test_an_answered_card_keeps_the_focus_and_leaves_after_a_while(desk):
    await desk.hold("first", "second")
    await desk.show()
    await desk.approve("first").press("Enter")
    await expect(desk.card("first")).to_be_focused()
    await desk.page.keyboard.press("Enter")
    await expect(desk.card("first")).to_have_count(0)
    assert await desk.approved() == ["first"]
