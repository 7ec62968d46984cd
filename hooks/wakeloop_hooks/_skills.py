"""Instructions that the model loads only when it needs them."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from wakeloop import Agent, Hook, Patch, SetupError, State, ToolError, tool
from wakeloop.tools import read_file

from ._front_matter import split_front_matter
from ._options import called, check_function

_PREAMBLE = "# Skills\nBefore you do what one of these describes, load it with the `skill` tool."
_MOST_FILES_LISTED = 100
_NOT_LISTED = ("SKILL.md", "skill.md", "__pycache__", "node_modules")


@dataclass(frozen=True)
class Skill:
    """The model always sees `name` and `description`, and gets `body` when it asks."""

    name: str
    description: str
    body: str

    def __post_init__(self) -> None:
        for field, value in vars(self).items():
            if not isinstance(value, str) or not value.strip():
                raise SetupError(f"The skill {self.name!r} needs a {field}: give it some text.")


SkillSource = str | os.PathLike[str] | Skill | Mapping[str, str]
Chosen = Iterable[str | Skill]


def skills(
    source: SkillSource | Sequence[SkillSource],
    *,
    select: Callable[[State], Chosen | Awaitable[Chosen]] | None = None,
) -> Hook:
    """A model gate that lists skills in a section, and offers a `skill` tool that loads one.

    Args:
        source: A folder that holds `SKILL.md` files at any depth, a `Skill`, a dict of its fields,
            or a list of these. Each `SKILL.md` is read once, now, and the files beside it when the
            model asks for them.
        select: A function of the state, sync or async, that names the skills to list.
    """
    check_function("skills(select=)", select, of="the state")
    known: dict[str, Skill] = {}
    folders: dict[str, Path] = {}
    for each, folder in _gathered(source):
        if folder:
            folders.setdefault(each.name, folder)
        if known.setdefault(each.name, each) != each:
            raise SetupError(f"Two skills are named {each.name!r}. Give one another name.")
    if not known:
        raise SetupError("skills() was given none. Pass a folder, or a list of Skill objects.")

    listings = {name: _listing(folder) for name, folder in folders.items()}

    @tool(idempotent=True)
    async def skill(name: str, file: str = "", offset: Annotated[int, Meta(ge=1)] = 1) -> Any:
        """Load the instructions of a skill, or one of its other files.

        Args:
            name: The skill.
            file: A file that its instructions mention, relative to the skill's folder.
            offset: The first line of that file to show.
        """
        if name not in known:
            raise ToolError(f"There is no skill {name!r}. Choose from: {', '.join(known)}.")
        if not file:
            return known[name].body + listings.get(name, "")
        if name not in folders:
            raise ToolError(f"The skill {name!r} has no files. Leave out `file`.")
        _refuse_hidden(folders[name], file)
        return await read_file(folders[name])(file, offset)

    async def gate(s: State) -> Patch:
        chosen = await called(select, s) if select else known
        return Patch(sections={"skills": _section(known, chosen)}, tools=[*s.tools, skill])

    def check(agent: Agent) -> None:
        tools = [*agent.tools, *(each for hook in agent.hooks for each in hook.tools)]
        if any(each.name == "skill" and each is not skill for each in tools):
            raise SetupError(
                "Another tool is named 'skill'. Rename it or, if it comes from a second skills(), "
                "pass both sources to one as a list."
            )

    return Hook(gate, name="skills", before="model", tools=[skill], check=check)


def _section(known: Mapping[str, Skill], chosen: Chosen) -> str | None:
    names = {each.name if isinstance(each, Skill) else each for each in chosen}
    if unknown := names - known.keys():
        raise SetupError(
            f"select= chose {sorted(unknown)}. Return a list of some of: {', '.join(known)}."
        )
    # In the source's order, so that the same choice gives the same bytes and the cache holds.
    lines = [f"- {n}: {' '.join(known[n].description.split())}" for n in known if n in names]
    return "\n".join([_PREAMBLE, *lines]) if lines else None


def _gathered(source: object) -> Iterator[tuple[Skill, Path | None]]:
    if isinstance(source, Skill):
        yield source, None
    elif isinstance(source, Mapping) and source.keys() == {"name", "description", "body"}:
        yield Skill(**source), None
    elif isinstance(source, str | os.PathLike):
        for path in _files(Path(source).expanduser()):
            yield _read(path), path.parent.resolve()
    elif isinstance(source, list | tuple):
        for each in source:
            yield from _gathered(each)
    else:
        raise SetupError(
            "skills() takes folders, Skill objects, and dicts of name, description and body, "
            f"not {source!r}."
        )


def _files(folder: Path) -> list[Path]:
    # `**` does not enter a linked folder, and skills are often installed as links.
    found = {*folder.glob("**/SKILL.md"), *folder.glob("*/SKILL.md")}
    homes = {path.parent for path in found}
    found |= {path for path in folder.glob("*/skill.md") if homes.isdisjoint(path.parents)}
    if not found:
        raise SetupError(f"There is no SKILL.md under {folder.absolute()}. Name a folder of them.")
    return sorted(found)


def _read(path: Path) -> Skill:
    import webencodings

    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", "strict")
        fields, body = split_front_matter(text)
        name = fields.get("name") or path.absolute().parent.name
        description = fields.get("description", "")
        return Skill(name, description, body or description)
    except UnicodeError:
        raise SetupError(f"Cannot read {path}. Save it as UTF-8.") from None
    except (OSError, SetupError) as error:
        raise SetupError(f"Cannot read {path}. {error}") from None


def _listing(folder: Path) -> str:
    """What follows a skill's body, if it has other files. Its scripts are run by their path."""
    names = list(islice(_other_files(folder), _MOST_FILES_LISTED + 1))
    if len(names) > _MOST_FILES_LISTED:
        names[-1] = "and more: pass a folder as `file` to list it"
    heading = f"\n\n[This skill's folder is {folder}. To read one of its files, pass it as `file`:"
    return "\n".join([heading, *names]) + "]" if names else ""


def _other_files(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(filter(_is_listed, folders))
        for name in sorted(filter(_is_listed, files)):
            yield str(Path(parent, name).relative_to(folder))


def _is_listed(name: str) -> bool:
    return not name.startswith(".") and name not in _NOT_LISTED


def _refuse_hidden(folder: Path, file: str) -> None:
    """A skill's folder is often a checkout, with its `.env` and `.git`."""
    real = Path(os.path.realpath(folder / file.replace("\0", "")))
    inside = real.relative_to(folder).parts if real.is_relative_to(folder) else ()
    if any(part.startswith(".") for part in inside):
        raise ToolError(f"{file!r} is hidden, and is no part of the skill. Ask for a listed file.")
