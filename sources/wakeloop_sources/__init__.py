"""Sources of events. They use only what `wakeloop` exports, so each is also an example."""

from ._alertmanager import Alertmanager
from ._buildkite import Buildkite
from ._circleci import CircleCI
from ._cloudevents import CloudEvents
from ._cron import Cron
from ._files import Files
from ._gitea import Gitea
from ._github import GitHub
from ._gitlab import GitLab
from ._mail import Imap, MailWebhook, Smtp
from ._redis_stream import RedisStream
from ._slack import Slack
from ._sse import SSE
from ._stripe import Stripe
from ._webhook import Webhook

__all__ = [
    "SSE",
    "Alertmanager",
    "Buildkite",
    "CircleCI",
    "CloudEvents",
    "Cron",
    "Files",
    "GitHub",
    "GitLab",
    "Gitea",
    "Imap",
    "MailWebhook",
    "RedisStream",
    "Slack",
    "Smtp",
    "Stripe",
    "Webhook",
]
