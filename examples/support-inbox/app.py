"""Drafts a reply to each customer's mail, and sends it once a person has approved it."""

from pathlib import Path

from wakeloop import Agent, App, Patch, Route, State, env, tool
from wakeloop_hooks import budget, deliver, permissions, score, skills, stale_guard
from wakeloop_sources import Imap

login = {"user": env("MAIL_USER"), "password": env("MAIL_PASSWORD")}
mail = Imap(env("IMAP_HOST"), smtp=env("SMTP_HOST"), name="mail", **login)
SILENCE_SECONDS = float(env("FOLLOW_UP_DAYS", 3)) * 86_400
AS_DRAFTED = {"call.approved": 1, "call.edited": 0, "call.denied": 0}
ORDERS = {1001: "A desk lamp, shipped on 2 March.", 1002: "Two chairs, not yet shipped."}


@tool(idempotent=True)
async def find_order(number: int) -> str:
    """Say what an order holds, and whether it has shipped."""
    return ORDERS.get(number, "There is no such order.")  # ask your own database here


def follow_up(s: State) -> Patch | None:
    """Each mail of the customer's earns one follow-up, if our reply meets with silence."""
    if s.event:
        return Patch(ext={"may_follow_up": True}, timers={"silence": None})
    if s.change.kind == "timer" and s.change.name == "silence":
        return Patch(ext={"may_follow_up": None}, inject="They have not answered. Follow up once.")
    result = s.change.message
    if result and result.tool_name == "mail_reply" and not result.is_error:
        return Patch(timers={"silence": SILENCE_SECONDS if "may_follow_up" in s.ext else None})
    return None


orders = Agent("orders", description="Looks up orders by their numbers.", tools=[find_order])
support = Agent(
    "support",
    system="You answer a shop's mail with mail_reply. Look up orders and rules; never guess.",
    tools=[mail.reply],
    agents=[orders],
    hooks=[
        deliver(),
        skills(Path(__file__).with_name("skills")),
        permissions(ask=mail.reply),  # the draft waits in Redis for `wakeloop approve`
        stale_guard(mail.reply),  # and is withdrawn if another mail comes meanwhile
        follow_up,
        budget(turns=20),
        score("sent_as_drafted", on=AS_DRAFTED, tools=mail.reply, per="call"),
    ],
    retain="90d",
)

from_people = Route(mail, to=support, when=lambda e: not e.automated)
app = App([support], routes=[from_people], model=env("MODEL", "claude-opus-5-5"))
