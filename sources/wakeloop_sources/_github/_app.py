"""A GitHub App, which trades its private key for a token of each installation."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

import anyio

from wakeloop import SetupError, keep_secret

from .._replies.api import Api, NotFound

_RENEW_BEFORE_SECONDS = 600  # a token lasts an hour, and a clone must end before it does
_NOT_INSTALLED = "The app is not installed there, or base_url= is wrong; tell the operator."


class App(Api):
    """The API as the app itself, which can do little but ask for installation tokens."""

    FIXES: ClassVar[Mapping[int, str]] = {
        401: "The operator must check app_id=, private_key= and this machine's clock.",
        403: "The installation may be suspended; tell the operator.",
        404: _NOT_INSTALLED,
    }

    def __init__(self, base_url: str, id: int | str, private_key: str | bytes | Path) -> None:
        self._id, self._key = str(id), _pem(private_key)
        super().__init__("GitHub", base_url, self._jwt)
        self._installations: dict[int | str, Installation] = {}
        if self._key != "unset":  # what `env` gives under a Harness
            self._check_key()

    def _jwt(self) -> str:
        from gidgethub.apps import get_jwt

        return get_jwt(app_id=self._id, private_key=self._key)

    def _check_key(self) -> None:
        from jwt import PyJWTError

        try:
            self._jwt()
        except (PyJWTError, ValueError, TypeError, AttributeError):
            raise SetupError(
                "GitHub()'s private_key= is not an RSA private key. Pass the whole text of the "
                "app's .pem file, from its BEGIN line to its END line, or the file as a Path."
            ) from None

    def installation(self, repo: str, id: int | None) -> Api:
        """The API as one installation. Without its id, it is the one that has the repository."""
        if id or repo not in self._installations:
            found = self._installations.setdefault(id or repo, Installation(self, repo, id))
            self._installations[repo] = found
        return self._installations[repo]


class Installation(Api):
    """Its token stays in this object, and is asked for once however many requests wait for it."""

    def __init__(self, app: App, repo: str, id: int | None) -> None:
        super().__init__("GitHub", app.base_url, None)
        self._app, self._repo, self._id = app, repo, id
        self._token, self._expires = "", 0.0
        self._renewing = anyio.Lock()

    async def access_token(self) -> str:
        async with self._renewing:
            if time.time() > self._expires - _RENEW_BEFORE_SECONDS:
                try:
                    await self._renew()
                except NotFound:  # an app that is installed again has another id
                    if self._id is None:
                        raise
                    self._id = None
                    await self._renew()
            return self._token

    def may_renew(self, refused: str) -> bool:
        if refused == self._token:
            self._expires = 0
        return True

    async def _renew(self) -> None:
        app = self._app
        if self._id is None:
            self._id = (await app.get(f"/repos/{quote(self._repo)}/installation"))["id"].serial
        issued = await app.query(f"/app/installations/{self._id}/access_tokens", {})
        if not ((token := issued["token"].text) and (expires := issued["expires_at"].time)):
            raise app.error("GitHub's answer has no token. The operator must check base_url=.")
        self._token, self._expires = token, expires.timestamp()


def _pem(key: str | bytes | Path) -> str:
    if isinstance(key, Path):
        try:
            return _pem(key.read_bytes())
        except OSError as error:
            raise SetupError(
                f"Cannot read GitHub()'s private_key={key}: {error.strerror}."
            ) from None
    given = key.decode(errors="replace") if isinstance(key, bytes) else str(key)
    pem = given.replace("\\n", "\n").strip()  # as it is written on one line of an environment
    # Each line too, since a tool may show the file with line numbers or other line ends.
    for secret in (pem, *(line for line in pem.splitlines() if len(line) >= 64)):
        keep_secret("GITHUB_PRIVATE_KEY", secret)
    return pem
