"""Tools that read and change text files under one folder."""

import io
import re
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import anyio
from msgspec import Meta

from .._config import MIB
from .._core.messages import Part
from .._core.pdfs import pdf
from ._bounds import PDF_START, Folder, check_amounts, check_folder
from ._root import Place, place_under
from ._tool import Tool, ToolError

Positive = Annotated[int, Meta(ge=1)]

_SNIFFED_BYTES = 8192
_LINE_END = re.compile(r"\r\n|\r|\n")

# One response's calls run at once, and two edits of one file must not undo each other.
_changing = threading.Lock()


def read_file(
    root: Folder = ".", *, max_bytes: int = 64 * 1024, max_pdf_bytes: int = 32 * MIB
) -> Tool:
    """A tool that reads text files, PDFs and folders under `root`, `max_bytes` at a time."""
    folder = check_folder("read_file", root)
    check_amounts("read_file", max_bytes=max_bytes, max_pdf_bytes=max_pdf_bytes)

    async def read(path: str, offset: Positive = 1, limit: Positive | None = None) -> Any:
        """Read a text file or a PDF, or list a folder. A long one comes in parts.

        Args:
            path: The file or folder, relative to the working folder.
            offset: The first line to show, counting from 1.
            limit: The most lines to show.
        """
        return await anyio.to_thread.run_sync(
            read_under,
            folder,
            path,
            offset,
            limit,
            max_bytes,
            max_pdf_bytes,
            abandon_on_cancel=True,
        )

    return Tool(read, name="read_file", idempotent=True)


def write_file(root: Folder = ".", *, max_bytes: int = 10 * MIB) -> Tool:
    """A tool that creates or replaces files of up to `max_bytes` under `root`."""
    folder = check_folder("write_file", root)
    check_amounts("write_file", max_bytes=max_bytes)

    async def write(path: str, content: str) -> str:
        """Create a text file, or replace all of one. Missing folders are made.

        Args:
            path: The file, relative to the working folder.
            content: All that the file is to hold.
        """
        return await anyio.to_thread.run_sync(
            write_under, folder, path, content.encode(), max_bytes
        )

    return Tool(write, name="write_file", idempotent=True)


def edit_file(root: Folder = ".", *, max_bytes: int = 10 * MIB) -> Tool:
    """A tool that replaces a passage in files of up to `max_bytes` under `root`."""
    folder = check_folder("edit_file", root)
    check_amounts("edit_file", max_bytes=max_bytes)

    async def edit(path: str, old_text: str, new_text: str, replace_all: bool = False) -> str:
        """Replace a passage of a text file, and leave the rest as it is.

        Args:
            path: The file, relative to the working folder.
            old_text: The passage, exactly as it stands, with enough around it to be unique.
            new_text: What takes its place.
            replace_all: Replace every occurrence.
        """
        return await anyio.to_thread.run_sync(
            edit_under, folder, path, old_text, new_text, replace_all, max_bytes
        )

    return Tool(edit, name="edit_file")


def read_under(
    root: Path, path: str, offset: int, limit: int | None, max_bytes: int, max_pdf_bytes: int
) -> str | Part:
    with place_under(root, path) as place:
        if stat.S_ISDIR(place.status().st_mode):
            names = (f"{name}\n".encode(errors="replace").decode() for name in place.entries())
            return _page(names, offset, limit, max_bytes) or "[The folder is empty.]"
        with place.open() as file:
            if file.read(len(PDF_START)) == PDF_START:
                document = _pdf(file, place, max_pdf_bytes)
                shown = _page(io.StringIO(document["text"]), offset, limit, max_bytes)
                return document if shown == document["text"] else shown
            _, encoding = _take_mark(file, place)
            with io.TextIOWrapper(file, encoding, errors="replace", newline="") as text:
                lines = _lines(text, max_bytes + 1)
                return _page(lines, offset, limit, max_bytes) or "[The file is empty.]"


def _pdf(file: BinaryIO, place: Place, max_bytes: int) -> Part:
    if place.status().st_size > max_bytes:
        raise ToolError(
            f"{place.path!r} is over the limit of {max_bytes} bytes for a PDF. Split it."
        )
    file.seek(0)
    try:
        return pdf(file.read(max_bytes), name=place.name)
    except ValueError as error:
        raise ToolError(str(error)) from None


