"""What a GitHub payload is about. Each kind of event keeps the same facts in another place."""

import re

from .._code import Facts, branch_of, commit_of, is_bot
from .._payload import NOTHING, Payload

CI_EVENTS = ("workflow_run", "workflow_job", "check_run", "check_suite", "status")

_CI = {
    **dict.fromkeys(("success", "neutral", "skipped"), "passed"),
    **dict.fromkeys(("failure", "error", "timed_out", "startup_failure"), "failed"),
    **dict.fromkeys(("cancelled", "stale"), "cancelled"),
    **dict.fromkeys(("pending", "action_required"), "running"),
}
MEMBERS = ("OWNER", "MEMBER", "COLLABORATOR")


class Delivery:
    def __init__(self, name: str, payload: Payload) -> None:
        self.name, self.payload = name, payload
        self.action = payload["action"].text
        self.type = f"{name}.{self.action}" if self.action else name
        self.repo = payload["repository"]["full_name"].text
        self.actor = payload["sender"]["login"].text
        self.topic = payload["pull_request"] or payload["issue"] or payload["discussion"]
        self.remark = payload["comment"] or payload["review"]
        self.run = payload if name == "status" else payload[name] if name in CI_EVENTS else NOTHING
        pull = self.topic or self._pull_of_run()
        self.branch = self._branch(pull)
        self.number = pull["number"].serial or _queued_pull(self.branch)
        self.sha = self._sha(pull)
        self.url = self._url()
        self.facts = self._facts()

    def _pull_of_run(self) -> Payload:
        """A run also lists pull requests from its branch into other repositories: not ours."""
        ours = self.payload["repository"]["id"].number
        for pull in self.run["pull_requests"].items:
            head, base = (pull[side]["repo"]["id"].number for side in ("head", "base"))
            if base in (ours, None) or head != ours:
                return pull
        return NOTHING

    def _branch(self, pull: Payload) -> str | None:
        payload, ref = self.payload, self.payload["ref"].text or ""
        if ref.startswith("refs/heads/") or payload["ref_type"].text == "branch":
            return ref.removeprefix("refs/heads/")
        named = (
            self.run["head_branch"]
            or self.run["check_suite"]["head_branch"]
            or pull["head"]["ref"]
            or payload["merge_group"]["head_ref"]
            or payload["workflow_run"]["head_branch"]
        )
        if named or self.name != "status":
            return branch_of(named.text)
        # A status lists every branch that contains its commit, so prefer one that ends there.
        branches = payload["branches"].items
        tips = [each for each in branches if each["commit"]["sha"].text == payload["sha"].text]
        return next((each["name"].text for each in tips or branches), None)

    def _sha(self, pull: Payload) -> str | None:
        payload = self.payload
        found = (
            self.run["head_sha"]
            or self.run["sha"]
            or pull["head"]["sha"]
            or payload["after"]
            or self.remark["commit_id"]
            or payload["merge_group"]["head_sha"]
            or payload["deployment"]["sha"]
        )
        return commit_of(found.text)

    @property
    def key(self) -> str | None:
        head = self.run["head_repository"]["full_name"].text
        return self.facts.key(head_repo=head) or self.payload["organization"]["login"].text

    @property
    def aliases(self) -> list[str]:
        return self.facts.aliases if self.run or self.payload["pull_request"] else []

    @property
    def conclusion(self) -> str | None:
        return (self.run["conclusion"] or self.run["state"]).text

    @property
    def ci(self) -> str | None:
        if not self.run:
            return None
        finished = self.run["status"].text == "completed"
        return _CI.get(self.conclusion) if self.conclusion else None if finished else "running"

    def _url(self) -> str | None:
        payload = self.payload
        subject = self.remark or self.topic or self.run or payload["release"]
        return (subject["html_url"] or payload["target_url"] or payload["compare"]).text

    @property
    def run_id(self) -> int | None:
        if self.name == "check_run" and self.run["app"]["slug"].text == "github-actions":
            found = re.search(r"/actions/runs/(\d{1,19})", self.run["details_url"].text or "")
            return int(found[1]) if found else None
        return self.run["id" if self.name == "workflow_run" else "run_id"].serial

    @property
    def thread_id(self) -> str | None:
        """The id of the thread's first comment, which alone can be replied to."""
        if self.name != "pull_request_review_comment":
            return None
        return (self.remark["in_reply_to_id"] or self.remark["id"]).label

    def _facts(self) -> Facts:
        return Facts(
            repo=self.repo,
            number=self.number,
            branch=self.branch,
            sha=self.sha,
            actor=self.actor,
            url=self.url,
            run_id=self.run_id,
            conclusion=self.conclusion,
            ci=self.ci,
            comment_id=self.payload["comment"]["id"].serial,
            thread_id=self.thread_id,
            review=self.payload["review"]["state"].text,
            installation_id=self.payload["installation"]["id"].serial,
        )

    @property
    def automated(self) -> bool:
        return self.payload["sender"]["type"].text == "Bot" or is_bot(self.actor)

    @property
    def author(self) -> str | None:
        """Who wrote its text. The sender of an edit or a label may be someone else."""
        is_new = self.action in ("created", "opened", "submitted")
        written = self.remark or self.topic
        return written["user"]["login"].text or (self.actor if written and is_new else None)

    @property
    def is_by_member(self) -> bool:
        """Whether whoever wrote its text belongs to the repository."""
        return (self.remark or self.topic)["author_association"].text in MEMBERS


def _queued_pull(branch: str | None) -> int | None:
    """A merge queue tests each pull request on a branch that is named after it."""
    found = branch and re.fullmatch(r"gh-readonly-queue/.+/pr-(\d{1,19})-[0-9a-f]+", branch)
    return int(found[1]) if found else None
