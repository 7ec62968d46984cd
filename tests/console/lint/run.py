"""Format, lint and type-check the console's files. Nothing is built.

    python tests/console/lint/run.py [--fix]

It needs Node.js 18.18 or later and npm, and installs its tools into .venv/console-lint.
"""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
STATIC = ROOT / "daemon/wakeloop/_server/console/static"
TOOLS = ROOT / ".venv/console-lint"
TYPES = "--allowJs --checkJs --noEmit --module esnext --target esnext --lib esnext,dom,dom.iterable"


def install():
    wanted, stamp = (HERE / "package.json").read_text(), TOOLS / "installed"
    shutil.copytree(HERE, TOOLS, dirs_exist_ok=True)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not shutil.which("npm"):
        sys.exit("Checking the console's JavaScript needs npm. On Debian: apt install npm")
    quiet = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"]
    subprocess.run(["npm", "install", "--include=dev", *quiet], cwd=TOOLS, check=True)
    stamp.write_text(wanted)


def main(fix):
    install()
    checks = [
        ["eslint", "--config", TOOLS / "eslint.config.mjs", *["--fix"] * fix, "."],
        ["prettier", "--print-width=100", "--log-level=warn", "--write" if fix else "--check", "."],
        ["tsc", *TYPES.split(), *STATIC.rglob("*.js")],
    ]
    statuses = [
        subprocess.call([TOOLS / "node_modules/.bin" / program, *arguments], cwd=STATIC)
        for program, *arguments in checks
    ]
    sys.exit(any(statuses))


if __name__ == "__main__":
    main(fix="--fix" in sys.argv)
