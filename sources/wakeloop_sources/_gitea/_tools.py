"""Where Gitea's API differs from GitHub's: reviews, diffs and who is a member."""

import codecs
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from urllib.parse import quote

from wakeloop import ToolError

from .._github._tools import GitHubTools, pull_path, repo_path
from .._payload import Payload
from .._replies.code_host import Target
from .._replies.review import FileDiff, PullRequest, Remark, Thread
from ._delivery import thread_of

_LONGEST_DIFF_BYTES = 20_000_000
_RECENT = timedelta(minutes=1)
_FILE_HEADER = re.compile(r'^diff --git (?:"a/.*"|a/.*) ("b/.*"|b/.*)\n', re.MULTILINE)


class GiteaTools(GitHubTools):
    def git_url(self, repo: Payload) -> str:
        """Not its `clone_url`, which may be an address that only browsers reach."""
        root = self.api.base_url.removesuffix("/api/v1")
        return f"{root}/{quote(repo['full_name'].text or '')}.git"

    async def members(self, repo: str) -> set[str | None]:
        """Those who can be assigned: the owner, teams, and collaborators who may write."""
        users = await self.api.get(f"{repo_path(repo)}/assignees")
        return {user["login"].text for user in users.items if user["login"]}

    async def get_pull_request(self, target: Target) -> PullRequest:
        pull = await super().get_pull_request(target)
        by_member = pull.description.author in await self.members(target.repo)
        return pull._replace(description=pull.description._replace(by_member=by_member))

    async def post_reply(self, target: Target, thread: str, agent: str, text: str) -> str | None:
        """The API has no replies, but a review's comment on the same line joins the thread."""
        path, _, line = thread.rpartition(":")
        side = "old_position" if line.startswith("-") else "new_position"
        comment = {"path": path, side: abs(int(line)), "body": self.marks.sign(agent, text)}
        review = {"event": "COMMENT", "comments": [comment]}
        return (await self.api.post(f"{pull_path(target)}/reviews", review))["html_url"].text

    async def get_diff(self, target: Target) -> list[FileDiff]:
        diff = bytearray()
        async with self.api.download(f"{pull_path(target)}.diff") as chunks:
            async for chunk in chunks:
                diff += chunk
                if len(diff) > _LONGEST_DIFF_BYTES:
                    raise ToolError("The diff is over 20 MB, which is too large. Read the files.")
        _, *parts = _FILE_HEADER.split(diff.decode(errors="replace"))
        return [
            FileDiff(_unquoted(path).removeprefix("b/"), "".join(patch.partition("\n@@")[1:])[1:])
            for path, patch in zip(parts[::2], parts[1::2], strict=True)
        ]

    async def get_threads(self, target: Target) -> list[Thread]:
        members, by_thread = await self.members(target.repo), defaultdict(list)
        for comment in await self._comments(target, await self._reviews(target)):
            by_thread[thread_of(comment)].append(comment)
        return [
            Thread(
                id=id or "",
                path=first["path"].text,
                line=first["position"].number or first["original_position"].number,
                hunk=first["diff_hunk"].text,
                remarks=[_remark(each, members) for each in (first, *rest)],
                is_open=not first["resolver"],
            )
            for id, (first, *rest) in by_thread.items()
        ]

    async def recent_review_comments(self, target: Target, reviewer: str | None) -> list[Payload]:
        """A delivery does not say which review it is for, and the next may be in already.

        So these are the comments of all that the reviewer submitted within a minute of the last.
        """
        reviews = await self._reviews(target)
        own = [each for each in reviews if each["user"]["login"].text == reviewer]
        timed = [(time, each) for each in own if (time := each["updated_at"].time)]
        last = max((time for time, _ in timed), default=None)
        recent = [each for time, each in timed if last and last - time <= _RECENT]
        comments = await self._comments(target, recent)
        return [each for each in comments if each["user"]["login"].text == reviewer]

    async def thread_reply(self, target: Target, id: int | None) -> Payload | None:
        """A reply in a thread is delivered as a plain comment. If it is one, gives it in full."""
        if await self.api.get(f"{repo_path(target.repo)}/issues/comments/{id}"):
            return None
        comments = await self._comments(target, await self._reviews(target))
        return next((each for each in comments if each["id"].serial == id), None)

    async def _reviews(self, target: Target) -> list[Payload]:
        reviews = await self.api.pages(f"{pull_path(target)}/reviews?limit=50")
        return [each for each in reviews if each["state"].text not in ("PENDING", "REQUEST_REVIEW")]

    async def _comments(self, target: Target, reviews: Sequence[Payload]) -> list[Payload]:
        comments = []
        for review in reviews:
            if review["comments_count"].number:
                path = f"{pull_path(target)}/reviews/{review['id'].serial}/comments"
                comments += (await self.api.get(path)).items
        return sorted(comments, key=lambda comment: comment["id"].serial or 0)


def _remark(comment: Payload, members: set[str | None]) -> Remark:
    author = comment["user"]["login"].text
    return Remark(author, comment["body"].text or "", author in members)


def _unquoted(path: str) -> str:
    """Git quotes a path that is not plain ASCII, and escapes its bytes."""
    if not path.startswith('"'):
        return path
    return (
        codecs.decode(path[1:-1].encode(), "unicode_escape")
        .encode("latin-1")
        .decode(errors="replace")
    )
