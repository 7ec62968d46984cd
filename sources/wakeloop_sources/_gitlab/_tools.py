"""Merge requests, comments and job logs through GitLab's REST API."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from wakeloop import Event, ToolError

from .._payload import Payload
from .._replies.api import Api, NotFound
from .._replies.code_host import CodeHostTools, Job, Target
from .._replies.review import FileDiff, PullRequest, Remark, Thread, hunk_up_to
from ._delivery import Delivery

_MOST_PIPELINES = 50
# GitLab would carry out a line such as `/merge`, and cut it from the text that the mark covers.
_QUICK_ACTION = re.compile(r"^([ \t]*)(?=/\w+(?:\s|$))", re.MULTILINE)


class GitLabTools(CodeHostTools):
    SIGN = "!"
    GIT_USERNAME = "oauth2"

    def is_pull_request(self, about: Event) -> bool:
        return Delivery(Payload(about.data)).sign == "!"

    async def pull_of_commit(self, api: Api, repo: str, sha: str) -> int | None:
        commit = f"{_project(repo)}/repository/commits/{quote(sha, safe='')}"
        for each in await api.pages(f"{commit}/merge_requests?per_page=100"):
            if each["state"].text == "opened" and each["sha"].text == sha:
                return each["iid"].serial
        return None

    async def post(self, target: Target, about: Event, agent: str, text: str) -> str | None:
        kind = "merge_requests" if self.is_pull_request(about) else "issues"
        body = self._note(agent, text)
        if Delivery(Payload(about.data)).note["internal"].value is True:
            body["internal"] = True
        await self.api.post(f"{_project(target.repo)}/{kind}/{target.number}/notes", body)
        return None

    async def post_reply(self, target: Target, thread: str, agent: str, text: str) -> str | None:
        path = f"{_merge_request(target)}/discussions/{quote(thread, safe='')}/notes"
        await self.api.post(path, self._note(agent, text))
        return None

    def _note(self, agent: str, text: str) -> dict[str, Any]:
        text = _QUICK_ACTION.sub(r"\1\\", text.replace("\r", ""))
        return {"body": self.marks.sign(agent, text)}

    async def get_pull_request(self, target: Target) -> PullRequest:
        found = await self.api.get(_merge_request(target))
        branch, source = found["source_branch"].text or "", found["source_project_id"].label
        is_fork = source != found["target_project_id"].label
        push_url = None
        may_push = not is_fork or found["allow_collaboration"].value is True
        if source and may_push and found["state"].text == "opened":
            project = await self.api.get(_project(source))
            if is_fork or branch != project["default_branch"].text:
                push_url = self._git_url(project["path_with_namespace"].text or target.repo)
        return PullRequest(
            title=found["title"].text or "",
            description=Remark(found["author"]["username"].text, found["description"].text or ""),
            state=found["state"].text or "unknown",
            branch=branch,
            base=found["target_branch"].text,
            url=self._git_url(target.repo),
            ref=f"refs/merge-requests/{target.number}/head",
            push_url=push_url,
        )

    def _git_url(self, repo: str) -> str:
        return f"{self.api.base_url.removesuffix('/api/v4')}/{quote(repo)}.git"

    async def get_diff(self, target: Target) -> list[FileDiff]:
        # Some versions answer 500 to a larger page of this list.
        return list(map(_file, await self.api.pages(f"{_merge_request(target)}/diffs?per_page=30")))

    async def get_threads(self, target: Target) -> list[Thread]:
        threads, comparisons = [], dict[str, list[FileDiff]]()
        for found in await self.api.pages(f"{_merge_request(target)}/discussions?per_page=100"):
            # An internal note must not reach a model whose answer is public.
            notes = [
                n for n in found["notes"].items if not (n["system"].value or n["internal"].value)
            ]
            if not notes or found["individual_note"].value is True:
                continue
            position, hunk = notes[0]["position"], None
            if is_open := not all(note["resolved"].value is True for note in notes):
                with suppress(NotFound):  # its commits may be gone
                    hunk = await self._hunk(target.repo, position, comparisons)
            remarks = [Remark(n["author"]["username"].text, n["body"].text or "") for n in notes]
            path, line = position["new_path"].text, position["new_line"] or position["old_line"]
            threads.append(
                Thread(found["id"].text or "", path, line.number, hunk, remarks, is_open)
            )
        return threads

    async def hunk_of(self, delivery: Delivery) -> str | None:
        """A delivery says where a note is, but does not have the lines."""
        if self.api.token and (repo := delivery.facts.repo):
            with self.looking_up(f"the lines that a note in {repo!r} is about"):
                return await self._hunk(repo, delivery.note["position"], {})
        return None

    async def _hunk(
        self, repo: str, position: Payload, comparisons: dict[str, list[FileDiff]]
    ) -> str | None:
        if not (line := (position["new_line"] or position["old_line"]).number):
            return None
        query = urlencode({"from": position["base_sha"].text, "to": position["head_sha"].text})
        if query not in comparisons:
            compared = await self.api.get(f"{_project(repo)}/repository/compare?{query}")
            comparisons[query] = list(map(_file, compared["diffs"].items))
        patch = dict(comparisons[query]).get(position["new_path"].text or "", "")
        return hunk_up_to(patch, line, is_old=not position["new_line"])

    async def failed_jobs(self, api: Api, run: Event) -> list[Job]:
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


def _merge_request(target: Target) -> str:
    return f"{_project(target.repo)}/merge_requests/{target.number}"


def _file(diff: Payload) -> FileDiff:
    return FileDiff(diff["new_path"].text or "", diff["diff"].text or "")
