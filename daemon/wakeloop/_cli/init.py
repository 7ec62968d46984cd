"""Write a new app."""

import secrets
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from .._core.errors import SetupError
from .options import Json
from .terminal import say, say_json

# Dotfiles are stored under other names, which packaging tools do not skip.
_FILES = {
    "app.py": "app.py",
    "test_app.py": "test_app.py",
    ".env.example": "env.example",
    ".gitignore": "gitignore",
    ".env": "env.example",
}
_KEPT_IF_PRESENT = (".gitignore", ".env", ".env.example")


def init(
    folder: Annotated[Path, Parameter(help="Made if it does not exist.")] = Path(),
    /,
    *,
    json: Json = False,
) -> None:
    """Write a working app, its test, and a .env with a fresh webhook secret.

    Example: `wakeloop init my-agent`
    """
    present = [name for name in _FILES if (folder / name).exists()]
    if clashes := [name for name in present if name not in _KEPT_IF_PRESENT]:
        raise SetupError(f"{folder / clashes[0]} already exists. Move it, or name another folder.")

    template = files(__package__) / "templates" / "starter"
    written = [name for name in _FILES if name not in present]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in written:
            text = (template / _FILES[name]).read_text(encoding="utf-8")
            if name == ".env":
                (folder / name).touch(mode=0o600)
                text = text.replace("=change-me", f"={secrets.token_urlsafe(24)}")
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise SetupError(f"Cannot write to {folder}: {error.strerror}. Name another.") from None

    if json:
        return say_json({"folder": str(folder), "files": written})
    say(f"Wrote {', '.join(written)} in {folder.resolve()}. From there:\n")
    for command, why in (
        ("pytest", "test it, with no key and no server"),
        ("$EDITOR .env", "add your ANTHROPIC_API_KEY"),
        ("wakeloop serve app.py", "run it"),
        ("wakeloop chat assistant me", "talk to it, from another terminal"),
    ):
        say((f"  {command:<28}", "bold"), (f"# {why}", "dim"))
