import pytest

from support.agents import add, call, harness
from support.files import make_pdf
from wakeloop import SetupError, Tool, ToolCall
from wakeloop_hooks import Skill, skills

DEPLOY = Skill("deploy", "Ship a release.", "Tag, then push.")
REVIEW = Skill("review", "Review a change.", "Read the tests first.")
CLEAN = "---\nname: deploy\ndescription: Ship a release.\n---\nTag,\n\n  then push.\n"


def saved(folder, content, name="folder"):
    (folder / name).mkdir(parents=True)
    raw = content if isinstance(content, bytes) else content.encode()
    (folder / name / "SKILL.md").write_bytes(raw)
    return folder


async def loaded(source, name="deploy"):
    state = await harness([ToolCall("skill", args={"name": name}), "ok"], skills(source)).send("go")
    return state.sections["skills"], state.messages[2].text


async def test_the_model_sees_descriptions_and_loads_a_body_when_it_asks():
    h = harness([ToolCall("skill", args={"name": "review"}), "ok"], skills([DEPLOY, vars(REVIEW)]))
    state = await h.send("go")
    first = h.model.requests[0]
    assert first.system.endswith("- deploy: Ship a release.\n- review: Review a change.")
    assert [spec.name for spec in first.tools] == ["add", "skill"]
    assert state.messages[2].text == REVIEW.body


async def test_an_unknown_skill_is_answered_with_the_known_ones():
    assert (await loaded([DEPLOY], "nope"))[1] == "There is no skill 'nope'. Choose from: deploy."


async def test_the_prefix_is_the_same_in_every_call_of_every_run():
    h = harness([call(a=1, b=1), "ok"] * 2, skills([DEPLOY, REVIEW]))
    await h.send("one")
    await h.send("two")
    first, *others = [(r.system, list(r.tools)) for r in h.model.requests]
    assert others == [first] * 3


async def test_select_lists_the_relevant_skills_and_leaves_the_tools_alone():
    h = harness(None, skills([DEPLOY, REVIEW], select=lambda s: s.ext.get("wanted", [])))
    for wanted in (["review"], ["review", "deploy"], ["deploy", "review"], []):
        await h.set_ext({"wanted": wanted})
        await h.send("go")
    one, both, swapped, none = h.model.requests
    assert ("review" in one.system, "deploy" in one.system) == (True, False)
    assert (both.system, none.system, none.tools) == (swapped.system, "", one.tools)


async def test_selecting_an_unknown_skill_fails_the_instance():
    state = await harness(None, skills(DEPLOY, select=lambda _: ["deplyo"])).send("go")
    assert (state.status, "deplyo" in state.reason) == ("failed", True)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "\n " + CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("description:", "  description :"),
        CLEAN.replace("name: ", " name:\t"),
        CLEAN.replace("deploy", "deploy\nAuthor: me: myself"),
        CLEAN.replace("Ship a release.", '"Ship a release."\nmetadata:\n  name: other'),
        CLEAN.replace("Ship a release.", ">\n  Ship a\n  release."),
        CLEAN.replace("Ship a release.", "|-\n  Ship a\n  release."),
        CLEAN.replace("Ship a release.", "Ship a\n  release."),
    ],
)
async def test_an_untidy_file_reads_like_a_clean_one(tmp_path, content):
    clean = await loaded(saved(tmp_path / "clean", CLEAN))
    assert await loaded(str(saved(tmp_path / "untidy", content))) == clean
    assert clean[1] == "Tag,\n\n  then push."


