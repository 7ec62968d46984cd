"""GitHub's webhooks."""

from collections.abc import Collection, Sequence
from pathlib import Path

from wakeloop import Event, Rejected, Reply, Request, SetupError, env

from .._code import PONG
from .._code_host import CodeHost
from .._payload import Payload, as_object, content_id, is_form
from .._replies.api import Api
from .._signing import Authors, Secret, Secrets
from .._tokens import TokenFunction
from ._app import App
from ._asking import GitHubAsking
from ._delivery import Delivery
from ._text import describe
from ._tools import GitHubTools


class GitHub(CodeHost):
    """Takes GitHub's deliveries, as JSON or as a form, at `POST /webhooks/NAME`.

    An event's type is GitHub's event and action, such as `pull_request.closed`. Its key is
    `OWNER/REPO#NUMBER` for a pull request or an issue, else `OWNER/REPO@BRANCH`, else `OWNER/REPO`.

    Args:
        secret: The webhook's secret, or a list of them during a rotation.
        name: The last part of the URL.
        insecure: Take unsigned deliveries from anyone, if there is no secret.
        trusted: More logins to vouch for, or True for all. GitHub's deliveries do not show that a
            private member of an organization is one.
        token: An access token, for the tools, or a function that returns one.
        app_id: A GitHub App's id or client id, in place of `token`. The tools then use a token of
            the installation that sent the event.
        private_key: The app's key: the text of its PEM file, or the file as a `Path`.
        base_url: The API's address: by default `GITHUB_API_URL`, or else GitHub's own. On GitHub
            Enterprise Server it is `https://HOST/api/v3`.
    """

    _tools: GitHubTools

    def __init__(
        self,
        secret: Secret = None,
        *,
        name: str = "github",
        insecure: bool = False,
        trusted: bool | Collection[str] = False,
        token: str | TokenFunction | None = None,
        app_id: int | str | None = None,
        private_key: str | bytes | Path | None = None,
        base_url: str | None = None,
    ) -> None:
        self.name = name
        self._secrets = Secrets("GitHub", secret, insecure)
        base_url = base_url or env("GITHUB_API_URL", "https://api.github.com")
        if not (app_id or private_key):
            api = Api("GitHub", base_url, token)
        elif app_id and private_key and not token:
            api = App(base_url, app_id, private_key)
        else:
            raise SetupError("GitHub() takes either token=, or both app_id= and private_key=.")
        self._tools = GitHubTools(name, api, self._secrets, Authors(trusted))
        self._asking = GitHubAsking(self._tools, bool(self._secrets))

    async def receive(self, request: Request) -> Sequence[Event] | Reply:
        """One event, or the answer to a ping. Raises `Rejected` for a bad signature or body."""
        signature = request.headers.get("x-hub-signature-256", "")
        signatures = [signature.removeprefix("sha256=")]
        self._secrets.check_hex("X-Hub-Signature-256", signatures, request.body)
        if not (name := request.headers.get("x-github-event")):
            raise Rejected(
                400, "The X-GitHub-Event header is missing. Send the event's name in it."
            )
        payload = read_payload(request, "GitHub")
        if name == "ping":
            return PONG

        delivery = Delivery(name, payload)
        id = request.headers.get("x-github-delivery") or content_id(name, payload.value)
        if (events := self._asking.events_in(delivery, id)) is not None:
            return events
        echo_of = await self._tools.signer_of(delivery)
        is_trusted = delivery.is_by_member or delivery.author in self._tools.trusted
        return [
            delivery.facts.event(
                delivery.type,
                id=id,
                source=self.name,
                key=delivery.key,
                aliases=delivery.aliases,
                text=describe(delivery),
                data=payload.value,
                automated=delivery.automated or bool(echo_of),
                trusted=is_trusted and not echo_of,
                echo_of=echo_of,
            )
        ]


def read_payload(request: Request, sender: str) -> Payload:
    if is_form(request):
        field = request.form().get("payload")
        if not isinstance(field, str):
            raise Rejected(400, "The form has no `payload` field. Put the JSON there.")
        return as_object(request.json(field), sender)
    return as_object(request.json(), sender)
