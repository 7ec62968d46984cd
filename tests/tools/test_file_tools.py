import codecs
import os

import pytest

from support.agents import call, harness
from support.files import make_pdf
from wakeloop import SetupError, ToolError
from wakeloop.tools import edit_file, fetch_url, read_file, run_command, write_file

EACH_TOOL = pytest.mark.parametrize(
    ("make", "more"), [(read_file, ()), (write_file, ("x",)), (edit_file, ("secret", "x"))]
)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.mark.parametrize(
    ("make", "first", "idempotent"),
    [
        (fetch_url, "url", True),
        (read_file, "path", True),
        (write_file, "path", True),
        (edit_file, "path", False),
        (run_command, "command", False),
    ],
)
def test_each_factory_makes_a_tool_of_its_name(make, first, idempotent):
    tool = make()
    assert (tool.name, tool.idempotent) == (make.__name__, idempotent)
    assert next(iter(tool.schema["properties"])) == first


async def test_an_agent_writes_edits_twice_at_once_and_reads(root):
    script = [
        call("write_file", path="a/b.txt", content="one two\n"),
        [call("edit_file", path="a/b.txt", old_text=w, new_text=w.upper()) for w in ("one", "two")],
        call("read_file", path=str(root / "a/b.txt"), limit=5),
        "ok",
    ]
    tools = [make(root) for make in (read_file, write_file, edit_file)]
    assert (await harness(script, tools=tools).send("go")).messages[-2].text == "ONE TWO\n"
    assert await read_file(root)(".") == "a/\n"
    assert await read_file(root)("a") == "b.txt\n"


@EACH_TOOL
@pytest.mark.parametrize("path", ["../root2/s", "{}/root2/s", "file", "folder/s", "dangling"])
async def test_no_path_or_link_leads_out_of_the_root(make, more, path, root, tmp_path):
    outside = tmp_path / "root2"
    outside.mkdir()
    (outside / "s").write_text("secret")
    (root / "file").symlink_to(outside / "s")
    (root / "folder").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "new")
    with pytest.raises(ToolError, match="leads outside"):
        await make(root)(path.format(tmp_path), *more)
    assert {each.name: each.read_text() for each in outside.iterdir()} == {"s": "secret"}


async def test_a_link_that_appears_after_the_check_is_not_followed(root, tmp_path, monkeypatch):
    (tmp_path / "s").write_text("secret")
    read, realpath = read_file(root), os.path.realpath

    def resolve_then_plant(path):
        real = realpath(path)
        (root / "folder").symlink_to(tmp_path)
        return real

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", resolve_then_plant)
        with pytest.raises(ToolError, match="Cannot use"):
            await read("folder/s")


async def test_a_link_within_the_root_is_followed_and_stays_a_link(root):
    (root / "link").symlink_to("real")
    await write_file(root)("link", "text")
    assert ((root / "link").is_symlink(), (root / "real").read_text()) == (True, "text")


@EACH_TOOL
@pytest.mark.parametrize(
    ("path", "complaint"), [("pipe", "FIFO"), ("loop", "loop"), ("", "not a path"), ("\0", "not a")]
)
async def test_what_is_no_regular_file_gets_a_clear_answer(make, more, path, complaint, root):
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=complaint):
        await make(root)(path, *more)


async def test_binary_missing_and_empty_files_get_a_clear_answer(root):
    (root / "binary").write_bytes(b"a\0b")
    (root / "empty").touch()
    for tool, more in ((read_file(root), ()), (edit_file(root), ("a", "b"))):
        with pytest.raises(ToolError, match="binary file of 3 bytes"):
            await tool("binary", *more)
        with pytest.raises(ToolError, match="does not exist"):
            await tool("no/such", *more)
    assert await read_file(root)("empty") == "[The file is empty.]"


async def test_a_long_file_comes_in_parts_that_say_how_to_go_on(root):
    (root / "f").write_text("one\ntwo\n" + "é" * 100 + "\nfour\nfive")
    read = read_file(root, max_bytes=9)
    assert await read("f") == "one\ntwo\n[There is more. Read on with offset=3.]"
    assert (await read("f", 3)).startswith("éééé\n[Line 3 is cut at 9 bytes.")
    assert await read("f", 4) == "four\nfive"
    assert await read("f", 4, 1) == "four\n[There is more. Read on with offset=5.]"
    with pytest.raises(ToolError, match="the last line is 5"):
        await read("f", 6)


