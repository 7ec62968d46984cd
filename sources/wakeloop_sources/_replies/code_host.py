"""The tools that work alike on every code host. A subclass makes the host's own requests."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import anyio

from wakeloop import Event, State, ToolContext, ToolError
from wakeloop.tools import Repository

from .._payload import Payload, clip, lines
from .._signing import Authors, Secrets
from .api import Api, Refused
from .excerpt import failing_part
from .review import (
    FileDiff,
    PullRequest,
    Remark,
    Thread,
    describe_file,
    describe_pull_request,
    describe_thread,
    page_of,
)
from .subjects import latest_runs, request_of, subject_of
from .tools import Tools, check_length

log = logging.getLogger("wakeloop")

_LONGEST_COMMENT = 65_000
_LONGEST_RESULT = 20_000
_LONGEST_LIST = 1000
_JOBS_SHOWN = 3
_LOOKUP_SECONDS = 8  # GitHub and GitLab wait 10 s for a delivery's answer


class Job(NamedTuple):
    """A failed job. One that has no log has a note in its place."""

    name: str
    log_path: str | None
    note: str = ""


class Target(NamedTuple):
    """A pull request or an issue, and the API with a token that reaches it."""

    api: Api
    repo: str
    number: int


class CodeHostTools(Tools, ABC):
    SIGN = "#"  # before a pull request's number in a key
    GIT_USERNAME = "x-access-token"

    def __init__(self, source: str, api: Api, secrets: Secrets, trusted: Authors) -> None:
        super().__init__(source, api, secrets)
        self.trusted = trusted

    def api_for(self, repo: str, installation: int | None = None) -> Api:
        return self.api

    @abstractmethod
    async def pull_of_commit(self, api: Api, repo: str, sha: str) -> int | None:
        """The open pull request that ends at a commit."""

    @abstractmethod
    async def post(self, target: Target, about: Event, agent: str, text: str) -> str | None:
        """Comment on the pull request or issue that an event names. Returns the comment's URL."""

    @abstractmethod
    async def post_reply(self, target: Target, thread: str, agent: str, text: str) -> str | None:
        """Comment in a review thread. Returns the comment's URL."""

    @abstractmethod
    async def get_pull_request(self, target: Target) -> PullRequest: ...

    @abstractmethod
    async def get_diff(self, target: Target) -> list[FileDiff]: ...

    @abstractmethod
    async def get_threads(self, target: Target) -> list[Thread]: ...

    @abstractmethod
    async def failed_jobs(self, api: Api, run: Event) -> list[Job]: ...

    def is_pull_request(self, about: Event) -> bool:
        data = Payload(about.data)
        return not data["discussion"] and bool(not data["issue"] or data["issue"]["pull_request"])

    async def comment(self, text: str, context: ToolContext) -> str:
        """Post a comment on the pull request, merge request or issue that you are working on.

        Args:
            text: The comment, in Markdown.
        """
        check_length(text, _LONGEST_COMMENT)
        events = await self.events(context)
        if (about := subject_of(events)) is None:
            raise ToolError(
                f"No event from {self.source!r} about a pull request or an issue has reached this "
                "instance, so there is nowhere to comment. Give your answer as text instead."
            )
        target = await self.target_of(about)
        asked = request_of(events, context.state)
        if asked and asked.key == about.key and asked.facts.get("comment_id"):
            about = asked
        thread, note = about is asked and about.facts.get("thread_id"), ""
        if thread and not self._has_replied(context.state, thread):
            try:
                return _posted(await self.post_reply(target, thread, context.agent, text))
            except Refused as refusal:  # such as a thread that has been deleted
                note = f"It is a plain comment, as its thread did not take it. {refusal}"
        return lines(_posted(await self.post(target, about, context.agent, text)), note)

    def _has_replied(self, state: State, thread: str) -> bool:
        """Whether `reply` has answered the thread since the instance was last told anything."""
        succeeded = set()
        for message in reversed(state.messages):
            if message.role == "user" and not message.hidden:
                break
            if message.role == "tool" and not message.is_error:
                succeeded.add(message.tool_call_id)
            for call in message.tool_calls:
                is_reply = call.name.endswith("_reply") and call.id in succeeded
                if is_reply and str(call.args.get("thread")) == thread:
                    return True
        return False

    async def reply(self, text: str, thread: str, context: ToolContext) -> str:
        """Answer in one review thread of the pull request.

        Args:
            text: The answer, in Markdown.
            thread: What follows "Thread" above the review comment.
        """
        check_length(text, _LONGEST_COMMENT)
        target = await self._pull_request(context)
        threads = await self.get_threads(target)
        if not any(each.id == thread for each in threads):
            known = clip(", ".join(each.id for each in threads if each.is_open), _LONGEST_LIST)
            fix = f"The open ones are: {known}" if known else "None is open, so comment instead."
            raise ToolError(f"This pull request has no thread {thread!r}. {fix}")
        return _posted(await self.post_reply(target, thread, context.agent, text))

    async def description(self, context: ToolContext, page: int = 1) -> str:
        """Read the pull request's title, branches and description."""
        pull = await self.get_pull_request(await self._pull_request(context))
        self._note_strangers(context, [pull.description])
        return page_of(describe_pull_request(pull), page)

    async def diff(self, context: ToolContext, path: str | None = None, page: int = 1) -> str:
        """Read the changes in the pull request.

        Args:
            path: One file. By default, all.
        """
        target = await self._pull_request(context)
        self._note_strangers(context, [(await self.get_pull_request(target)).description])
        files = await self.get_diff(target)
        named = [file for file in files if file.path == path]
        names = clip(", ".join(file.path for file in files), _LONGEST_LIST)
        return lines(
            path and not named and "No changed file has that path, so all are shown.",
            not named and f"{len(files)} changed file(s): {names}",
            page_of("\n".join(map(describe_file, named or files)), page),
        )

    async def threads(self, context: ToolContext, page: int = 1) -> str:
        """Read the review threads of the pull request that are not resolved."""
        found = await self.get_threads(await self._pull_request(context))
        found = [thread for thread in found if thread.is_open]
        self._note_strangers(context, (remark for thread in found for remark in thread.remarks))
        return page_of("\n\n".join(map(describe_thread, found)) or "No thread is open.", page)

    def _note_strangers(self, context: ToolContext, remarks: Iterable[Remark]) -> None:
        """Let hooks know that the model has read what an event would not call trusted."""
        for author, text, by_member in remarks:
            if not (by_member or author in self.trusted or self.marks.signer_of(text)):
                return context.patch({"ext": {"untrusted_read": context.state.seq}})

    async def job_log(self, context: ToolContext, job: str | None = None) -> str:
        """Read the failing part of the logs of the CI run that failed last.

        Args:
            job: The name of one failed job, to read more of its log. By default, the first few.
        """
        events = await self.events(context)
        runs = latest_runs(events)
        if not runs and any(event.facts.get("ci") for event in events):
            return f"The CI result came without a log that {self.api.vendor} can give."
        if not runs:
            raise ToolError(
                f"No CI run from {self.source!r} has reached this instance, so there is no log to "
                "read. The operator can route CI events to this agent."
            )
        api = self._api_of(runs[0])
        failed = [each for run in runs for each in await self.failed_jobs(api, run)]
        if not failed:
            return "No job of the latest run has failed. It may have been run again."
        names = clip(", ".join(each.name for each in failed), _LONGEST_LIST)
        # A small model guesses a name before it has seen any, and gives up after an error.
        named = [each for each in failed if job in (each.name, each.name.rpartition(" > ")[2])]
        shown = (named or failed)[:_JOBS_SHOWN]
        room = (_LONGEST_RESULT - 2 * _LONGEST_LIST) // len(shown)
        logs = [await _read_log(api, each, room, alone=len(shown) == 1) for each in shown]
        return lines(
            len(shown) < len(failed) and f"{len(failed)} jobs failed: {names}",
            *logs,
            job and not named and "(No failed job has the name that you gave, so it was ignored.)",
        )

    async def repository(self, state: State) -> Repository:
        if not self.api.token:
            raise ToolError(f"The source {self.source!r} has no token=. Tell the operator.")
        target = self._target_of_instance(state)
        pull = await self.get_pull_request(target)
        return Repository(
            pull.push_url or pull.url,
            pull.branch,
            base=pull.base,
            token=await target.api.access_token(),
            username=self.GIT_USERNAME,
            ref=None if pull.push_url else pull.ref,
        )

    def _target_of_instance(self, state: State) -> Target:
        """By its key or, where a route chose another key, by an event that `ext` keeps."""
        kept = (each for each in state.ext.values() if Payload(each)["source"].text == self.source)
        keys = [state.key, *(Payload(each)["key"].text for each in kept)]
        for key in keys:
            if found := re.fullmatch(rf"([\w./-]+){self.SIGN}(\d{{1,19}})", key or ""):
                return Target(self.api_for(found[1]), found[1], int(found[2]))
        raise ToolError(
            f"The key {state.key!r} is not OWNER/REPO{self.SIGN}NUMBER, so there is no pull "
            "request to check out. The operator can leave out the route's key=, or route the "
            "pull request's events with into=."
        )

    @contextmanager
    def looking_up(self, what: str) -> Iterator[None]:
        """For what a delivery leaves out. It may not come again, so a failure only warns."""
        try:
            with anyio.fail_after(_LOOKUP_SECONDS):
                yield
        except (ToolError, TimeoutError) as error:
            cause = str(error) or f"No answer in {_LOOKUP_SECONDS} s."
            log.warning("The source %r could not look up %s. %s", self.source, what, cause)

    async def _pull_request(self, context: ToolContext) -> Target:
        about = subject_of(await self.events(context))
        if about is None or not self.is_pull_request(about):
            raise ToolError(
                f"This instance is not working on a pull request from {self.source!r}. "
                "Go on without this tool."
            )
        return await self.target_of(about)

    async def target_of(self, about: Event) -> Target:
        api, repo, sha = self._api_of(about), about.facts["repo"], about.facts.get("sha", "")
        if number := about.facts.get("number") or await self.pull_of_commit(api, repo, sha):
            return Target(api, repo, number)
        raise ToolError(
            f"No open pull request ends at commit {sha[:10]}, so there is none to read or to "
            "comment on. Give your answer as text instead."
        )

    def _api_of(self, event: Event) -> Api:
        return self.api_for(event.facts["repo"], event.facts.get("installation_id"))


def _posted(url: str | None) -> str:
    return f"Posted: {url}" if url else "Posted."


async def _read_log(api: Api, job: Job, room: int, *, alone: bool) -> str:
    if job.log_path is None:
        return f"== {clip(job.name, 200)} ==\n{job.note}"
    try:
        async with api.download(job.log_path) as chunks:
            text = await failing_part(chunks, room)
    except ToolError as error:
        if alone:
            raise
        text = str(error)
    return f"== {clip(job.name, 200)} ==\n{text or 'The log is empty.'}"
