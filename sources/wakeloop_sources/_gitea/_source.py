"""Gitea's and Forgejo's webhooks."""

from collections.abc import Collection, Sequence

from wakeloop import Event, Rejected, Request, SetupError, env

from .._code_host import CodeHost
from .._github._delivery import Delivery
from .._github._source import read_payload
from .._github._text import describe
from .._payload import content_id, lines
from .._replies.api import Api
from .._replies.code_host import Target
from .._signing import Authors, Secret, Secrets
from .._tokens import TokenFunction
from ._delivery import line_comment, translated
from ._tools import GiteaTools

_UNREAD = "It may have comments on lines, which could not be read."


class Gitea(CodeHost):
    """Takes Gitea's or Forgejo's deliveries at `POST /webhooks/NAME`.

    Its events have the types, keys and facts of `GitHub`'s, so one app can serve both.

    Args:
        secret: The webhook's secret, or a list of them during a rotation.
        name: The last part of the URL.
        insecure: Take unsigned deliveries from anyone, if there is no secret.
        trusted: Logins to vouch for, or True for all. The repository's owner is trusted anyway
            and, if there is a token to ask with, whoever can be assigned to its pull requests.
        token: An access token that can write to repositories and issues, or a function that
            returns one. Without it there are no tools, and no events for comments on lines.
        base_url: The address of the server, by default `GITEA_URL`. A token needs it.
    """

    _tools: GiteaTools

    def __init__(
        self,
        secret: Secret = None,
        *,
        name: str = "gitea",
        insecure: bool = False,
        trusted: bool | Collection[str] = False,
        token: str | TokenFunction | None = None,
        base_url: str | None = None,
    ) -> None:
        self.name = name
        self._secrets = Secrets("Gitea", secret, insecure)
        if not (base_url := base_url or env("GITEA_URL", None)) and token:
            raise SetupError('Gitea() has a token and no server. Pass base_url="https://HOST".')
        root = (base_url or "https://unused.invalid").rstrip("/").removesuffix("/api/v1")
        api = Api("Gitea", f"{root}/api/v1", token)
        self._tools = GiteaTools(name, api, self._secrets, Authors(trusted))

    async def receive(self, request: Request) -> Sequence[Event]:
        """One event, and one more for each of a review's comments on lines.

        Raises `Rejected` for a bad signature or body.
        """
        signature = _header(request, "signature")
        self._secrets.check_hex("X-Gitea-Signature", [signature], request.body)
        if not (name := _header(request, "event")):
            raise Rejected(400, "The X-Gitea-Event header is missing. Send the event's name in it.")
        payload = read_payload(request, "Gitea")
        delivery = translated(name, payload)
        id = _header(request, "delivery") or content_id(name, payload.value)

        is_trusted, comments = await self._look_up(delivery)
        events = [
            self._event(each, f"comment-{each.facts.comment_id}", each.payload.value, is_trusted)
            for each in comments or ()
        ]
        is_review = delivery.name == "pull_request_review"
        is_bare = not delivery.remark["body"] and delivery.remark["state"].text == "commented"
        if events and (is_bare or not is_review):  # it says nothing that they do not
            return events
        note = _UNREAD if is_review and comments is None else ""
        return [self._event(delivery, id, payload.value, is_trusted, note), *events]

    async def _look_up(self, delivery: Delivery) -> tuple[bool, list[Delivery] | None]:
        """Whether its author is trusted, and its comments on lines, if those can be read."""
        tools, author, repo = self._tools, delivery.author, delivery.repo
        owner = delivery.payload["repository"]["owner"]["login"].text
        is_trusted = author in tools.trusted or (author is not None and author == owner)
        if not (tools.api.token and author and repo and delivery.number):
            return is_trusted, None
        target = Target(tools.api, repo, delivery.number)
        with tools.looking_up(f"the members and review comments of {repo!r}"):
            is_trusted = is_trusted or author in await tools.members(repo)
            found = []
            if delivery.name == "pull_request_review":
                found = await tools.recent_review_comments(target, author)
            elif delivery.type == "issue_comment.created" and delivery.payload["is_pull"].value:
                reply = await tools.thread_reply(target, delivery.facts.comment_id)
                found = [reply] if reply else []
            return is_trusted, [line_comment(delivery, comment) for comment in found]
        return is_trusted, None

    def _event(
        self, delivery: Delivery, id: str, data: object, is_trusted: bool, note: str = ""
    ) -> Event:
        echo_of = self._tools.marks.signer_of(delivery.remark["body"].text)
        return delivery.facts.event(
            delivery.type,
            id=id,
            source=self.name,
            key=delivery.key,
            aliases=delivery.aliases,
            text=lines(describe(delivery), note),
            data=data,
            automated=delivery.automated or bool(echo_of),
            trusted=is_trusted and not echo_of,
            echo_of=echo_of,
        )


def _header(request: Request, name: str) -> str:
    return request.headers.get(f"x-gitea-{name}") or request.headers.get(f"x-forgejo-{name}", "")
