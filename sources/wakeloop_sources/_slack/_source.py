"""Slack's Events API, slash commands and interactions."""

from collections.abc import Collection, Sequence
from functools import cached_property

from wakeloop import Event, Reply, Request, Tool, env

from .._payload import Payload, as_object, is_form
from .._replies.api import Api
from .._signing import Authors, Secret, Secrets, check_timestamp
from .._tokens import TokenFunction
from ._asking import SlackAsking
from ._delivery import Delivery
from ._tools import SlackTools


class Slack:
    """Takes a Slack app's requests at `POST /webhooks/NAME`.

    An event's type is Slack's, such as `message`, `app_mention` or `message_changed`; a slash
    command's is `command`. Its key is its thread, `CHANNEL:TS`.

    Args:
        secret: The app's signing secret, or a list of them during a rotation.
        name: The last part of the URL.
        insecure: Take unsigned requests from anyone, if there is no secret.
        trusted: The ids of the users to vouch for, or True for everyone but bots.
        token: A token with the `chat:write` scope, for `reply`, or a function that returns one.
        base_url: The Web API's address: by default `SLACK_API_URL`, or else Slack's own.
        channel: Where `reply` starts a thread for an instance that has heard nothing from Slack.
        per_person: Keep one instance for each person's direct messages, whose key is that
            conversation's id. By default each message there starts a thread and an instance.
    """

    def __init__(
        self,
        secret: Secret = None,
        *,
        name: str = "slack",
        insecure: bool = False,
        trusted: bool | Collection[str] = False,
        token: str | TokenFunction | None = None,
        base_url: str | None = None,
        channel: str | None = None,
        per_person: bool = False,
    ) -> None:
        self.name = name
        self._secrets = Secrets("Slack", secret, insecure)
        self._trusted = Authors(trusted)
        base_url = base_url or env("SLACK_API_URL", "https://slack.com/api")
        api = Api("Slack", base_url, token)
        self._tools = SlackTools(name, api, self._secrets, channel, per_person)
        self._asking = SlackAsking(self._tools, bool(self._secrets), trusted)

    @cached_property
    def reply(self) -> Tool:
        """A tool that posts in the instance's thread."""
        return self._tools.offer(self._tools.reply)

    async def receive(self, request: Request) -> Sequence[Event] | Reply:
        """One event, the answer to a handshake, or nothing for this app's own unmarked post.

        Raises `Rejected` for a bad signature or body.
        """
        self._verify(request)
        payload = _read(request)
        if payload["type"].text == "url_verification":
            return Reply({"challenge": payload["challenge"].value})
        if payload["ssl_check"]:
            return Reply()

        delivery = Delivery(payload, self._tools.per_person)
        if answer := self._asking.answer_in(delivery):
            return [answer]
        echo_of = self._tools.marks.agent_of(delivery.mark)
        if delivery.is_from_this_app and not echo_of:
            return []  # any agent may have posted it, with a tool of the user's own
        automated = delivery.automated or bool(echo_of)
        return [
            Event(
                delivery.type,
                id=delivery.id,
                source=self.name,
                key=delivery.key,
                text=delivery.text,
                data=payload.value,
                facts=delivery.facts,
                automated=automated,
                trusted=not automated and all(each in self._trusted for each in delivery.authors),
                echo_of=echo_of,
            )
        ]

    def acknowledge(self, request: Request) -> Reply | None:
        """An empty answer to a command or an interaction.

        Slack shows any other to the user, and closes a modal only on an empty one.
        """
        return Reply() if is_form(request) else None

    def _verify(self, request: Request) -> None:
        if self._secrets:
            time = request.headers.get("x-slack-request-timestamp", "")
            signature = request.headers.get("x-slack-signature", "").removeprefix("v0=")
            self._secrets.check_hex("X-Slack-Signature", [signature], f"v0:{time}:", request.body)
            check_timestamp("X-Slack-Request-Timestamp", time)


def _read(request: Request) -> Payload:
    """An event is JSON, a command is a form, and an interaction is JSON in a form."""
    if not is_form(request):
        return as_object(request.json(), "Slack")
    form = request.form()
    field = form.get("payload")
    return as_object(request.json(field) if isinstance(field, str) else form, "Slack")
