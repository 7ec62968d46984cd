"""Signing in, the link that `serve` prints, the policy, and a daemon's restart."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest
from playwright.async_api import Error, expect

from support import ROOT, free_port, until
from support.daemons import TOKEN, WAKELOOP, Running, write_app
from wakeloop import Agent, App
from wakeloop.testing import Scripted

APP = f"""
    import sys
    sys.path.append({str(ROOT / "tests")!r})
    from support.console_app import make_app
    app = make_app()
"""


@pytest.fixture
def launch(redis_url, namespace, tmp_path):
    """Start `serve` or `demo` on a given port. Unless there is a `stdout`, all goes to `log`."""
    write_app(tmp_path, APP)
    started = []

    def start(command, port, stdout=None):
        arguments = [*WAKELOOP, command, "--port", str(port)]
        if command == "serve":
            arguments += ["--redis", redis_url, "--namespace", namespace, "--lease", "1"]
        with (tmp_path / "log").open("a") as log:
            process = subprocess.Popen(arguments, cwd=tmp_path, stdout=stdout or log, stderr=log)
        started.append(process)
        return process

    yield start
    for process in started:
        process.terminate()
        process.wait(60)


async def test_a_link_signs_in_and_leaves_no_token_in_the_address_or_a_cookie(tab):
    page = tab.page
    assert page.url == f"{tab.daemon.url}/#/"
    assert await tab.context.cookies() == []
    async with page.expect_event("load"):  # a wrong link must not sign anybody out
        await page.evaluate("location.hash = '#token=wrong'")
    await tab.button("Sign out").click()
    await page.get_by_label("Token").wait_for()
    assert await page.evaluate("localStorage.getItem('wakeloop.token')") is None

    for wrong in ("wrong", "wröng 🔑"):
        await page.reload()
        await page.get_by_label("Token").fill(wrong)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("does not accept that token")
    await page.get_by_label("Token").fill(f" {TOKEN} ")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()

    tab.daemon.daemon.service.tokens._full = "another token"
    await expect(page.get_by_role("alert")).to_contain_text("no longer accepts your token")


async def test_the_browser_refuses_to_parse_a_string_as_html(tab):
    with pytest.raises(Error, match="TrustedHTML"):
        await tab.page.evaluate("document.body.innerHTML = '<i>text</i>'")
    await until(lambda: tab.faults)
    assert tab.faults.pop().startswith("require-trusted-types-for")


async def test_another_sites_page_can_neither_act_nor_frame_the_console(tab, serve):
    other = await serve(App([Agent("other", model=Scripted([]))]))  # another port: another origin
    page = await tab.context.new_page()
    await page.goto(f"{other.url}/healthz")
    attempts = """async ([url, token]) => {
      const post = (options) => fetch(`${url}/v1/agents/ops/k/messages`, {
        method: "POST", body: '{"content": "hi"}', ...options,
      }).then((reply) => reply.type, () => "blocked");
      const frame = Object.assign(document.createElement("iframe"), { src: url });
      await new Promise((loaded) => { frame.onload = loaded; document.body.append(frame); });
      return [
        await post({ mode: "no-cors", credentials: "include" }),
        await post({ headers: { Authorization: `Bearer ${token}` } }),
      ];
    }"""
    assert await page.evaluate(attempts, [tab.daemon.url, TOKEN]) == ["opaque", "blocked"]
    assert page.frames[1].url.startswith("chrome-error:")
    assert (await tab.daemon.api("GET", "/v1/agents/ops/k")).status == 404
    assert tab.faults.pop(0) == f"{other.url}/healthz"


async def test_only_the_consoles_own_files_are_served_and_all_but_the_page_are_cached(daemon):
    page = await daemon.http("GET", "/")
    folder = re.search(r'src="(console/\w+)/main.js"', page.body.decode())[1]
    script = await daemon.http("GET", f"/{folder}/main.js")
    assert page.headers["Cache-Control"] == "no-cache"
    assert "immutable" in script.headers["Cache-Control"]
    for name in ("../__init__.py", "%2e%2e/__init__.py", "lib"):
        assert (await daemon.http("GET", f"/{folder}/{name}")).status == 404


async def test_the_page_recovers_from_a_restart_and_the_log_has_no_token(
    launch, open_tab, tmp_path, monkeypatch
):
    monkeypatch.setenv("WAKELOOP_TOKEN", TOKEN)
    port, daemon = free_port(), Running()
    daemon.url, first = f"http://127.0.0.1:{port}", launch("serve", port)
    await until(lambda: "Serving" in (tmp_path / "log").read_text(), timeout=60)
    await daemon.webhook("key=k", data="before")
    await daemon.rested("ops", "k")
    tab = await open_tab(daemon)
    await tab.sign_in()
    await tab.visit("ops", "k")
    log, box = tab.page.get_by_role("log"), tab.page.get_by_role("textbox", name="Message")
    await expect(log).to_contain_text("before")

    first.kill()
    await expect(tab.page.get_by_text("Reconnecting…")).to_be_visible()
    await box.fill("meanwhile")
    await box.press("Enter")
    await expect(tab.page.locator(".toast")).to_have_text("The daemon is not answering.")

    launch("serve", port)
    await expect(tab.page.get_by_text("Reconnecting…")).to_be_hidden(timeout=60_000)
    await box.press("Enter")
    await expect(log).to_contain_text("Heard: meanwhile")
    await daemon.webhook("key=k", data="afterwards")
    await expect(log).to_contain_text("afterwards")
    assert TOKEN not in (tmp_path / "log").read_text()


@pytest.mark.parametrize("command", ["serve", "demo"])
async def test_on_a_terminal_a_command_prints_a_link_that_signs_in(
    command, launch, open_tab, tmp_path, monkeypatch
):
    monkeypatch.setenv("TERM", "dumb")  # the demo then leaves no time for reading
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    process, shown, daemon = launch(command, 0, terminal), bytearray(), Running()

    def link():
        with suppress(BlockingIOError):
            shown.extend(os.read(screen, 65536))
        return re.search(r"(http://\S+)/#token=([\w-]+)\s", shown.decode(errors="replace"))

    daemon.url, token = (await until(link, timeout=60)).groups()
    await (await open_tab(daemon)).sign_in(token)
    process.terminate()
    await until(lambda: process.poll() is not None, timeout=60)
    os.close(screen)
    os.close(terminal)
    assert token not in (tmp_path / "log").read_text()
