"""Comments and job logs through GitLab's REST API."""

import re
from typing import Any
from urllib.parse import quote

from wakeloop import Event, ToolError

from .._payload import Payload
from .._replies.code_host import CodeHostTools, Job
from ._delivery import Delivery

# GitLab would carry out a line such as `/merge`, and cut it from the text that the mark covers.
_QUICK_ACTION = re.compile(r"^([ \t]*)(?=/\w+(?:\s|$))", re.MULTILINE)


class GitLabTools(CodeHostTools):
    async def post(self, about: Event, agent: str, text: str) -> str | None:
        delivery = Delivery(Payload(about.data))
        kind = "issues" if delivery.sign == "#" else "merge_requests"
        number = about.facts["number"] or await self._merge_request_of_commit(about)
        text = _QUICK_ACTION.sub(r"\1\\", text.replace("\r", ""))
        body: dict[str, Any] = {"body": self.marks.sign(agent, text)}
        if delivery.note["internal"].value is True:
            body["internal"] = True
        await self.api.post(f"{_project(about.facts['repo'])}/{kind}/{number}/notes", body)
        return None

    async def _merge_request_of_commit(self, about: Event) -> int:
        project, sha = _project(about.facts["repo"]), about.facts["sha"]
        path = f"{project}/repository/commits/{quote(sha, safe='')}/merge_requests?per_page=100"
        for each in await self.api.pages(path):
            is_head = each["state"].text == "opened" and each["sha"].text == sha
            if is_head and (number := each["iid"].serial):
                return number
        raise ToolError(
            f"No open merge request ends at commit {sha[:10]}, so there is nowhere to comment. "
            "Give your answer as text instead."
        )

    async def failed_jobs(self, run: Event) -> list[Job]:
        project = _project(Delivery(Payload(run.data)).project or run.facts["repo"])
        path = f"{project}/pipelines/{run.facts['run_id']}/jobs?per_page=100"
        failed = [job for job in await self.api.pages(path) if job["status"].text == "failed"]
        return [
            Job(job["name"].text or "unnamed", f"{project}/jobs/{job['id'].serial}/trace")
            for job in sorted(failed, key=lambda job: job["allow_failure"].value is True)
        ]


def _project(path: str) -> str:
    return f"/projects/{quote(path, safe='')}"
