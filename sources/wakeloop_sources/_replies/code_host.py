"""Comments and job logs, which work alike on every code host."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from wakeloop import Event, ToolContext, ToolError

from .._payload import clip, lines
from .excerpt import failing_part
from .tools import Tools, check_length

_LONGEST_COMMENT = 65_000
_LONGEST_RESULT = 20_000
_LONGEST_LIST = 1000
_JOBS_SHOWN = 3


class Job(NamedTuple):
    """A failed job. One that has no log has a note in its place."""

    name: str
    log_path: str | None
    note: str = ""


class CodeHostTools(Tools, ABC):
    @abstractmethod
    async def post(self, about: Event, agent: str, text: str) -> str | None:
        """Comment on the pull request or issue that an event names. Returns the comment's URL."""

    @abstractmethod
    async def failed_jobs(self, run: Event) -> list[Job]: ...

    async def comment(self, text: str, context: ToolContext) -> str:
        """Post a comment on the pull request, merge request or issue that you are working on.

        Args:
            text: The comment, in Markdown.
        """
        check_length(text, _LONGEST_COMMENT)
        about = _subject(await self.events(context))
        if about is None:
            raise ToolError(
                f"No event from {self.source!r} about a pull request or an issue has reached this "
                "instance, so there is nowhere to comment. Give your answer as text instead."
            )
        url = await self.post(about, context.agent, text)
        return f"Posted: {url}" if url else "Posted."

    async def job_log(self, context: ToolContext, job: str | None = None) -> str:
        """Read the failing part of the logs of the CI run that failed last.

        Args:
            job: The name of one failed job, to read more of its log. By default, the first few.
        """
        runs = _latest_runs(await self.events(context))
        if not runs:
            raise ToolError(
                f"No CI run from {self.source!r} has reached this instance, so there is no log to "
                "read. The operator can route CI events to this agent."
            )
        failed = [each for run in runs for each in await self.failed_jobs(run)]
        if not failed:
            return "No job of the latest run has failed. It may have been run again."
        names = clip(", ".join(each.name for each in failed), _LONGEST_LIST)
        # A small model guesses a name before it has seen any, and gives up after an error.
        named = [each for each in failed if job in (each.name, each.name.rpartition(" > ")[2])]
        shown = (named or failed)[:_JOBS_SHOWN]
        room = (_LONGEST_RESULT - 2 * _LONGEST_LIST) // len(shown)
        logs = [await self._read(each, room, alone=len(shown) == 1) for each in shown]
        return lines(
            len(shown) < len(failed) and f"{len(failed)} jobs failed: {names}",
            *logs,
            job and not named and "(No failed job has the name that you gave, so it was ignored.)",
        )

    async def _read(self, job: Job, room: int, *, alone: bool) -> str:
        if job.log_path is None:
            return f"== {clip(job.name, 200)} ==\n{job.note}"
        try:
            async with self.api.download(job.log_path) as chunks:
                log = await failing_part(chunks, room)
        except ToolError as error:
            if alone:
                raise
            log = str(error)
        return f"== {clip(job.name, 200)} ==\n{log or 'The log is empty.'}"


def _subject(events: Sequence[Event]) -> Event | None:
    """The latest event that names a pull request or an issue, or a commit to find one by."""
    for event in events:
        if event.facts.get("repo") and event.facts.get("number"):
            return event
        if all(_commit(event)) and event.facts.get("ci"):
            numbered = (each for each in events if each.facts.get("number"))
            return next((each for each in numbered if _commit(each) == _commit(event)), event)
    return None


def _latest_runs(events: Sequence[Event]) -> list[Event]:
    """An event for each run that failed on the commit that failed last, else for the last run."""
    runs = [event for event in events if event.facts.get("run_id") and event.facts.get("repo")]
    failed = [run for run in runs if run.facts.get("ci") == "failed"] or runs[:1]
    same = (run for run in failed if _commit(run) == _commit(failed[0]))
    return list({run.facts["run_id"]: run for run in same}.values())


def _commit(event: Event) -> tuple[object, object]:
    return event.facts.get("repo"), event.facts.get("sha")
