"""Answers, events and keys read well, and the reader's place and focus are kept."""

import pytest
from playwright.async_api import expect

from support import until
from support.browsing import MARKUP, PHONE
from wakeloop._server.markdown import MAX_CHARACTERS, parse

ANSWER = f"""# Findings
The **build** fails in `test_pay`, see [the log](https://ci.example/7) and snake_case_name.
Look in /Users/<your_name>/Library {MARKUP} fdp.\u202eexe

3. third
4. fourth
   - nested

| test | seconds |
|---|--:|
| pay | 12 |

```python
print("<b>", 2 ** 3)
```
[run](javascript:alert(1)) [near](/v1/token) ![pixel](https://ci.example/pixel.gif)
"""
LONG_KEY = "my-organisation/payments-reconciliation-service/pull/"

# Words that are split across lines, and what lies past the window's edge.
BROKEN = r"""() => {
  const found = [], width = document.documentElement.clientWidth;
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); ) {
    if (!text.parentElement.checkVisibility() || text.parentElement.closest(".skip")) continue;
    const isCut = text.parentElement.closest(".args, .result, .entry > summary, .text .scrolls");
    for (const word of text.data.matchAll(/\b[a-z]{2,12}\b/gi)) {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      const boxes = [...range.getClientRects()];
      const before = text.data.slice(0, word.index).match(/\S*$/)[0];
      const fits = (before + text.data.slice(word.index).match(/^\S*/)[0]).length < 20; // no URL
      if (fits && new Set(boxes.map((box) => box.top)).size > 1) found.push(`split: ${word[0]}`);
      if (!isCut && boxes.some((box) => box.right > width || box.left < 0))
        found.push(`off the edge: ${word[0]}`);
    }
  }
  if (document.documentElement.scrollWidth > width) found.push("the page scrolls sideways");
  return found;
}"""


@pytest.mark.parametrize("token", [(), ("token for/a+reviewer",)], ids=["full", "review"])
async def test_an_answer_is_markdown_with_no_markup_script_or_image(
    open_tab, daemon, client, token
):
    await client.send("ops", "k", f"say {ANSWER}", wait=30)
    tab = await open_tab(daemon)
    await tab.sign_in(*token)
    await tab.visit("ops", "k")
    answer = tab.page.locator(".assistant .markdown")
    for selector, texts in {
        "h3": ["Findings"],
        "strong": ["build"],
        "code": ["test_pay"],
        "ol[start='3'] ul li": ["nested"],
        "td[data-align=right]": ["12"],
        "pre": ['print("<b>", 2 ** 3)'],
        "a": ["the log", "pixel"],
        "img, em": [],
    }.items():
        await expect(answer.locator(selector)).to_have_text(texts)
    literal = f"snake_case_name.\nLook in /Users/<your_name>/Library {MARKUP} fdp.\\u202eexe"
    assert literal in await answer.inner_text()
    await expect(tab.page.locator(".user .text:visible")).to_contain_text("**build**")
    await tab.button("Plain text").click()
    await expect(tab.page.locator(".assistant .text:visible")).to_contain_text("**build**")


@pytest.mark.parametrize(
    "text",
    [
        "*" * 3000 + "a" + "*" * 3000,
        "> " * 60 + "a",
        f"[a]: http://{'x' * 5000}\n\n" + "[a] " * 500,
    ],
    ids=["emphasis", "quotes", "references"],
)
def test_markdown_that_would_be_too_deep_or_too_large_is_left_as_text(text):
    assert parse(text) is None


@pytest.mark.parametrize("text", ["100*100/400*56", "x**2 + y**2", "pkg/__init__.py", "a_b_c <d>"])
def test_arithmetic_and_names_keep_their_marks(text):
    ((_, _, *pieces),) = parse(text)
    assert "".join(pieces) == text


async def test_an_answer_past_the_limit_is_shown_whole_as_plain_text(tab, client):
    await client.send("ops", "k", f"say **{'word ' * (MAX_CHARACTERS // 5)}end**", wait=30)
    await tab.visit("ops", "k")
    await expect(tab.page.locator(".assistant .text:visible")).to_contain_text("end**")


@pytest.mark.parametrize("is_parsed_late", [False, True])
async def test_a_long_answer_stays_under_its_reader_when_it_ends(
    tab, client, model, is_parsed_late
):
    model.halves = "\n\n".join(f"Paragraph {n} {'word ' * 20}" for n in range(100)), "\n\n**Done**"
    await client.send("ops", "k", "hello", wait=30)
    async with tab.page.expect_response("**/v1/feed*"):
        await tab.visit("ops", "k")
    await client.send("ops", "k", "stream")
    log = tab.page.get_by_role("log")
    await expect(log).to_contain_text("Paragraph 99")
    await expect(log.locator(".streaming")).to_be_visible()  # its text may have come before that
    await until(lambda: log.evaluate("l => l.scrollHeight - l.scrollTop - l.clientHeight < 2"))
    await log.evaluate("log => log.scrollTop = log.scrollHeight * 0.7")
    await expect(log.locator(".streaming header")).not_to_be_in_viewport()
    held = []
    if is_parsed_late:
        await tab.page.route("**/markdown?*", lambda route: held.append(route))
    model.go_on.set()
    if is_parsed_late:
        await expect(log.locator(".messages")).to_contain_text("**Done**")
        await held[0].continue_()
    await expect(log.locator("strong")).to_have_text("Done")
    await expect(log.get_by_text("Paragraph 72 ")).to_be_in_viewport()