def _lines(text: io.TextIOWrapper, longest: int) -> Iterator[str]:
    """Each line's start. The rest of an overlong line is passed over without being held."""
    while line := text.readline(longest):
        yield line
        while len(line) == longest and not line.endswith("\n"):
            line = text.readline(longest)


def _page(lines: Iterator[str], offset: int, limit: int | None, max_bytes: int) -> str:
    shown: list[str] = []
    number, room = 0, max_bytes
    for number, line in enumerate(lines, 1):
        if number < offset:
            continue
        room -= len(line.encode())
        if room < 0 and not shown:
            start = line.encode()[:max_bytes].decode(errors="ignore")
            return (
                f"{start}\n[Line {number} is cut at {max_bytes} bytes. "
                f"Any further lines begin at offset={number + 1}.]"
            )
        if room < 0 or len(shown) == limit:
            return f"{''.join(shown)}[There is more. Read on with offset={number}.]"
        shown.append(line)
    if offset > max(number, 1):
        raise ToolError(f"The offset {offset} is past the end: the last line is {number}.")
    return "".join(shown)


def write_under(root: Path, path: str, content: bytes, max_bytes: int) -> str:
    _check_size(path, content, max_bytes)
    if path.endswith("/"):
        raise ToolError(f"{path!r} names a folder. Name a file in it; its folders are made too.")
    with _changing, place_under(root, path, make_folders=True) as place:
        place.replace(content)
    return f"Wrote {len(content)} bytes to {path}."


def edit_under(root: Path, path: str, old: str, new: str, everywhere: bool, max_bytes: int) -> str:
    if not old:
        raise ToolError("old_text is empty. Give the passage to replace.")
    with _changing, place_under(root, path) as place:
        with place.open() as file:
            mark, encoding = _take_mark(file, place)
            content = file.read(max_bytes + 1)
        _check_size(path, content, max_bytes)
        # Bytes that are not valid in the encoding go back as they came.
        errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        text = content.decode(encoding, errors)

        passage = re.compile(r"(?>\r\n|\r|\n)".join(map(re.escape, _LINE_END.split(old))))
        found = sum(1 for _ in passage.finditer(text))
        if not found:
            raise ToolError(
                f"old_text is not in {path!r}. Read the file, and copy the passage exactly, "
                "with its indentation."
            )
        if found > 1 and not everywhere:
            raise ToolError(
                f"old_text is in {path!r} {found} times. "
                "Add the lines around the one that you mean, or pass replace_all=true."
            )
        if found * len(new) > max_bytes:
            raise _too_large(path, max_bytes)
        content = mark + _replaced(text, passage, new).encode(encoding, errors)
        _check_size(path, content, max_bytes)
        place.replace(content)
    return f"Replaced {found} passage{'s' * (found > 1)} in {path}."


def _replaced(text: str, passage: re.Pattern[str], new: str) -> str:
    """New lines end as the passage's own do, or else as the file's first does."""
    lines = _LINE_END.split(new)
    first = _LINE_END.search(text)

    def replacement(match: re.Match[str]) -> str:
        end = _LINE_END.search(match[0]) or first
        return (end[0] if end else "\n").join(lines)

    return passage.sub(replacement, text)


def _take_mark(file: BinaryIO, place: Place) -> tuple[bytes, str]:
    """Move past any byte order mark. Returns it, and the encoding that it stands for."""
    import webencodings

    file.seek(0)
    start = file.read(_SNIFFED_BYTES)
    text, encoding = webencodings.decode(start, "utf-8")
    if "\0" in text:
        raise ToolError(
            f"{place.path!r} is a binary file of {place.status().st_size} bytes. "
            "This tool handles only text."
        )
    mark = webencodings.encode("\ufeff", encoding)
    mark = mark if start.startswith(mark) else b""  # an edit writes it back
    file.seek(len(mark))
    return mark, encoding.name


def _check_size(path: str, content: bytes, max_bytes: int) -> None:
    if len(content) > max_bytes:
        raise _too_large(path, max_bytes)


def _too_large(path: str, max_bytes: int) -> ToolError:
    return ToolError(f"{path!r} would be over the limit of {max_bytes} bytes. Use smaller files.")
