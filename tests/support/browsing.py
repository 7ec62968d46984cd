"""Real Chromium, on a console whose every page is watched for what it must never do."""

import shutil
from contextlib import asynccontextmanager
from urllib.parse import quote

from support import missing
from support.daemons import TOKEN

MARKUP = """<img src=x onerror="alert(1)"><b>&amp;'"""
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}

_QUIET = ["--disable-gpu", "--disable-quic"]
_REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) => reportFault(event.violatedDirective));
new MutationObserver(() => document.querySelector("b, img[src=x]") && reportFault("markup"))
  .observe(document, { childList: true, subtree: true });
"""


@asynccontextmanager
async def chromium():
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        # Ubuntu's chromium is a snap and its chromium-browser a stub, so they come last.
        names = "google-chrome", playwright.chromium.executable_path, "chromium", "chromium-browser"
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            missing("Chrome or Chromium: .venv/bin/playwright install --with-deps chromium")
        browser = await playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        await browser.close()


class Tab:
    """`faults` gathers script errors, policy violations, markup that was parsed, and any request
    that leaves the daemon or has the token in its address."""

    @classmethod
    async def open(cls, browser, daemon, **options):
        self = cls()
        self.daemon, self.faults = daemon, []
        size = {"viewport": {"width": 1360, "height": 860}, "reduced_motion": "reduce"}
        self.context = await browser.new_context(**{**size, **options})
        await self.context.expose_function("reportFault", lambda what: self.faults.append(what))
        await self.context.add_init_script(_REPORT_VIOLATIONS)
        self.context.on("request", self._check_request)
        self.context.on("weberror", lambda each: self.faults.append(each.error.stack))
        self.page = await self.context.new_page()
        return self

    def _check_request(self, request):
        address = request.url.partition("#")[0]
        if not address.startswith(f"{self.daemon.url}/") or TOKEN in address:
            self.faults.append(request.url)

    async def sign_in(self, token=TOKEN):
        await self.page.goto(f"{self.daemon.url}/#token={quote(token, safe='')}")
        await self.page.get_by_role("heading", name="Overview").wait_for()

    async def visit(self, *path):
        parts = "/".join(quote(part, safe="") for part in path)
        await self.page.goto(f"{self.daemon.url}/#/agents/{parts}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def insist(self, button):
        """Click a button that ignores taps once it has moved, again if need be, as people do."""
        ignored = self.page.locator(".toast", has_text="it did nothing")
        while True:
            await ignored.evaluate_all("toasts => toasts.forEach(each => each.remove())")
            await button.click()
            if not await ignored.count():
                return

    async def submit(self, confirm, **fields):
        """Fill in the open dialog, whose labels have spaces where these have underscores."""
        dialog = self.page.get_by_role("dialog")
        for label, value in fields.items():
            await dialog.get_by_label(label.replace("_", " "), exact=True).fill(value)
        await self.insist(dialog.get_by_role("button", name=confirm))
