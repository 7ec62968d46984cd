"""What code hosts and CI services share, so that their events meet in one instance."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict

from wakeloop import Event, Reply

from ._payload import Payload, first_line, lines, short_key, words

LONGEST_BODY = 1500
PONG = Reply({"status": "ignored", "events": [], "ping": "pong"})

_LISTED_COMMITS = 5
_REMOTE = re.compile(r"(?:[\w+]+://[^/]+/|[^/:]+:(?!//))/*(?P<path>.+?)(?:\.git)?/*")
_BOT = re.compile(r"\[bot\]$|^(project|group)_\d+_bot|^service_account_")
_PULL_REF = re.compile(r"(?:refs/)?(?:pull|merge-requests)/(\d{1,19})(?:/(?:head|merge|train))?")


class Facts(msgspec.Struct, frozen=True, kw_only=True):
    repo: str | None
    number: int | None
    branch: str | None
    sha: str | None
    actor: str | None
    url: str | None
    run_id: int | str | None
    conclusion: str | None
    ci: str | None
    comment_id: int | None = None
    thread_id: str | None = None
    review: str | None = None
    installation_id: int | None = None

    def key(self, sign: str = "#", head_repo: str | None = None) -> str | None:
        """`sign` goes before the number. `head_repo` has the branch: a fork's `main` isn't ours."""
        if self.repo and self.number is not None:
            return short_key(f"{self.repo}{sign}{self.number}")
        if not (self.repo and self.branch):
            return short_key(self.repo)
        is_fork = head_repo and head_repo.lower() != self.repo.lower()
        owner = f"{head_repo.partition('/')[0]}:" if head_repo and is_fork else ""
        return short_key(f"{self.repo}@{owner}{self.branch}")

    @property
    def aliases(self) -> list[str]:
        """The head commit, by which a run that names no pull request finds its instance."""
        return [f"{self.repo}@{self.sha}"] if self.repo and self.sha else []

    def event(self, type: str, **fields: Any) -> Event:
        return Event(type, facts=asdict(self), pinned=self.number is not None, **fields)


def repo_of(url: str | None) -> str | None:
    """The `OWNER/REPO` in a web address or a Git remote."""
    found = _REMOTE.fullmatch(url or "")
    return found["path"] if found else None


def pull_of(ref: str | None) -> int | None:
    """The number in a ref such as `pull/12` or `refs/merge-requests/12/head`."""
    found = _PULL_REF.fullmatch(ref or "")
    return int(found[1]) if found else None


def branch_of(ref: str | None) -> str | None:
    if not ref or ref.startswith("refs/tags/") or pull_of(ref):
        return None
    return ref.removeprefix("refs/heads/")


def commit_of(sha: str | None) -> str | None:
    """Zeros stand for a deleted ref, and `HEAD` for a commit that is not yet known."""
    return sha if sha and sha.strip("0") and sha != "HEAD" else None


def is_bot(actor: str | None) -> bool:
    """A GitHub app, or the user behind a GitLab access token or service account."""
    return bool(_BOT.search(actor or ""))


def ref_in_words(ref: str | None) -> str:
    return (ref or "").replace("refs/heads/", "branch ").replace("refs/tags/", "tag ")


def describe_run(
    kind: str, name: str | None, facts: Facts, message: str | None, sign: str = "#"
) -> str:
    phrases = {"running": "is running", "cancelled": "was cancelled", None: "ended"}
    state = phrases.get(facts.ci, facts.ci)
    word = facts.conclusion not in (None, facts.ci) and f"({facts.conclusion})"
    noun = "merge request" if sign == "!" else "pull request"
    pull = f"{noun} {sign}{facts.number}" if facts.number else None
    place = ", ".join(filter(None, [facts.repo, pull, facts.branch and f"branch {facts.branch}"]))
    return lines(
        words(kind, name and f'"{first_line(name)}"', state, word, place and f"in {place}"),
        facts.sha and words("Commit", facts.sha[:10], first_line(message)),
    )


def describe_commits(commits: Sequence[Payload]) -> str:
    return lines(
        *(
            words((commit["id"].text or "")[:10], first_line(commit["message"].text))
            for commit in commits[-_LISTED_COMMITS:]
        )
    )
