"""Comments and job logs through GitLab's REST API."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from wakeloop import Event, ToolError

from .._payload import Payload
from .._replies.api import NotFound
from .._replies.code_host import CodeHostTools, Job
from ._delivery import Delivery

_MOST_PIPELINES = 50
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
        return await self._failed_in(project, run.facts["run_id"], seen=set())

    async def _failed_in(self, project: str, pipeline: object, seen: set[object]) -> list[Job]:
        """A pipeline's failed jobs, and those of the pipelines that it triggered."""
        seen.add(pipeline)
        path = f"{project}/pipelines/{pipeline}"
        jobs = await self.api.pages(f"{path}/jobs?per_page=100")
        triggers = await self._trigger_jobs(path)
        failed = []
        for job in sorted(filter(_has_failed, [*jobs, *triggers]), key=_may_fail):
            name = job["name"].text or "unnamed"
            if job in triggers:
                failed += await self._failed_downstream(name, job, project, seen)
            else:
                failed.append(Job(name, f"{project}/jobs/{job['id'].serial}/trace"))
        return failed

    async def _trigger_jobs(self, pipeline_path: str) -> list[Payload]:
        for name in ("bridges", "trigger_jobs"):  # the older and the newer name of one list
            with suppress(NotFound):
                return await self.api.pages(f"{pipeline_path}/{name}?per_page=100")
        return []

    async def _failed_downstream(
        self, name: str, trigger: Payload, project: str, seen: set[object]
    ) -> list[Job]:
        downstream = trigger["downstream_pipeline"]
        if not (pipeline := downstream["id"].serial):
            reason = trigger["failure_reason"].text or "no reason given"
            return [Job(name, None, f"This trigger job started no pipeline: {reason}.")]
        if pipeline in seen or len(seen) >= _MOST_PIPELINES:
            return [Job(name, None, f"It started pipeline {pipeline}, which was not read.")]
        if other := downstream["project_id"].serial:
            project = _project(str(other))
        try:
            jobs = await self._failed_in(project, pipeline, seen)
        except ToolError as error:  # the token may not reach another project
            return [Job(name, None, f"It started pipeline {pipeline}. {error}")]
        jobs = [job._replace(name=f"{name} > {job.name}") for job in jobs]
        return jobs or [Job(name, None, f"It started pipeline {pipeline}, in which no job failed.")]


def _has_failed(job: Payload) -> bool:
    """Unless told to wait, a trigger job succeeds as soon as it has started its pipeline."""
    return "failed" in (job["status"].text, job["downstream_pipeline"]["status"].text)


def _may_fail(job: Payload) -> bool:
    return job["allow_failure"].value is True


def _project(path: str) -> str:
    return f"/projects/{quote(path, safe='')}"
