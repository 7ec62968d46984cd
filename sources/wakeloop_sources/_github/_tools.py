"""Pull requests, comments and job logs through GitHub's API."""

from urllib.parse import quote

from wakeloop import Event, ToolError

from .._payload import Payload
from .._replies.api import Api
from .._replies.code_host import CodeHostTools, Job, Target
from .._replies.review import FileDiff, PullRequest, Remark, Thread
from ._app import App
from ._delivery import MEMBERS, Delivery

_FAILED = ("failure", "timed_out")
_MOST_THREAD_PAGES = 50
# Only GraphQL says which threads are resolved.
_THREADS = """
query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      reviewThreads(first: 100, after: $after) {
        pageInfo { hasNextPage endCursor }
        nodes {
          isResolved path line originalLine
          first: comments(first: 1) { nodes { fullDatabaseId diffHunk ...remark } }
          last: comments(last: 50) { totalCount nodes { ...remark } }
        }
      }
    }
  }
}
fragment remark on PullRequestReviewComment {
  body authorAssociation author { login __typename }
}
"""


class GitHubTools(CodeHostTools):
    def api_for(self, repo: str, installation: int | None = None) -> Api:
        return self.api.installation(repo, installation) if isinstance(self.api, App) else self.api

    async def signer_of(self, delivery: Delivery) -> str | None:
        """The agent that wrote it. A reply in a thread also comes as a review that has no text."""
        remark, facts = delivery.remark, delivery.facts
        is_bare = delivery.type == "pull_request_review.submitted" and not remark["body"]
        if not (is_bare and remark["state"].text == "commented" and self.api.token and facts.repo):
            return self.marks.signer_of(remark["body"].text)
        api = self.api_for(facts.repo, facts.installation_id)
        review = f"{repo_path(facts.repo)}/pulls/{facts.number}/reviews/{remark['id'].serial}"
        with self.looking_up(f"the comments of a review in {facts.repo!r}"):
            comments = await api.get(f"{review}/comments")
            signers = {self.marks.signer_of(each["body"].text) for each in comments.items}
            return signers.pop() if len(signers) == 1 else None
        return None

    async def pull_of_commit(self, api: Api, repo: str, sha: str) -> int | None:
        # GitHub's own look-up by commit leaves out pull requests from forks.
        for pull in await api.pages(f"{repo_path(repo)}/pulls?state=open&per_page=100"):
            if pull["head"]["sha"].text == sha:
                return pull["number"].serial
        return None

    async def post(self, target: Target, about: Event, agent: str, text: str) -> str | None:
        if about.type.startswith("discussion"):
            raise ToolError("This tool cannot comment on a discussion. Give your answer as text.")
        path = f"{repo_path(target.repo)}/issues/{target.number}/comments"
        posted = await target.api.post(path, {"body": self.marks.sign(agent, text)})
        return posted["html_url"].text

    async def post_reply(self, target: Target, thread: str, agent: str, text: str) -> str | None:
        path = f"{pull_path(target)}/comments/{quote(thread, safe='')}/replies"
        posted = await target.api.post(path, {"body": self.marks.sign(agent, text)})
        return posted["html_url"].text

    async def get_pull_request(self, target: Target) -> PullRequest:
        pull = await target.api.get(pull_path(target))
        ours, head = pull["base"]["repo"], pull["head"]
        if head["repo"]["id"].value == ours["id"].value:
            may_push = head["ref"].text != ours["default_branch"].text
        else:
            allowed = pull["maintainer_can_modify"] or pull["allow_maintainer_edit"]  # Gitea's
            may_push = allowed.value is True and bool(head["repo"])
        author, is_open = pull["user"]["login"].text, pull["state"].text == "open"
        return PullRequest(
            title=pull["title"].text or "",
            description=Remark(
                author, pull["body"].text or "", pull["author_association"].text in MEMBERS
            ),
            state="merged" if pull["merged"].value is True else pull["state"].text or "unknown",
            branch=head["ref"].text or "",
            base=pull["base"]["ref"].text,
            url=self.git_url(ours),
            ref=f"refs/pull/{target.number}/head",
            push_url=self.git_url(head["repo"]) if may_push and is_open else None,
        )

    def git_url(self, repo: Payload) -> str:
        return repo["clone_url"].text or ""

    async def get_diff(self, target: Target) -> list[FileDiff]:
        # GitHub refuses to give the diff as one text beyond 300 files or 20,000 lines.
        files = await target.api.pages(f"{pull_path(target)}/files?per_page=100")
        return [FileDiff(each["filename"].text or "", each["patch"].text or "") for each in files]

    async def get_threads(self, target: Target) -> list[Thread]:
        owner, _, name = target.repo.partition("/")
        url = f"{target.api.base_url.removesuffix('/v3')}/graphql"
        threads, after = list[Thread](), None
        for _ in range(_MOST_THREAD_PAGES):
            variables = {"owner": owner, "name": name, "number": target.number, "after": after}
            answer = await target.api.query(url, {"query": _THREADS, "variables": variables})
            for error in answer["errors"].items:
                raise target.api.error(f"GitHub gave no threads: {error['message'].text}")
            page = answer["data"]["repository"]["pullRequest"]["reviewThreads"]
            threads += (
                _thread(each) for each in page["nodes"].items if each["first"]["nodes"].items
            )
            if page["pageInfo"]["hasNextPage"].value is not True:
                break
            after = page["pageInfo"]["endCursor"].text
        return threads

    async def failed_jobs(self, api: Api, run: Event) -> list[Job]:
        actions = f"{repo_path(run.facts['repo'])}/actions"
        path = f"{actions}/runs/{run.facts['run_id']}/jobs?per_page=100"
        return [
            Job(job["name"].text or "unnamed", f"{actions}/jobs/{job['id'].serial}/logs")
            for job in await api.pages(path, "jobs")
            if job["conclusion"].text in _FAILED
        ]


def _thread(found: Payload) -> Thread:
    first, last = found["first"]["nodes"].items[0], found["last"]["nodes"].items
    remarks = list(map(_remark, last))
    if left_out := (found["last"]["totalCount"].number or 0) - len(last):
        gap = [Remark("[…]", f"{left_out - 1} more comment(s)", by_member=True)] * (left_out > 1)
        remarks = [_remark(first), *gap, *remarks]
    return Thread(
        id=first["fullDatabaseId"].label or "",
        path=found["path"].text,
        line=(found["line"] or found["originalLine"]).number,
        hunk=first["diffHunk"].text,
        remarks=remarks,
        is_open=found["isResolved"].value is not True,
    )


def _remark(comment: Payload) -> Remark:
    author = comment["author"]
    # GraphQL leaves out the suffix, without which an app could pass for the user of that name.
    login = (
        f"{author['login'].text}[bot]"
        if author["__typename"].text == "Bot"
        else author["login"].text
    )
    return Remark(login, comment["body"].text or "", comment["authorAssociation"].text in MEMBERS)


def repo_path(repo: str) -> str:
    return f"/repos/{quote(repo)}"


def pull_path(target: Target) -> str:
    return f"{repo_path(target.repo)}/pulls/{target.number}"