async def test_a_write_swaps_the_file_whole_and_keeps_its_mode(root):
    (root / "f").write_text("old")
    (root / "f").chmod(0o751)
    with (root / "f").open() as reader:
        await write_file(root)("f", "new")
        assert reader.read() == "old"
    assert ((root / "f").read_text(), (root / "f").stat().st_mode & 0o777) == ("new", 0o751)


async def test_a_write_that_fails_leaves_only_the_old_file(root, monkeypatch):
    def full(_descriptor):
        raise OSError(28, "No space left on device")

    (root / "f").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space left"):
        await write_file(root)("f", "new")
    assert {each.name: each.read_text() for each in root.iterdir()} == {"f": "old"}


async def test_a_read_only_file_is_not_replaced(root):
    (root / "f").touch(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await write_file(root)("f", "new")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nz", b"1\n2\n3\nz"),
        (codecs.BOM_UTF8 + b"a\r\nb\r\n", codecs.BOM_UTF8 + b"1\r\n2\r\n3\r\n"),
        (b"z\na\r\nb\n", b"z\n1\r\n2\r\n3\n"),
        (b"caf\xe9\na\nb", b"caf\xe9\n1\n2\n3"),
        ("a\r\nb".encode("utf-16"), "1\r\n2\r\n3".encode("utf-16")),
    ],
)
async def test_an_edit_keeps_line_ends_marks_and_foreign_bytes(before, after, root):
    (root / "f").write_bytes(before)
    await edit_file(root)("f", "a\nb", "1\n2\n3")
    assert (root / "f").read_bytes() == after
    assert "\ufeff" not in await read_file(root)("f")


async def test_an_edit_from_a_line_end_takes_both_of_its_characters(root):
    (root / "f").write_bytes(b"a\r\nb\r\nc")
    with pytest.raises(ToolError, match="is not in"):
        await edit_file(root)("f", "a\n\nb", "")
    await edit_file(root)("f", "\nb", "")
    assert (root / "f").read_bytes() == b"a\r\nc"


async def test_an_edit_needs_one_match_unless_it_is_for_all(root):
    (root / "f").write_text("a. a.")
    edit = edit_file(root)
    for old, complaint in (("a.", "2 times"), ("b", "is not in"), ("", "is empty")):
        with pytest.raises(ToolError, match=complaint):
            await edit("f", old, "x")
    assert await edit("f", "a.", r"\1", replace_all=True) == "Replaced 2 passages in f."
    assert (root / "f").read_text() == r"\1 \1"


async def test_a_file_over_the_limit_is_neither_written_nor_edited(root):
    (root / "f").write_text("abcdef")
    for tool, more in ((write_file, ("12345",)), (edit_file, ("abc", ""))):
        with pytest.raises(ToolError, match="limit of 4 bytes"):
            await tool(root, max_bytes=4)("f", *more)
    assert (root / "f").read_text() == "abcdef"


def test_a_root_that_is_missing_is_refused_at_once(root):
    with pytest.raises(SetupError, match=r"no folder. Make it"):
        read_file(root / "missing")


async def test_a_pdf_is_read_whole_or_else_in_parts(root):
    (root / "a.pdf").write_bytes(make_pdf("First page", "Second page"))
    whole = await read_file(root)("a.pdf")
    assert (whole["pdf"]["name"], "Second page" in whole["text"]) == ("a.pdf", True)
    short = read_file(root, max_bytes=45)
    assert (await short("a.pdf")).endswith("First page\n\n[There is more. Read on with offset=6.]")
    assert await short("a.pdf", 6) == "[Page 2]\nSecond page"


async def test_a_damaged_or_oversized_pdf_gets_a_clear_answer(root):
    (root / "a.pdf").write_bytes(make_pdf("First page")[:40])
    with pytest.raises(ToolError, match="cannot be read as a PDF"):
        await read_file(root)("a.pdf")
    with pytest.raises(ToolError, match="limit of 39 bytes for a PDF"):
        await read_file(root, max_pdf_bytes=39)("a.pdf")
