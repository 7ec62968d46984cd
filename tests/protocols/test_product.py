"""docs/product.md: its very code, for two tenants, in a real browser."""

import re
import runpy
import shutil

import anyio
import pytest
from aiohttp.test_utils import TestServer

from support import ROOT
from support.ag_ui import EXAMPLE, node_modules
from support.browsing import MARKUP, chromium
from support.front_desk import Halting
from wakeloop._agent import agent

FETCH = """async ([method, path, body]) => {
  const session = await fetch(`/session${location.search}`, { method: "POST" });
  const { url, token } = await session.json();
  const headers = { Authorization: `Bearer ${token}` };
  const reply = await fetch(new URL(path, url), { method, headers, body: JSON.stringify(body) });
  return [reply.status, await reply.text()];
}"""


def test_the_page_shows_the_examples_files():
    page = (ROOT / "docs" / "product.md").read_text()
    shown = re.findall(r"^```(?:python|js)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    assert shown == [(EXAMPLE / name).read_text() for name in ("shop.py", "backend.py", "chat.js")]


@pytest.fixture
async def site(tmp_path, monkeypatch):
    for name in ("package.json", "chat.js", "index.html"):
        shutil.copy(EXAMPLE / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(node_modules())
    monkeypatch.chdir(tmp_path)
    await anyio.run_process(["npm", "run", "--no-update-notifier", "build"])
    async with TestServer(runpy.run_path(EXAMPLE / "backend.py")["site"], host="127.0.0.1") as ours:
        yield str(ours.make_url("")).rstrip("/")


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.get_by_role("button", name="Send").click()


async def test_two_tenants_chat_and_approve_and_neither_reaches_the_other(site, serve, monkeypatch):
    from playwright.async_api import expect

    model = Halting()
    monkeypatch.setattr(agent, "resolve", lambda _: model)
    daemon = await serve(runpy.run_path(EXAMPLE / "shop.py")["app"], allow_origin=[site])
    monkeypatch.setenv("WAKELOOP_URL", daemon.url)
    keys = {"ann": "acme:ann:main", "gus": "globex:gus:main"}

    async with chromium() as browser, daemon.client as client:
        pages, errors = {name: await browser.new_page() for name in keys}, []
        for number, (name, page) in enumerate(pages.items(), 1):
            page.on("pageerror", lambda error: errors.append(error))
            await page.goto(f"{site}/?as={name}")
            await say(page, "slowly")
            await expect(page.locator(".assistant")).to_have_text("One, ")
            model.go_on(f"{name} {MARKUP}")
            await expect(page.locator(".assistant")).to_have_text(f"One, {name} {MARKUP}")
            await say(page, f'call cancel_order {{"number": {number}}}')
            await expect(page.get_by_role("status")).to_contain_text(f'{{"number":{number}}}')

        for name, other in (("ann", "gus"), ("gus", "ann")):
            before = await client.state("support", keys[other])
            theirs = f"/v1/agents/support/{keys[other]}"
            for request in (
                (
                    "POST",
                    "/v1/ag-ui/support",
                    {"threadId": keys[other], "runId": "", "messages": []},
                ),
                ("GET", theirs),
                ("GET", f"/v1/feed?key={keys[other]}"),
                ("POST", f"{theirs}/messages", {"content": "hi"}),
                ("POST", f"{theirs}/calls/{before.calls[0].id}", {"approve": True}),
                ("POST", f"{theirs}/interrupt"),
                ("DELETE", theirs),
            ):
                assert (await pages[name].evaluate(FETCH, request))[0] == 403, request
            _, listed = await pages[name].evaluate(FETCH, ("GET", "/v1/agents/support"))
            assert (keys[name] in listed, keys[other] in listed) == (True, False)
            assert await client.state("support", keys[other]) == before

        for number, (name, page) in enumerate(pages.items(), 1):
            await page.reload()
            await page.get_by_role("button", name="Approve").click()
            await expect(page.get_by_text(f"Order {number} is cancelled.")).to_be_visible()
            await say(page, "call list_orders")
            orders = rf'^Re: \[\[{number}, ?"\w+", ?"cancelled"\]\]$'
            await expect(page.locator(".assistant").last).to_have_text(re.compile(orders))
            await expect(page.locator(".assistant").first).to_contain_text(name)

            state = await client.state("support", keys[name])
            found = client.instances("support", where={"cancelled": number})
            assert [each["key"] async for each in found] == [keys[name]]
            assert (
                (await client.account_usage(keys[name].split(":")[0])).tokens
                == state.usage.tokens
                > 0
            )

        await say(pages["ann"], 'call cancel_order {"number": 2}')
        await pages["ann"].get_by_role("button", name="Approve").click()
        await expect(pages["ann"].get_by_text("Re: The customer has no order 2.")).to_be_visible()
        assert errors == []
