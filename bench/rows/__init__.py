"""The rows, in the table's order. Each module has a row's measurements and its targets."""

from . import (
    archive,
    cache,
    cold,
    rest,
    sdk,
    startup,
    streams,
    turns,
    waiters,
    wake,
    webhooks,
    workspace,
)

ROWS = {
    "long": turns.LONG,
    "longer": turns.LONGER,
    "many": turns.MANY,
    "webhooks": webhooks.ROW,
    "wake": wake.ROW,
    "waiters": waiters.ROW,
    "rest": rest.ROW,
    "cold": cold.ROW,
    "archive": archive.STORAGE,
    "unarchive": archive.WAKING,
    "sdk": sdk.ROW,
    "streams": streams.ROW,
    "cache": cache.ROW,
    "startup": startup.ROW,
    "workspace": workspace.ROW,
}
