"""Read the front matter of a `SKILL.md`, which is meant to be YAML and often is not."""

import re
from typing import Any

from wakeloop import SetupError

_FRONT_MATTER = re.compile(r"---\n(.*?)^[ \t]*---$(.*)", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"([ \t]*)((?i:name|description)|[a-z][\w-]*)[ \t]*:(.*)")
_BLOCK_START = re.compile(r"[>|][+-]?\d?( +#.*)?")
_WANTED = ("name", "description")


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """The name and the description, where it has them, and the text that follows."""
    text = "\n".join(map(str.rstrip, re.split(r"\r\n?|\n", text))).strip()
    if not (parts := _FRONT_MATTER.match(text)):
        raise SetupError("Begin it with name: and description: between two lines of ---.")
    fields, lines = _yaml(parts[1]), _values_as_written(parts[1])
    if not isinstance(fields, dict):
        fields = {}
    found = {}
    for key in _WANTED:
        value, written = fields.get(key), _scalar(lines.get(key, []))
        # To YAML, the rest of "Post to #ops" is a comment.
        is_cut = key == "description" and "#" in written and written.startswith(str(value))
        found[key] = value.strip() if isinstance(value, str) and not is_cut else written
    return found, parts[2].strip()


def _yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)  # it makes no numbers, so `name: 404` is a name
    except yaml.YAMLError:
        return None


def _values_as_written(front_matter: str) -> dict[str, list[str]]:
    """The lines of each key's value. An indented name or description is taken for a slip."""
    entries = [(line, _KEY.fullmatch(line)) for line in front_matter.split("\n")]
    at_margin = {entry[2].lower() for _, entry in entries if entry and not entry[1]}
    values: dict[str, list[str]] = {}
    current: list[str] = []
    for line, entry in entries:
        key = entry[2].lower() if entry else ""
        nested = current and (not current[0] or _BLOCK_START.fullmatch(current[0]))
        slipped = not nested and key not in at_margin and (key in _WANTED or not at_margin)
        if entry and (not entry[1] or slipped):
            current = [entry[3].strip()]
            values.setdefault(key, current)
        elif current and not line.startswith("#") and (nested or current is not values.get("name")):
            current.append(line.strip())
    return values


def _scalar(lines: list[str]) -> str:
    """Without its quotes or its block indicator, and otherwise word for word."""
    if lines and _BLOCK_START.fullmatch(lines[0]):
        return " ".join(lines[1:]).strip()
    text = " ".join(lines).strip()
    if not text.startswith(("'", '"')):
        return text
    if isinstance(quoted := _yaml(text), str):
        return quoted.strip()
    return text[1:-1] if text.endswith(text[0]) else text
