"""What the sources of GitHub, GitLab and Gitea offer besides their events."""

from functools import cached_property

from wakeloop import State, Tool
from wakeloop.tools import Repository

from ._replies.code_host import CodeHostTools


class CodeHost:
    name: str
    _tools: CodeHostTools

    @cached_property
    def comment(self) -> Tool:
        """A tool that comments on the instance's pull request or issue.

        If the instance is answering a review comment, it does so in that comment's thread.
        """
        return self._tools.offer(self._tools.comment)

    @cached_property
    def reply(self) -> Tool:
        """A tool that answers in one review thread of the instance's pull request."""
        return self._tools.offer(self._tools.reply)

    @cached_property
    def description(self) -> Tool:
        """A tool that reads the title, branches and description of the instance's pull request."""
        return self._tools.offer(self._tools.description, idempotent=True)

    @cached_property
    def diff(self) -> Tool:
        """A tool that reads the changes in the instance's pull request."""
        return self._tools.offer(self._tools.diff, idempotent=True)

    @cached_property
    def threads(self) -> Tool:
        """A tool that reads the unresolved review threads of the instance's pull request."""
        return self._tools.offer(self._tools.threads, idempotent=True)

    @cached_property
    def job_log(self) -> Tool:
        """A tool that reads the failing part of the instance's last failed run or pipeline."""
        return self._tools.offer(self._tools.job_log, idempotent=True)

    async def repository(self, state: State) -> Repository:
        """The branch of an instance's pull request, for `Workspace(repo=)`."""
        return await self._tools.repository(state)
