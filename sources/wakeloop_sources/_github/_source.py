"""GitHub's webhooks."""

from collections.abc import Sequence

from wakeloop import Event, Rejected, Reply, Request

from .._payload import Payload, as_object, content_id
from .._signing import Secret, Secrets
from ._delivery import Delivery
from ._text import describe


class GitHub:
    """Takes GitHub's deliveries, as JSON or as a form, at `POST /webhooks/NAME`.

    An event's type is GitHub's event and action, such as `pull_request.closed`. Its key is
    `OWNER/REPO#NUMBER` for a pull request or an issue, else `OWNER/REPO@BRANCH`, else `OWNER/REPO`.

    Args:
        secret: The webhook's secret, or a list of them during a rotation.
        name: The last part of the URL.
        insecure: Take unsigned deliveries from anyone, if there is no secret.
    """

    def __init__(
        self, secret: Secret = None, *, name: str = "github", insecure: bool = False
    ) -> None:
        self.name = name
        self._secrets = Secrets("GitHub", secret, insecure)

    async def receive(self, request: Request) -> Sequence[Event] | Reply:
        signature = request.headers.get("x-hub-signature-256", "")
        signatures = [signature.removeprefix("sha256=")]
        self._secrets.check_hex("X-Hub-Signature-256", signatures, request.body)
        if not (name := request.headers.get("x-github-event")):
            raise Rejected(
                400, "The X-GitHub-Event header is missing. Send the event's name in it."
            )
        payload = _read(request)
        if name == "ping":
            return Reply({"status": "ignored", "events": [], "ping": "pong"})

        delivery = Delivery(name, payload)
        return [
            Event(
                delivery.type,
                id=request.headers.get("x-github-delivery") or content_id(name, payload.value),
                source=self.name,
                key=delivery.key,
                aliases=delivery.aliases,
                pinned=delivery.number is not None,
                text=describe(delivery),
                data=payload.value,
                facts=delivery.facts,
                automated=delivery.automated,
                trusted=delivery.trusted,
            )
        ]


def _read(request: Request) -> Payload:
    is_form = request.content_type == "application/x-www-form-urlencoded"
    if is_form and not request.text().lstrip().startswith("{"):
        field = request.form().get("payload")
        if not isinstance(field, str):
            raise Rejected(400, "The form has no `payload` field. Put the JSON there.")
        return as_object(request.json(field), "GitHub")
    return as_object(request.json(), "GitHub")
