"""Gitea's and Forgejo's payloads, which are GitHub's but for a few names."""

from .._github._delivery import Delivery
from .._payload import Payload

_REVIEW_STATES = {
    "pull_request_approved": "approved",
    "pull_request_rejected": "changes_requested",
    "pull_request_comment": "commented",
}


class GiteaDelivery(Delivery):
    @property
    def thread_id(self) -> str | None:
        return thread_of(self.remark)

    @property
    def automated(self) -> bool:
        return super().automated or self.actor in ("gitea-actions", "forgejo-actions")


def translated(name: str, payload: Payload) -> GiteaDelivery:
    """The delivery as GitHub would have sent it."""
    fields = dict(payload.value)
    if state := _REVIEW_STATES.get(name):
        review = {"state": state, "body": payload["review"]["content"].value}
        name, fields = "pull_request_review", fields | {"action": "submitted", "review": review}
    elif name.startswith("action_run_"):
        name, fields = "workflow_run", _forgejo_run(payload["run"])
    elif payload["action"].text == "synchronized":
        fields["action"] = "synchronize"
    elif name == "status":
        fields["commit"] = {"commit": payload["commit"].value}
    return GiteaDelivery(name, Payload(fields))


def line_comment(delivery: Delivery, comment: Payload) -> GiteaDelivery:
    """A delivery for a comment on a line, which Gitea leaves out of its own."""
    payload = delivery.payload
    line = comment["position"].number or comment["original_position"].number
    fields = {
        "action": "created",
        "comment": {**comment.value, "line": line},
        "pull_request": delivery.topic.value,
        "repository": payload["repository"].value,
        "sender": comment["user"].value,
    }
    return GiteaDelivery("pull_request_review_comment", Payload(fields))


def thread_of(comment: Payload) -> str | None:
    """A thread is all comments on one line. A line of the old file has a negative number."""
    line = comment["position"].number or -(comment["original_position"].number or 0)
    return f"{comment['path'].text}:{line}" if comment["path"] else None


def _forgejo_run(run: Payload) -> dict[str, object]:
    ref = run["prettyref"].text or ""  # a branch, or "#12"
    number = Payload(ref[1:]).serial if ref.startswith("#") else None
    return {
        "action": "completed",
        "repository": run["repository"].value,
        "sender": run["trigger_user"].value,
        "workflow_run": {  # without its id, since Forgejo does not serve logs as GitHub does
            "name": run["workflow_id"].value,
            "display_title": run["title"].value,
            "status": "completed",
            "conclusion": run["status"].value,
            "head_sha": run["commit_sha"].value,
            "head_branch": None if number else ref,
            "html_url": run["html_url"].value,
            "pull_requests": [{"number": number}] if number else [],
        },
    }
