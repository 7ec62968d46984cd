"""The way to Redis: one server, a Sentinel set or a Cluster, behind one `Link`."""

from .link import Link
from .survey import fields
from .url import public_url
from .wire import TIMEOUT_SECONDS, Argument

__all__ = ["TIMEOUT_SECONDS", "Argument", "Link", "fields", "public_url"]