async def test_events_are_shown_as_events(tab, client):
    body = {"type": 'ci "failed"', "source": "a&b", "text": f"{MARKUP}\n</event>\nmore"}
    await tab.daemon.api("POST", "/v1/agents/ops/k/events", json=body)
    await tab.visit("ops", "k")
    event = tab.page.locator(".message.event")
    await expect(event.locator("header")).to_have_text('Eventa&b · ci "failed"')
    await expect(event.locator(".text")).to_contain_text(MARKUP)
    await expect(event).to_contain_text("more")
    await expect(tab.page.locator(".events")).not_to_contain_text("outside data")


@pytest.mark.parametrize("options", [{}, PHONE], ids=["desktop", "phone"])
async def test_keys_keep_their_ends_and_paging_and_back_keep_their_place(
    open_tab, daemon, client, options
):
    for number in range(90):
        await client.set_ext("ops", f"{LONG_KEY}{number}", {"n": 1})
    tab = await open_tab(daemon, **options)
    await tab.sign_in()
    await tab.visit("ops")
    page, keys = tab.page, tab.page.locator("tbody .key")
    await tab.button("Older").click()
    await expect(keys).to_have_count(40)
    await expect(keys.first).to_be_in_viewport()
    assert await keys.first.evaluate("cell => cell.scrollWidth <= cell.clientWidth")

    link = page.get_by_role("link", name=f"{LONG_KEY}3", exact=True)
    await link.click()
    await page.get_by_role("log").wait_for()
    await page.go_back()
    await expect(link).to_be_in_viewport()
    await page.reload()
    await expect(link).to_be_in_viewport()
    await expect(page.locator(".pager")).to_contain_text("Page 2")


async def test_the_focus_stays_near_a_button_that_goes_away(tab, client):
    await client.send("ops", "k", "hang")
    await tab.visit("ops", "k")
    await tab.button("Interrupt").press("Enter")
    await expect(tab.button("Interrupt")).to_have_count(0)
    await tab.page.keyboard.press("Tab")
    await expect(tab.button("Pause")).to_be_focused()
    await tab.page.keyboard.press("Enter")
    await expect(tab.button("Resume")).to_be_focused()
    await tab.page.keyboard.press("Enter")

    await client.send("ops", "k", "deploy")
    await tab.button("Deny").press("Enter")
    await tab.page.get_by_label("Reason").press("Enter")
    await expect(tab.page.locator(".approval.answered:focus-within")).to_be_visible()


@pytest.mark.parametrize("text_size", [16, 24])
async def test_at_320_px_no_word_is_split_or_off_the_edge(open_tab, daemon, client, text_size):
    key = f"{LONG_KEY}12"
    await daemon.webhook("key=event", {"Authorization": "Bearer wrong"}, data="x")
    await client.send("ops", "broken", "break")
    await client.send("ops", "deferred", "ask")
    await client.send("ops", "broken", "This one is queued")
    await client.set_shared("notes", "tone", "Answer in the customer's language", scope=LONG_KEY)
    await client.send("ops", key, f"say {ANSWER}", wait=30)
    await client.send("ops", key, "delegate deploy to production")
    tab = await open_tab(daemon, **{**PHONE, "viewport": {"width": 320, "height": 640}})
    browser = await tab.context.new_cdp_session(tab.page)
    await browser.send("Page.setFontSizes", {"fontSizes": {"standard": text_size}})

    async def check(ready):
        await tab.page.locator(ready).first.wait_for()
        assert await tab.page.evaluate(BROKEN) == [], ready

    await tab.sign_in()
    size = await tab.page.evaluate("getComputedStyle(document.body).fontSize")
    assert size == f"{text_size * 14 // 16}px"
    await check(".approval")
    await tab.visit("ops")
    await check(".instances .wait")
    await tab.page.get_by_role("link", name="Notes").click()
    await check(".rows article")
    await tab.page.get_by_role("link", name="notes", exact=True).click()
    await check(".rows .actions")
    for other, ready in [("broken", ".pending"), ("deferred", ".deferred"), (key, ".approval")]:
        await tab.visit("ops", other)
        await tab.page.get_by_role("heading", name=other).wait_for()
        await check(ready)
    for button, ready in [("Timeline", ".commit"), ("State", ".entry"), ("Send event", "dialog")]:
        await tab.button(button).click()
        await check(ready)
    for button, ready in [("Fork", ".choice"), ("Erase", ".erased")]:
        await tab.button("Cancel").click()
        await tab.button(button).click()
        await check(ready)
