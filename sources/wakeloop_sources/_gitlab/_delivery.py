"""What a GitLab payload is about. Each kind of event keeps the same facts in another place."""

import re

from .._code import Facts, branch_of, commit_of, pull_of, repo_of
from .._payload import NOTHING, Payload

_CI = {
    **dict.fromkeys(("success", "skipped"), "passed"),
    "failed": "failed",
    **dict.fromkeys(("canceled", "canceling"), "cancelled"),
    **dict.fromkeys(("created", "preparing", "pending", "running"), "running"),
    **dict.fromkeys(("waiting_for_resource", "waiting_for_callback"), "running"),
    **dict.fromkeys(("manual", "scheduled"), "running"),
}


class Delivery:
    def __init__(self, payload: Payload, header: str = "") -> None:
        self.payload = payload
        self.details = details = payload["object_attributes"]
        named = (payload["object_kind"] or payload["event_name"]).text
        kind = named or "_".join(header.lower().removesuffix(" hook").split()) or "event"
        self.kind = kind = "job" if kind == "build" else kind
        self.is_run = kind in ("pipeline", "job")
        self.merge_request = details if kind == "merge_request" else payload["merge_request"]
        self.issue = (
            details if kind in ("issue", "work_item") else payload["issue"] or payload["work_item"]
        )
        self.topic = self.merge_request or self.issue
        self.note = details if kind == "note" else NOTHING
        self.sign = "#" if self.issue and not self.merge_request else "!"
        self.status = (details["status"] or payload["build_status"] or payload["status"]).text
        self.action = (details["action"] or payload["action"]).text
        self.facts = self._facts()

    @property
    def type(self) -> str:
        # Older versions give a new note no action.
        step = self.action or self.status or ("create" if self.note else None)
        return f"{self.kind}.{step}" if step else self.kind

    @property
    def aliases(self) -> list[str]:
        return self.facts.aliases if self.is_run or self.merge_request else []

    @property
    def project(self) -> str | None:
        """The project that sent it, which for a fork's pipeline is not the merge request's."""
        payload = self.payload
        home = payload["project"]["web_url"] or payload["repository"]["homepage"]
        named = payload["project"]["path_with_namespace"] or payload["path_with_namespace"]
        return named.text or repo_of(home.text)

    @property
    def author(self) -> str | None:
        """Who wrote its text, if that is known: an edit or a label may be someone else's."""
        user = self.payload["user"]["id"].serial
        is_own = user is not None and self.details["author_id"].serial == user
        is_new = self.type in ("note.create", "merge_request.open", "issue.open")
        return self.payload["user"]["username"].text if is_own or is_new else None

    def _facts(self) -> Facts:
        payload, details = self.payload, self.details
        ref = (details["ref"] or payload["ref"]).text
        is_tag = (details["tag"] or payload["tag"]).value is True
        sha = (
            details["sha"]
            or payload["sha"]
            or self.merge_request["last_commit"]["id"]
            or payload["checkout_sha"]
            or payload["after"]
            or self.note["commit_id"]
        )
        run = details["id"] if self.kind == "pipeline" else payload["pipeline_id"]
        user = payload["user"]
        actor = user["username"] or payload["user_username"] or user["name"] or payload["user_name"]
        in_thread = self.merge_request and self.note["type"]  # a plain comment has no type
        return Facts(
            repo=self._target() or self.project,
            number=self.topic["iid"].serial or pull_of(ref),
            branch=self.merge_request["source_branch"].text or (None if is_tag else branch_of(ref)),
            sha=commit_of(sha.text),
            actor=actor.text,
            url=(details["url"] or payload["url"]).text or self._run_url(run.serial),
            run_id=run.serial if self.is_run else None,
            conclusion=self.status if self.is_run else None,
            ci=_CI.get(self.status or "") if self.is_run else None,
            comment_id=self.note["id"].serial,
            thread_id=self.note["discussion_id"].text if in_thread else None,
        )

    def _target(self) -> str | None:
        """The merge request's project, for a pipeline that runs in a fork."""
        project, target = self.payload["project"], self.merge_request["target_project_id"].serial
        if not self.is_run or target in (None, project["id"].serial):
            return None
        root = (project["web_url"].text or "").removesuffix(self.project or "")
        url = self.merge_request["url"].text or ""
        found = re.match(rf"{re.escape(root)}(.+?)(?:/-)?/merge_requests/", url)
        return found[1] if root and found else None

    def _run_url(self, pipeline: int | None) -> str | None:
        payload, job = self.payload, self.payload["build_id"].serial
        home = (payload["project"]["web_url"] or payload["repository"]["homepage"]).text
        if not (self.is_run and home and (job or pipeline)):
            return None
        return f"{home}/-/jobs/{job}" if job else f"{home}/-/pipelines/{pipeline}"
