"""Sources of events. They use only what `wakeloop` exports, so each is also an example."""

from ._alertmanager import Alertmanager
from ._buildkite import Buildkite
from ._circleci import CircleCI
from ._cloudevents import CloudEvents
from ._github import GitHub
from ._gitlab import GitLab
from ._slack import Slack
from ._stripe import Stripe
from ._webhook import Webhook

__all__ = [
    "Alertmanager",
    "Buildkite",
    "CircleCI",
    "CloudEvents",
    "GitHub",
    "GitLab",
    "Slack",
    "Stripe",
    "Webhook",
]
