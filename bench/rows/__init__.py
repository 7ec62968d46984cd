"""The rows, in the table's order. Each module has a row's measurements and its targets."""

from . import cache, cold, rest, sdk, startup, streams, turns, wake, webhooks

ROWS = {
    "long": turns.LONG,
    "longer": turns.LONGER,
    "many": turns.MANY,
    "webhooks": webhooks.ROW,
    "wake": wake.ROW,
    "rest": rest.ROW,
    "cold": cold.ROW,
    "sdk": sdk.ROW,
    "streams": streams.ROW,
    "cache": cache.ROW,
    "startup": startup.ROW,
}
