"""Write a new app."""

import re
import secrets
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from .._core.errors import SetupError
from .options import Json
from .terminal import say, say_json

_HERE = Path(__file__).resolve().parent
_APPS = ("app.py", "wakeloop.toml")
_ENV_EXAMPLE = ".env.example"
_KEPT_IF_PRESENT = (".env", _ENV_EXAMPLE, "README.md")
_IGNORED = (".env", ".wakeloop/", "__pycache__/")


def init(
    folder: Annotated[Path, Parameter(help="Made if it does not exist.")] = Path(),
    /,
    *,
    template: Annotated[
        str, Parameter(help="starter, assistant, ci-triage, pr-fixer, support-inbox or on-call.")
    ] = "starter",
    json: Json = False,
) -> None:
    """Write a working app, its test, and a .env with fresh webhook secrets.

    Example: `wakeloop init my-agent --template ci-triage`
    """
    known = templates()
    if template not in known:
        raise SetupError(f"There is no template {template!r}. Choose from: {', '.join(known)}.")
    texts = _files_of(known[template])
    # An app of the other kind would be served in this one's place, or this one in its.
    present = [name for name in (*_APPS, *texts) if (folder / name).exists()]
    if clashes := [name for name in present if name not in _KEPT_IF_PRESENT]:
        raise SetupError(f"{folder / clashes[0]} already exists. Move it, or name another folder.")

    written = [name for name in texts if name not in present]
    try:
        for name in written:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch(mode=0o600 if name == ".env" else 0o666)
            (folder / name).write_text(texts[name], encoding="utf-8")
        if _keep_out_of_git(folder / ".gitignore"):
            written.append(".gitignore")
    except OSError as error:
        raise SetupError(f"Cannot write to {folder}: {error.strerror}. Name another.") from None

    if json:
        return say_json({"folder": str(folder), "files": written})
    say(f"Wrote {', '.join(written)} in {folder.resolve()}. From there:\n")
    for command, why in _next_steps(texts):
        say((f"  {command:<30}", "bold"), (f"# {why}", "dim"))


def templates() -> dict[str, Path]:
    """The starter, and each example that is an app. A wheel has those inside this package."""
    packaged = _HERE / "examples"
    examples = packaged if packaged.is_dir() else _HERE.parents[2] / "examples"
    apps = sorted(file.parent for name in _APPS for file in examples.glob(f"*/{name}"))
    return {"starter": _HERE / "templates" / "starter", **{app.name: app for app in apps}}


def _files_of(template: Path) -> dict[str, str]:
    """What to write. In a checkout, a template may have been run, and hold secrets and data."""
    paths = (file.relative_to(template) for file in sorted(template.rglob("*")) if file.is_file())
    names = [str(p) for p in paths if not any(part.startswith((".", "__")) for part in p.parts)]
    texts = {name: (template / name).read_text("utf-8") for name in (*names, _ENV_EXAMPLE)}
    env = re.sub("=change-me", lambda _: f"={secrets.token_urlsafe(24)}", texts[_ENV_EXAMPLE])
    return {**texts, ".env": env}


def _keep_out_of_git(gitignore: Path) -> bool:
    """Add the lines that it lacks, since `.env` and the store hold secrets. Says if it did."""
    text = gitignore.read_text("utf-8", "replace") if gitignore.exists() else ""
    if missing := [line for line in _IGNORED if line not in text.splitlines()]:
        with gitignore.open("a") as file:
            if text and not text.endswith("\n"):
                file.write("\n")
            file.writelines(f"{line}\n" for line in missing)
    return bool(missing)


def _next_steps(texts: dict[str, str]) -> list[tuple[str, str]]:
    app = next(name for name in _APPS if name in texts)
    blanks = re.findall(r"^(\w+)=$", texts[_ENV_EXAMPLE], re.MULTILINE)
    return [
        ("pytest", "test it, with no key and no server"),
        ("$EDITOR .env", f"add your {', '.join(blanks)}"),
        (f"wakeloop serve {app}", "run it"),
        ("cat README.md", "connect it to the world")
        if "README.md" in texts
        else ("wakeloop chat assistant me", "talk to it, from another terminal"),
    ]
