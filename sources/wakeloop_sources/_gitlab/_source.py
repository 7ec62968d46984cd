"""GitLab's webhooks."""

from collections.abc import Collection, Sequence

from wakeloop import Event, Request, env

from .._code import is_bot
from .._code_host import CodeHost
from .._payload import as_object, content_id
from .._replies.api import Api
from .._signing import Authors, Secret, Secrets, has_standard_signature
from .._tokens import TokenFunction
from ._delivery import Delivery
from ._text import describe
from ._tools import GitLabTools


class GitLab(CodeHost):
    """Takes GitLab's deliveries at `POST /webhooks/NAME`.

    An event's type is its kind and its action or status, such as `merge_request.open` or
    `pipeline.failed`. Its key is `GROUP/PROJECT!NUMBER` for a merge request, `GROUP/PROJECT#NUMBER`
    for an issue, else `GROUP/PROJECT@BRANCH`, else `GROUP/PROJECT`.

    Args:
        secret: The webhook's secret token or signing token, or a list of them.
        name: The last part of the URL.
        insecure: Take deliveries from anyone, if there is no secret.
        trusted: The usernames to vouch for, or True for all. GitLab does not say who is a member.
        token: An access token with the `api` scope, for the tools, or a function that returns one.
        base_url: The address of the GitLab server: by default `GITLAB_URL`, or else gitlab.com.
    """

    _tools: GitLabTools

    def __init__(
        self,
        secret: Secret = None,
        *,
        name: str = "gitlab",
        insecure: bool = False,
        trusted: bool | Collection[str] = False,
        token: str | TokenFunction | None = None,
        base_url: str | None = None,
    ) -> None:
        self.name = name
        self._secrets = Secrets("GitLab", secret, insecure)
        base_url = base_url or env("GITLAB_URL", "https://gitlab.com")
        api_url = base_url.rstrip("/").removesuffix("/api/v4") + "/api/v4"
        self._tools = GitLabTools(
            name, Api("GitLab", api_url, token), self._secrets, Authors(trusted)
        )

    async def receive(self, request: Request) -> Sequence[Event]:
        """One event. Raises `Rejected` for a bad token, signature or body."""
        headers = request.headers
        id = self._verify(request) or headers.get("webhook-id") or headers.get("idempotency-key")
        payload = as_object(request.json(), "GitLab")
        delivery = Delivery(payload, headers.get("x-gitlab-event", ""))
        facts, note = delivery.facts, delivery.note
        echo_of = self._tools.marks.signer_of(note["note"].text)
        hunk = await self._tools.hunk_of(delivery) if note["position"] and not echo_of else None
        return [
            facts.event(
                delivery.type,
                id=id or content_id(payload.value),
                source=self.name,
                key=facts.key(delivery.sign),
                aliases=delivery.aliases,
                text=describe(delivery, hunk),
                data=payload.value,
                automated=bool(echo_of) or is_bot(facts.actor) or note["system"].value is True,
                trusted=delivery.author in self._tools.trusted and not echo_of,
                echo_of=echo_of,
            )
        ]

    def _verify(self, request: Request) -> str | None:
        """Either of GitLab's two proofs will do. Returns the delivery's id if that is signed."""
        token = request.headers.get("x-gitlab-token", "")
        if self._secrets and has_standard_signature(request) and not self._secrets.include(token):
            return self._secrets.check_standard_webhook(request)
        self._secrets.check_token("X-Gitlab-Token header", token)
        return None
