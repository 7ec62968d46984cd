"""Where a mail server is, and how to log in to it."""

import os
import re
import ssl
from dataclasses import dataclass, field
from typing import Literal, get_args

from wakeloop import SetupError, keep_secret

from .._tokens import TokenFunction, fresh_token

Tls = Literal["implicit", "starttls", "off"]
CaFile = str | os.PathLike[str] | None

TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Account:
    protocol: Literal["IMAP", "SMTP"]
    host: str
    port: int
    tls: Tls
    ca_file: CaFile
    user: str | None
    password: str | None = field(repr=False)
    token: TokenFunction | None = field(repr=False)

    def __post_init__(self) -> None:
        call = f"{self.protocol.title()}()"
        if not isinstance(self.host, str) or not re.fullmatch(r"[\w.-]+|[\da-f:]+", self.host):
            raise SetupError(f"{call} takes a bare host name, or HOST:PORT. Pass the user apart.")
        if type(self.port) is not int or not 0 < self.port < 65536:
            raise SetupError(f"The port= of {call} is a number up to 65535, not {self.port!r}.")
        if self.tls not in get_args(Tls):
            raise SetupError(f"{call} takes tls='implicit', 'starttls' or 'off', not {self.tls!r}.")
        if self.token is not None and not callable(self.token):
            raise SetupError(f"Tokens expire, so the token= of {call} is a function that gets one.")
        if bool(self.user) != bool(self.password) + bool(self.token):
            raise SetupError(f"To log in, {call} needs user= and one of password= and token=.")
        keep_secret("MAIL_PASSWORD", self.password or "")
        if re.search(r"[\r\n\0]", f"{self.user}{self.password}"):
            raise SetupError(f"The user= or password= of {call} has a line break. Remove it.")
        if self.ca_file is not None:
            self.tls_context()

    def __str__(self) -> str:
        return f"the {self.protocol} server {self.host}:{self.port}"

    def tls_context(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise SetupError(
                f"Cannot read ca_file={str(self.ca_file)!r}: {error}. Name a PEM certificate file."
            ) from None

    async def secret(self) -> str:
        """The password, or a fresh token."""
        return await fresh_token(self.token, str(self)) if self.token else self.password or ""

    def refused_login(self, error: Exception, secret: str) -> str:
        fix = "token's scope" if self.token else "password; many providers need an app password"
        return (
            f"The login of {self.user!r} was refused by {self}: {reason(error, secret)}. "
            f"Check the user and the {fix}."
        )

    def unreachable(self, error: Exception, secret: str) -> str:
        said = reason(error, secret)
        if "CERTIFICATE_VERIFY_FAILED" in said:
            return (
                f"The certificate of {self} cannot be verified: {said}. "
                "Check the host name, or pass the issuer's certificate as ca_file=."
            )
        return (
            f"The connection to {self} failed: {said}. "
            f"Check that it is up, and that the host, the port and tls={self.tls!r} are right."
        )


def host_and_port(host: str, port: int | None) -> tuple[str, int | None]:
    """Take `HOST:PORT` apart, so that one variable can name a server."""
    found = isinstance(host, str) and re.fullmatch(r"([\w.-]+):([0-9]{1,9})", host)
    if found and port not in (None, int(found[2])):
        raise SetupError(f"{host} has a port, and port={port!r} is another. Remove one.")
    return (found[1], int(found[2])) if found else (host, port)


def reason(error: Exception, secret: str) -> str:
    said = str(error).replace(secret, "***") if secret else str(error)
    return said[:300].rstrip(".") or type(error).__name__
