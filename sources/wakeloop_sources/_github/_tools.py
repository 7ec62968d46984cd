"""Comments and job logs through GitHub's REST API."""

from urllib.parse import quote

from wakeloop import Event, ToolError

from .._replies.code_host import CodeHostTools, Job

_FAILED = ("failure", "timed_out")


class GitHubTools(CodeHostTools):
    async def post(self, about: Event, agent: str, text: str) -> str | None:
        if about.type.startswith("discussion"):
            raise ToolError("This tool cannot comment on a discussion. Give your answer as text.")
        number = about.facts["number"] or await self._pull_of_commit(about)
        body = {"body": self.marks.sign(agent, text)}
        posted = await self.api.post(f"{_repo(about)}/issues/{number}/comments", body)
        return posted["html_url"].text

    async def _pull_of_commit(self, about: Event) -> int:
        # GitHub's own look-up by commit leaves out pull requests from forks.
        for pull in await self.api.pages(f"{_repo(about)}/pulls?state=open&per_page=100"):
            if pull["head"]["sha"].text == about.facts["sha"] and (number := pull["number"].serial):
                return number
        raise ToolError(
            f"No open pull request ends at commit {about.facts['sha'][:10]}, so there is nowhere "
            "to comment. Give your answer as text instead."
        )

    async def failed_jobs(self, run: Event) -> list[Job]:
        actions = f"{_repo(run)}/actions"
        path = f"{actions}/runs/{run.facts['run_id']}/jobs?per_page=100"
        return [
            Job(job["name"].text or "unnamed", f"{actions}/jobs/{job['id'].serial}/logs")
            for job in await self.api.pages(path, "jobs")
            if job["conclusion"].text in _FAILED
        ]


def _repo(event: Event) -> str:
    return f"/repos/{quote(event.facts['repo'])}"
