"""An assistant that wakes when something is posted to it. Run it with `wakeloop serve app.py`.

curl 'http://127.0.0.1:8700/webhooks/webhook?key=shop&type=deploy.failed' \\
    -H "Authorization: Bearer $WEBHOOK_SECRET" -d 'The deploy of shop failed.'
wakeloop show assistant shop
"""

from wakeloop import Agent, App, Patch, Route, State, env, tool
from wakeloop_hooks import budget, deliver, score
from wakeloop_sources import Webhook

OWNERS = {"shop": "the storefront team", "billing": "the payments team"}


@tool(idempotent=True)
async def owner_of(service: str) -> str:
    """Name the team that owns a service."""
    return OWNERS.get(service, "nobody on record")


def stop_while_muted(s: State) -> Patch | None:
    """A hook: it sees every change. Try `wakeloop set-ext assistant shop muted=true`."""
    if s.ext.get("muted"):
        return Patch(stop=True, reason="muted")
    return None


# Later events grade its advice. Post one of these types, and see `wakeloop stats`.
right_team = score("right_team", on={"ticket.accepted": 1, "ticket.reassigned": 0})

assistant = Agent(
    "assistant",
    model=env("MODEL", "claude-opus-5-5"),
    system="You watch our services. When something goes wrong, say who should look at it, and why.",
    tools=[owner_of],
    hooks=[deliver(), stop_while_muted, budget(turns=20), right_team],
)

app = App([assistant], routes=[Route(Webhook(secret=env("WEBHOOK_SECRET")), to=assistant)])
