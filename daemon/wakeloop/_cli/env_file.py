"""Read a `.env` file, as editors on any system save it."""

import io
import os
from pathlib import Path

from .._config import env
from .._core.errors import SetupError


def load_dotenv(folder: Path) -> None:
    """Variables that are already set win over the file. A blank one sets nothing."""
    import dotenv
    import webencodings

    file = folder / ".env"
    if file.is_file():
        try:
            text, _ = webencodings.decode(file.read_bytes(), "utf-8", "strict")
            exported = set(os.environ)
            dotenv.load_dotenv(stream=io.StringIO(text, newline=None))
            for name in dotenv.dotenv_values(stream=io.StringIO(text, newline=None)):
                if name not in exported and os.environ.get(name) == "":
                    del os.environ[name]
                env(name, None)  # so that a secret is masked even if only a tool reads it
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot read {file} ({error}). Save it as UTF-8.") from None
