"""Hand a mail to an SMTP server."""

from contextlib import suppress

import anyio

from wakeloop import SetupError, ToolError

from .._tokens import TokenFunction
from ._account import TIMEOUT_SECONDS, Account, CaFile, Tls, host_and_port, reason


class Smtp:
    """The server that sends a mail source's replies. Pass it as that source's `smtp=`.

    Args:
        host: The server's name, or `HOST:PORT`.
        user: Who logs in, if the server wants a login.
        password: That user's password.
        token: Instead, a function, sync or async, that returns a fresh XOAUTH2 access token.
        port: By default 587, or 465 with implicit TLS, or 25 without TLS.
        tls: "starttls", "implicit" (the default on port 465), or "off" for a local server.
        ca_file: A PEM file of the issuers to trust, instead of the system's.
    """

    def __init__(
        self,
        host: str,
        *,
        user: str | None = None,
        password: str | None = None,
        token: TokenFunction | None = None,
        port: int | None = None,
        tls: Tls | None = None,
        ca_file: CaFile = None,
    ) -> None:
        host, port = host_and_port(host, port)
        if tls is None:
            tls = "implicit" if port == 465 else "starttls"
        port = port or {"implicit": 465, "off": 25}.get(tls, 587)
        self._account = Account("SMTP", host, port, tls, ca_file, user, password, token)


async def send(account: Account, sender: str, recipient: str, mail: bytes) -> None:
    import aiosmtplib

    try:
        secret = await account.secret()
        context = await anyio.to_thread.run_sync(account.tls_context)
    except SetupError as error:
        raise ToolError(f"Nothing was sent. {error}") from None

    async def token() -> str:
        return secret

    client = aiosmtplib.SMTP(
        hostname=account.host,
        port=account.port,
        username=account.user,
        password=account.password,
        oauth_token_generator=token if account.token else None,
        use_tls=account.tls == "implicit",
        start_tls=account.tls == "starttls",
        tls_context=context,
        timeout=TIMEOUT_SECONDS,
    )
    options = [] if (sender + recipient).isascii() else ["SMTPUTF8"]
    outcome = "Nothing was sent."
    try:
        await client.connect()
        outcome = "The reply may or may not have been sent."
        await client.sendmail(sender, [recipient], mail, mail_options=options)
    except aiosmtplib.SMTPAuthenticationError as error:
        raise ToolError(f"Nothing was sent. {account.refused_login(error, secret)}") from None
    except (
        aiosmtplib.SMTPResponseException,
        aiosmtplib.SMTPRecipientsRefused,
        aiosmtplib.SMTPNotSupported,
    ) as error:
        raise ToolError(
            f"Nothing was sent, because {account} refused: {reason(error, secret)}. "
            "Try again later only if its code starts with 4."
        ) from None
    except (aiosmtplib.SMTPException, OSError) as error:
        raise ToolError(f"{outcome} {account.unreachable(error, secret)}") from None
    else:
        with suppress(aiosmtplib.SMTPException, OSError):  # the server has the mail already
            await client.quit(timeout=2)
    finally:
        client.close()