@pytest.mark.parametrize(
    ("written", "listed"),
    [
        ("Ships it: tag, build.", None),
        ("Post to the #ops channel.", None),
        ("#ops is told.", None),
        ("[Beta] Ships it.", None),
        ("`ship` it, *now*", None),
        ("@team ships it", None),
        ('"Ship" or "release" starts it', None),
        ("Use when:", None),
        ('"Says "go" to it"', 'Says "go" to it'),
        ("'It's for: shipping'", "It's for: shipping"),
        (r'"Reads C:\My files"', r"Reads C:\My files"),
        ('"Ships #1." # a comment', "Ships #1."),
        ("\n  Pairs with: review", "Pairs with: review"),
        ("Ships it.\n  Triggers: ship,\n  release", "Ships it. Triggers: ship, release"),
        ("Ships it,\nand more.\nlicense: MIT", "Ships it, and more."),
        ("Ships it.\n# a comment\nargument-hint: [a] [b]", "Ships it."),
        (">-\n  Ships: #1\n  name: x\nargument-hint: [a] [b]", "Ships: #1 name: x"),
    ],
)
async def test_a_description_is_listed_whole_even_if_it_is_not_yaml(tmp_path, written, listed):
    section, _ = await loaded(saved(tmp_path, CLEAN.replace("Ship a release.", written)))
    assert section.splitlines()[-1] == f"- deploy: {listed or written}"


async def test_a_file_name_in_lower_case_is_a_skill_unless_it_is_within_one(tmp_path):
    saved(tmp_path, CLEAN)
    for name, text in (("other", "---\ndescription: Other.\n---"), ("folder/docs", "Notes")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "skill.md").write_text(text)
    assert (await loaded(tmp_path))[0].endswith("- deploy: Ship a release.\n- other: Other.")


@pytest.fixture
def with_files(tmp_path):
    folder = saved(tmp_path / "skills", CLEAN) / "folder"
    (folder / "references").mkdir()
    (folder / "references/steps.md").write_text("one\ntwo\n")
    (folder / "form.pdf").write_bytes(make_pdf("Sign here"))
    for secret in (folder / ".env", tmp_path / "outside"):
        secret.write_text("hunter2")
    return folder


async def read(folder, **args):
    asked = ToolCall("skill", args={"name": "deploy", **args})
    return (await harness([asked, "ok"], skills([folder, REVIEW])).send("go")).messages[2]


async def test_a_skills_other_files_are_listed_after_its_body_and_can_be_read(with_files):
    listing = (await read(with_files)).text.partition("then push.")[2]
    assert str(with_files) in listing
    assert listing.endswith(":\nform.pdf\nreferences/steps.md]")
    assert (await read(with_files, file="./references/steps.md")).text == "one\ntwo\n"
    assert (await read(with_files, file="references/steps.md", offset=2)).text == "two\n"
    assert "Sign here" in (await read(with_files, file="form.pdf")).text


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ({"file": ".env"}, "is hidden"),
        ({"file": "link"}, "is hidden"),
        ({"file": "../../outside"}, "leads outside"),
        ({"file": "nope.md"}, "does not exist"),
        ({"file": "form.pdf", "name": "review"}, "has no files"),
    ],
)
async def test_what_is_not_one_of_a_skills_files_is_refused(with_files, args, complaint):
    (with_files / "link").symlink_to(".env")
    result = await read(with_files, **args)
    assert (result.is_error, complaint in result.text) == (True, True)


async def test_a_skill_without_a_name_takes_its_folders(tmp_path):
    saved(tmp_path, "---\ndescription: 404\n---\nAbove\n---\nBelow", "deep/deploy")
    section, body = await loaded(tmp_path)
    assert (section.splitlines()[-1], body) == ("- deploy: 404", "Above\n---\nBelow")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("Just text", "two lines of ---"),
        ("---\nname: a\n---\nBody", "needs a description"),
        (b"---\ndescription: caf\xe9\n---\nBody", "UTF-8"),
    ],
)
def test_a_broken_file_is_named_with_its_fix(tmp_path, content, complaint):
    with pytest.raises(SetupError, match=f"SKILL.md.*{complaint}"):
        skills(saved(tmp_path, content))


def test_a_source_with_no_skills_or_clashing_ones_is_refused(tmp_path):
    for source in (tmp_path, [], [{"name": "a"}], [DEPLOY, Skill("deploy", "Other.", "Other.")]):
        with pytest.raises(SetupError):
            skills(source)
    with pytest.raises(SetupError, match="Another tool is named 'skill'"):
        harness(None, skills(DEPLOY), tools=[Tool(add.function, name="skill")])
