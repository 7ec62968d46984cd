"""GitHub's webhooks."""

from collections.abc import Collection, Sequence
from functools import cached_property

from wakeloop import Event, Rejected, Reply, Request, Tool, env

from .._code import PONG
from .._payload import Payload, as_object, content_id, is_form
from .._replies.api import Api
from .._signing import Authors, Secret, Secrets
from .._tokens import TokenFunction
from ._delivery import Delivery
from ._text import describe
from ._tools import GitHubTools


class GitHub:
    """Takes GitHub's deliveries, as JSON or as a form, at `POST /webhooks/NAME`.

    An event's type is GitHub's event and action, such as `pull_request.closed`. Its key is
    `OWNER/REPO#NUMBER` for a pull request or an issue, else `OWNER/REPO@BRANCH`, else `OWNER/REPO`.

    Args:
        secret: The webhook's secret, or a list of them during a rotation.
        name: The last part of the URL.
        insecure: Take unsigned deliveries from anyone, if there is no secret.
        trusted: More logins to vouch for, or True for all. GitHub's deliveries do not show that a
            private member of an organization is one.
        token: An access token, for `comment` and `job_log`, or a function that returns one.
        base_url: The API's address: by default `GITHUB_API_URL`, or else GitHub's own. On GitHub
            Enterprise Server it is `https://HOST/api/v3`.
    """

    def __init__(
        self,
        secret: Secret = None,
        *,
        name: str = "github",
        insecure: bool = False,
        trusted: bool | Collection[str] = False,
        token: str | TokenFunction | None = None,
        base_url: str | None = None,
    ) -> None:
        self.name = name
        self._secrets = Secrets("GitHub", secret, insecure)
        self._trusted = Authors(trusted)
        base_url = base_url or env("GITHUB_API_URL", "https://api.github.com")
        self._tools = GitHubTools(name, Api("GitHub", base_url, token), self._secrets)

    @cached_property
    def comment(self) -> Tool:
        """A tool that comments on the instance's pull request or issue."""
        return self._tools.offer(self._tools.comment)

    @cached_property
    def job_log(self) -> Tool:
        """A tool that reads the failing part of the instance's last failed Actions run."""
        return self._tools.offer(self._tools.job_log, idempotent=True)

    async def receive(self, request: Request) -> Sequence[Event] | Reply:
        """One event, or the answer to a ping. Raises `Rejected` for a bad signature or body."""
        signature = request.headers.get("x-hub-signature-256", "")
        signatures = [signature.removeprefix("sha256=")]
        self._secrets.check_hex("X-Hub-Signature-256", signatures, request.body)
        if not (name := request.headers.get("x-github-event")):
            raise Rejected(
                400, "The X-GitHub-Event header is missing. Send the event's name in it."
            )
        payload = _read(request)
        if name == "ping":
            return PONG

        delivery = Delivery(name, payload)
        echo_of = self._tools.marks.signer_of(delivery.remark["body"].text)
        return [
            delivery.facts.event(
                delivery.type,
                id=request.headers.get("x-github-delivery") or content_id(name, payload.value),
                source=self.name,
                key=delivery.key,
                aliases=delivery.aliases,
                text=describe(delivery),
                data=payload.value,
                automated=delivery.automated or bool(echo_of),
                trusted=(delivery.is_by_member or delivery.author in self._trusted) and not echo_of,
                echo_of=echo_of,
            )
        ]


def _read(request: Request) -> Payload:
    if is_form(request):
        field = request.form().get("payload")
        if not isinstance(field, str):
            raise Rejected(400, "The form has no `payload` field. Put the JSON there.")
        return as_object(request.json(field), "GitHub")
    return as_object(request.json(), "GitHub")
