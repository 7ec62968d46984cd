"""A pull request, its diff and its review threads, and how a model is shown them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from wakeloop import ToolError

from .._payload import clip, first_line, lines, words
from .marks import unmarked

_PAGE_CHARACTERS = 16_000
_HUNK_LINES = 12
_LONGEST_HUNK_LINE = 200
_HUNK_HEADER = re.compile(r"@@ -(\d{1,19})(?:,\d+)? \+(\d{1,19})(?:,\d+)? @@")


class Remark(NamedTuple):
    """What somebody wrote. `by_member` is the host's word that the author belongs there."""

    author: str | None
    text: str
    by_member: bool = False


class PullRequest(NamedTuple):
    """`url` is the repository's. `push_url` has the branch, and is None if it takes no pushes."""

    title: str
    description: Remark
    state: str
    branch: str
    base: str | None
    url: str
    ref: str
    push_url: str | None


class FileDiff(NamedTuple):
    path: str
    patch: str


class Thread(NamedTuple):
    id: str
    path: str | None
    line: int | None
    hunk: str | None
    remarks: Sequence[Remark]
    is_open: bool = True


def describe_pull_request(pull: PullRequest) -> str:
    return lines(
        f'"{first_line(pull.title)}" by {pull.description.author} ({pull.state})',
        f"From branch {pull.branch} into {pull.base}",
        pull.description.text.strip() or "It has no description.",
    )


def describe_file(file: FileDiff) -> str:
    no_patch = "No lines to show: it is binary, too large, empty or only renamed."
    return f"== {file.path} ==\n{file.patch.rstrip() or no_patch}"


def describe_thread(thread: Thread) -> str:
    return lines(
        describe_place(thread.id, thread.path, thread.line, thread.hunk),
        *(f"{remark.author}: {unmarked(remark.text).strip()}" for remark in thread.remarks),
    )


def describe_place(thread: str | None, path: str | None, line: int | None, hunk: str | None) -> str:
    """Where a review comment is. A hunk ends at that line, so a long one loses its start."""
    shown = [each[:_LONGEST_HUNK_LINE] for each in (hunk or "").splitlines()]
    if len(shown) > _HUNK_LINES:
        shown = ["[…]", *shown[-_HUNK_LINES:]]
    place = path and words("At", clip(path, 500), line and f"line {line}")
    return lines(thread and f"Thread {clip(thread, 500)}", place, *shown)


def hunk_up_to(patch: str, line: int, *, is_old: bool) -> str | None:
    """The hunk that has a line of the new or the old file, as far as that line."""
    hunk: list[str] = []
    number = 0
    for text in patch.split("\n"):
        if header := _HUNK_HEADER.match(text):
            hunk, number = [text], int(header[1 if is_old else 2]) - 1
        elif hunk:
            hunk.append(text)
            if text.startswith((" ", "-" if is_old else "+")) and (number := number + 1) == line:
                return "\n".join(hunk)
    return None


def page_of(text: str, page: int) -> str:
    count = max(1, -(-len(text) // _PAGE_CHARACTERS))
    if count == 1:  # a small model may ask for any page of a text that has one
        return text
    if not 1 <= page <= count:
        raise ToolError(f"There is no page {page}. Pass a page from 1 to {count}.")
    shown = text[(page - 1) * _PAGE_CHARACTERS : page * _PAGE_CHARACTERS]
    more = page < count and f"Pass page={page + 1} for more."
    return f"{shown}\n[{words(f'Page {page} of {count}.', more)}]"
