"""The demo's story: what GitHub and a reviewer might do, each when its moment comes."""

import hashlib
import hmac
import uuid
from collections.abc import AsyncIterator

import anyio

from .._client import Client
from .._core.errors import WakeloopError
from .._core.values import encode
from .render import Json, say_commit
from .terminal import console, say

AGENT, KEY, SECOND_KEY = "triage", "example/shop#12", "example/shop#13"

_STEP_SECONDS = 180
_READING_SECONDS = 2.5
_TITLE = "Add discounts to the cart"
_PULL = {"number": 12, "title": _TITLE, "head": {"ref": "cart", "sha": "5f1c0de0" * 5}}
_COMMON = {
    "repository": {"id": 1, "full_name": "example/shop"},
    "sender": {"login": "example-dev", "type": "User"},
}


class Tour:
    """It has two halves, and the daemon is killed between them."""

    def __init__(self, secret: str) -> None:
        self._secret = secret
        self._steps = 0
        self._seen: list[Json] = []

    async def first_half(self, client: Client, feed: AsyncIterator[Json]) -> None:
        await self.announce("CI fails on a pull request. GitHub's webhook wakes the agent.")
        await self._post(client, "workflow_run", _failed_run(_PULL))
        await self._watch(feed, until_a_tool_starts=True)

        await self.announce(
            "A comment arrives while a tool runs, and steers the agent. "
            "Hooks deny one call, and hold the next for approval."
        )
        await self._post(client, "issue_comment", _comment(_PULL))
        await self._watch(feed)

    async def second_half(self, client: Client, feed: AsyncIterator[Json]) -> None:
        calls = (await client.state(AGENT, KEY)).calls
        if held := next((call for call in calls if call.state == "held"), None):
            await self.announce(
                "Nothing was lost. A person approves the call, and the agent then waits for CI."
            )
            await client.approve(AGENT, KEY, held, by="example-dev")
            await self._watch(feed)
        else:  # a real model goes its own way
            await self.announce("Nothing was lost. This model has asked for no approval.")

        await self.announce(
            "The pull request is merged. One hook stops the agent, and one scores it."
        )
        payload = {"action": "closed", "pull_request": {**_PULL, "merged": True}}
        await self._post(client, "pull_request", payload)
        await self._watch(feed)

    async def leave_a_call_held(self, client: Client, feed: AsyncIterator[Json]) -> None:
        """Play the first half on another pull request, without showing it."""
        pull = {"number": 13, "title": "Add taxes", "head": {"ref": "tax", "sha": "7a8e5000" * 5}}
        await self._post(client, "workflow_run", _failed_run(pull))
        await self._post(client, "issue_comment", _comment(pull))
        async for commit in feed:
            if commit["key"] == SECOND_KEY and commit["status"] != "running":
                return

    def commit_to_explain(self) -> int:
        """The first in which a gate ruled on a call, or else the last."""
        for commit in self._seen:
            if any(record["type"] == "patch" and "calls" in record for record in commit["records"]):
                return int(commit["seq"])
        return int(self._seen[-1]["seq"])

    async def announce(self, caption: str) -> None:
        if self._steps and console().is_interactive:
            await anyio.sleep(_READING_SECONDS)
        self._steps += 1
        say((f"\n{self._steps}. {caption}", "bold"))

    async def _watch(self, feed: AsyncIterator[Json], *, until_a_tool_starts: bool = False) -> None:
        """Print commits until the agent has taken the step's input, and sleeps again."""
        has_input = False
        with anyio.move_on_after(_STEP_SECONDS):
            async for commit in feed:
                if commit["key"] != KEY:
                    continue
                self._seen.append(commit)
                _show(commit)
                records = {record["type"]: record for record in commit["records"]}
                has_input = has_input or "event" in records or "control" in records
                if "failed" in records:
                    raise WakeloopError(records["failed"]["error"]["message"])
                is_asleep = has_input and commit["status"] != "running" and "retry" not in records
                if is_asleep or (until_a_tool_starts and "tool_call" in records):
                    return
        raise WakeloopError(f"The agent was still busy after {_STEP_SECONDS} s. Check the model.")

    async def _post(self, client: Client, event: str, payload: Json) -> None:
        payload = {**payload, **_COMMON}
        digest = hmac.new(self._secret.encode(), encode(payload), hashlib.sha256).hexdigest()
        headers = {
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": str(uuid.uuid4()),
            "X-Hub-Signature-256": f"sha256={digest}",
        }
        await client._transport.json("POST", "/webhooks/github", body=payload, headers=headers)


def _show(commit: Json) -> None:
    """As `wakeloop tail` would, without the instance's name or the hooks' own bookkeeping."""
    quiet = ("wait_for", "tool:wait_for_event", "score:merged")
    records = [r for r in commit["records"] if r.get("hook") not in quiet or "totals" in r]
    say_commit({"time": commit["time"], "seq": commit["seq"], "records": records})


def _comment(pull: Json) -> Json:
    comment = {"body": "I only changed the rounding.", "author_association": "MEMBER"}
    return {"action": "created", "issue": {**pull, "pull_request": {}}, "comment": comment}


def _failed_run(pull: Json) -> Json:
    run = {
        "id": 4700 + pull["number"],
        "name": "tests",
        "display_title": pull["title"],
        "status": "completed",
        "conclusion": "failure",
        "head_branch": pull["head"]["ref"],
        "head_sha": pull["head"]["sha"],
        "pull_requests": [{"number": pull["number"]}],
    }
    return {"action": "completed", "workflow_run": run}
