"""What the model is shown of a mail that quotes or forwards another."""

import pytest

from support.mail import letter, received

LEFT_OUT = "[The quoted earlier mail is left out.]"
WROTE = "On Tue, 3 Mar 2026 at 10:00, Help <help@example.test> wrote:"
OUTLOOK = "From: Help <help@example.test>\nSent: Tuesday\nTo: Customer\nSubject: Order"


async def shown(body, subject="Re: Order", **headers):
    event = await received(letter(body, subject=subject, in_reply_to="<0@x>", **headers))
    return event.text.partition("\n\n")[2]


@pytest.mark.parametrize("subject", ["Re: Order", "[EXTERNAL] AW: Order", "Order"])
@pytest.mark.parametrize(
    "history",
    [
        f"{WROTE}\n\n> Which size?\n>\n> > Hello",
        f"{WROTE}\n\nWhich size?",
        "On Tue, 3 Mar 2026 at 10:00, Help <\nhelp@example.test> wrote:\n> Which size?",
        "On Tue, 3 Mar 2026 at 10:00, Help <help@example.test>\nwrote:\n> Which size?",
        "2026-03-03 10:00 GMT+02:00 Help <\nhelp@example.test>:\n\n> Which size?",
        "2026年3月3日(火) 10:00 Help <help@example.test>:\n> Which size?",
        "Am 03.03.2026 um 10:00 schrieb Help:\n> Which size?",
        "-----Original Message-----\nWhich size?",
        f"-----Original Message-----\n{OUTLOOK}\n\nWhich size?",
        "________________\nFrom: Help\nSent: Tuesday\nSubject: Order\n\nWhich size?",
    ],
)
async def test_the_copy_under_a_reply_is_left_out_with_a_note(history, subject):
    assert await shown(f"Large.\n\n{history}", subject) == f"Large.\n\n{LEFT_OUT}"


@pytest.mark.parametrize(
    "body",
    [
        f"{WROTE}\n> Size?\n\nLarge.\n\n> Colour?\n\nRed.\n\n> Regards",
        f"Thanks.\n\n{WROTE}\n> Size?\n\nLarge.",
        f"Thanks.\n\n{OUTLOOK}\n\n> Size?\n\nLarge.",
        f"{WROTE}\n\nSize?\n\nLarge.",
        f"Hello,\n\n-----Original Message-----\n{OUTLOOK}\n\nSize?\n\nLarge.",
        f"Hi Sam\n\n{OUTLOOK}\n\nSize?\n\nLarge.",
        f"My answers are in red.\n\n{OUTLOOK}\n\nSize? Large.",
        f"Antworten siehe unten.\n\n{WROTE}\n> Size? Large.",
        f"Thanks, my answers follow.\n\n{OUTLOOK}\n\nSize?\nLarge.",
        f"I have highlighted what I need.\n\n{OUTLOOK}\n\nSize? Large.",
        f"Vastaukset alla.\n\n{OUTLOOK}\n\nKoko?\nIso.",
        f"Sent from my iPhone\n\n{OUTLOOK}\n\nSize?\n\nLarge.",
        f"Hi Sam,\n\nGet Outlook for iOS\n\n{OUTLOOK}\n\nSize?\n\nLarge.",
        f"Thanks.\n\n{OUTLOOK}\n\nSize? [Customer] Large.",
        f"Thanks.\n\n{OUTLOOK}\n\nSize?\n-> Large.",
        f"Thanks.\n\n{WROTE}\n> Size?\n> Customer: Large.",
        "It fails. The screen says:\n\n> E4711",
        "It fails.\n\n> E4711\n\nWhat now?",
        "It is late.\n\nThe courier wrote:\n> We lost it.",
        "It is late.\n\nOn 3 March 2026 at 10:00, Post <info@post.test> wrote:\n> We lost it.",
        "It is late.\n\nFrom: Post <info@post.test>\nSent: Monday\n\nWe lost it.",
        "It is late.\n\nFrom: Post\nSent: Monday\nSubject: Parcel\n\nWe lost it.",
        "Please rebook.\n\nFrom: Oslo\nTo: Rome\nDate: 3 March\n\nTwo seats.",
        f"Yours?\n\n---------- Välitetty viesti ---------\n{OUTLOOK}\n\nA refund.",
        f"Yours?\n\nBegin forwarded message:\n\n{OUTLOOK}\n\nA refund.",
    ],
)
async def test_a_reply_that_may_have_words_in_or_under_a_quotation_is_whole(body):
    assert await shown(body) == body


@pytest.mark.parametrize(
    "prefix", ["FW:", "[EXTERNAL] Fwd:", "**SPAM** WG: Re:", "PD:", "VS:", "İLT:", "ΠΡΘ:", "轉寄:"]
)
@pytest.mark.parametrize("top", [OUTLOOK, WROTE, "-----Original Message-----"])
async def test_a_forward_is_whole_in_any_language(prefix, top):
    body = f"Yours?\n\n{top}\n\nA refund."
    assert await shown(body, f"{prefix} Order") == body


@pytest.mark.parametrize(
    "below", ["-- \nAnn, +1 555 0100", "---------- Forwarded message ----------\nA refund."]
)
async def test_a_signature_or_a_forward_under_the_copy_stays(below):
    text = await shown(f"Large.\n\n{WROTE}\n> Which size?\n\n{below}")
    assert text == f"Large.\n\n{LEFT_OUT}\n\n{below}"


async def test_a_dated_last_line_is_not_taken_for_part_of_the_attribution():
    said = "Come on 5 March 2026 at 10:00"
    assert await shown(f"{said}\nhelp@example.test wrote:\n> When?") == f"{said}\n\n{LEFT_OUT}"


async def test_the_links_of_an_html_reply_outlast_its_history():
    copy = OUTLOOK.replace("<", "&lt;").replace("\n", "<br>")
    html = f'<p>It is <a href="https://shop.test/1">this one</a>.</p><p>{copy}</p><p>Which?</p>'
    text = await shown(html, content_type="text/html")
    assert text == f"It is this one.\n\n{LEFT_OUT}\n\nLinks:\nthis one: https://shop.test/1"


async def test_long_quotations_give_way_to_the_answers_under_them():
    terms = "> These are the terms.\n" * 1000
    text = await shown(f"{WROTE}\n{terms}> Agreed?\nNo.\n{terms}> Cancel?\nYes.")
    assert "> Agreed?\nNo." in text
    assert text.endswith("> Cancel?\nYes.")
    assert text.count("characters are left out") == 2


@pytest.mark.parametrize("size", [10_000, 1_000_000])
async def test_a_long_mail_keeps_both_ends_and_says_how_much_is_between(size):
    text = await shown(f"Hello{'.' * (size - 10)}Large")
    assert (text[:5], text[-5:]) == ("Hello", "Large")
    assert f"[… {size - 4000} characters are left out …]" in text


async def test_a_greeting_of_great_length_is_read_in_time():
    text = await shown(f"Hi {'!' * 190_000} a b c\n\n{WROTE}\n> Which size?")
    assert text.endswith(f"a b c\n\n{LEFT_OUT}")


@pytest.mark.parametrize(
    "said",
    [
        "It prints this:\n\n> E4711",
        "Order 1\n________________________________\n\nOrder 2\n---\nOrder 3",
        "On second thoughts, no.\nOn Friday you wrote: keep it.\n-- \nAnn\nPS: Large.",
    ],
)
async def test_what_stands_above_the_copy_is_whole(said):
    assert await shown(f"{said}\n\n{WROTE}\n\n\n> Which size?") == f"{said}\n\n{LEFT_OUT}"
