"""Every Redis key and channel. docs/redis.md describes the public ones.

The shard's hash tag comes first, so all that a script touches is in one Cluster slot whatever text
an instance's key holds. Agent names have no colon, so `AGENT:KEY` splits one way only.
The link adds one key of its own to each script, `barrier`.
"""

import zlib

from ..._core.instance import Address


def meta(namespace: str) -> str:
    return f"{namespace}:meta"


def _checksum(address: Address) -> int:
    return zlib.crc32(f"{address.agent}:{address.key}".encode())


def shard_of(address: Address, shards: int) -> int:
    return _checksum(address) % shards


def seq_number(stored: str | bytes) -> int:
    """A guard's `seq`, which `seq_text` in _shared.lua has written."""
    return int(stored if stored.isdigit() else stored[1:])


class Keys:
    """The keys of one shard."""

    def __init__(self, namespace: str, shard: int, database: int) -> None:
        self._prefix = prefix = f"{namespace}:{{{shard}}}"
        self.feed = f"{prefix}:feed"
        self.feed_meter = f"{prefix}:feed-meter"  # hash: bytes in the feed, and what was trimmed
        self.feed_parts = f"{prefix}:feed-parts"  # list: "last id, bytes" of each run of entries
        self.feed_copy = f"{prefix}:feed-copy"  # stream, expiring: while an erase rewrites it
        self.dead = f"{prefix}:dead"  # hash: a send's id -> its dead letter
        self.dead_order = f"{prefix}:dead-order"  # sorted set: those ids by time
        self.served = f"{prefix}:served"  # hash, expiring: agent -> until when a daemon has it
        self.formerly = f"{prefix}:formerly"  # hash: a renamed agent -> its names, oldest first
        self.cursors = f"{prefix}:cursors"  # hash: pull source -> cursor
        self.fanouts = f"{prefix}:fanouts"  # hash: events that are yet to reach many instances
        self.deliveries = f"{prefix}:deliveries"  # list, capped: notes of verified deliveries
        self.sources = f"{prefix}:sources"  # hash: "SOURCE FACT" -> the latest value
        self.accounts = f"{prefix}:accounts"  # sorted set, in lexical order: their names
        self.revisions = f"{prefix}:revisions"  # hash: a shared table's id -> its revision
        self.grants = f"{prefix}:grants"  # hash, expiring: a scoped token's id -> its grant
        self.grants_expiry = f"{prefix}:grants-expiry"  # sorted set, expiring: those ids by time
        # With an archive. The first three are sorted sets, by time.
        self.awake = f"{prefix}:awake"  # AGENT:KEY of those that are yet to move out
        self.garbage = f"{prefix}:garbage"  # objects that have been replaced
        self.removed = f"{prefix}:removed"  # folders that are yet to be deleted
        self.surveyor = f"{prefix}:surveyor"  # string, expiring: no survey is due while it exists
        # A server's databases share its channels.
        self.hints = f"{prefix}:hints{database or ''}"
        self.tokens = f"{prefix}:tokens{database or ''}"

    def log(self, address: Address) -> str:
        return f"{self._prefix}:log:{address.agent}:{address.key}"

    def head(self, address: Address) -> str:
        return f"{self._prefix}:head:{address.agent}:{address.key}"

    def ext(self, address: Address) -> str:
        return f"{self._prefix}:ext:{address.agent}:{address.key}"

    def guard(self, address: Address) -> str:
        """Hash: `incarnation`, `seq`, the last `commit`'s id, pending `bytes`, the seq of the
        `snapshot`, the app's `version`, `retries` since a holder died, `unreadable`, `dry`, and the
        `topics` of its subscriptions.

        With `max_log`, the log begins after the commit `start`, and will next be trimmed to `mark`.
        With an archive, `manifest` names the object that leads to the commits up to `archived`.
        """
        return f"{self._prefix}:guard:{address.agent}:{address.key}"

    def pending(self, address: Address) -> str:
        """Sorted set: input ids by lane and time."""
        return f"{self._prefix}:pending:{address.agent}:{address.key}"

    def inputs(self, address: Address) -> str:
        """Hash: input id -> body."""
        return f"{self._prefix}:inputs:{address.agent}:{address.key}"

    def snapshot(self, address: Address) -> str:
        return f"{self._prefix}:snapshot:{address.agent}:{address.key}"

    def bases(self, address: Address) -> str:
        """Hash: the guard's `start` and `mark` -> the snapshot at that commit."""
        return f"{self._prefix}:bases:{address.agent}:{address.key}"

    def names(self, address: Address) -> str:
        """Set: the aliases that the instance has taken, for `delete` to find."""
        return f"{self._prefix}:names:{address.agent}:{address.key}"

    def seen(self, address: Address, input_id: str) -> str:
        """String, expiring: this input was accepted. The checksum lets it move to another shard."""
        return f"{self._prefix}:seen:{_checksum(address):x}:{input_id}"

    def instances(self, agent: str, status: str | None = None) -> str:
        """Sorted set: keys by their last commit, or under `HELD` by their held calls' last."""
        return f"{self._prefix}:{status or 'instances'}:{agent}"

    def sorted_keys(self, agent: str) -> str:
        """Sorted set, in lexical order: the same keys, once there has been a search by prefix."""
        return f"{self._prefix}:sorted-keys:{agent}"

    def indexed(self, agent: str) -> str:
        """Hash: each indexed key of `ext` -> "built", or the "TIME KEY" that its build has reached.

        Each has `index_entries`, and beside those a hash `terms`: key -> its terms.
        """
        return f"{self._prefix}:indexed:{agent}"

    def index_entries(self, agent: str, name: str) -> str:
        """Sorted set, in lexical order: a term, which is a value's digest, followed by a key."""
        return f"{self.indexed(agent)}:entries:{name}"

    def declared(self, agent: str) -> str:
        """Sorted set: the indexed keys of `ext`, by when a daemon's app last had them."""
        return f"{self._prefix}:declared:{agent}"

    def uncommitted(self, agent: str) -> str:
        """Set: the keys whose first input is still pending, which `max_instances` counts too."""
        return f"{self._prefix}:uncommitted:{agent}"

    def due(self, agent: str) -> str:
        """Sorted set: keys by when to claim them. Ready is now, and leased is the lease's end."""
        return f"{self._prefix}:due:{agent}"

    def leases(self, agent: str) -> str:
        """Hash: key -> token."""
        return f"{self._prefix}:leases:{agent}"

    def aliases(self, agent: str) -> str:
        """Hash: alias -> "TIME KEY"."""
        return f"{self._prefix}:aliases:{agent}"

    def subscribers(self, agent: str) -> str:
        """Sorted set, in lexical order: each topic of each instance, followed by its key."""
        return f"{self._prefix}:subscribers:{agent}"

    def recent(self, agent: str) -> str:
        """Stream, expiring: the last hour's events from the sources that it may subscribe to."""
        return f"{self._prefix}:recent:{agent}"

    def recent_meter(self, agent: str) -> str:
        """Hash, expiring: their `bytes`, and the time of the last one `dropped` to make room."""
        return f"{self._prefix}:recent-meter:{agent}"

    def link(self, agent: str, alias: str) -> str:
        """String, expiring: the key that an alias points to."""
        return f"{self._prefix}:link:{agent}:{alias}"

    def usage(self, agent: str) -> str:
        """Hash: WINDOW -> its number, and WINDOW:FIELD -> the sum within it.

        `past:N` has an earlier hour's number and sums, as JSON. N goes round in `HOURS_KEPT`.
        """
        return f"{self._prefix}:usage:{agent}"

    def account(self, name: str) -> str:
        """Hash: WINDOW:NUMBER -> what this shard's instances have charged to it in that period."""
        return f"{self._prefix}:account:{name}"

    def totals(self, agent: str) -> str:
        """Hash: a group of `Patch(totals=)` -> its `sums` and when it was `updated`, as JSON."""
        return f"{self._prefix}:totals:{agent}"

    def shared(self, table: str) -> str:
        """Hash: key -> entry. A table's id is NAME:AGENT: or NAME::SCOPE."""
        return f"{self._prefix}:shared:{table}"

    def erasing(self, request: str) -> str:
        """Set, until that erase has finished: the instances that it has begun on."""
        return f"{self._prefix}:erasing:{request}"

    def leader(self, source: str) -> str:
        """String, expiring: the token of the daemon that runs this pull source."""
        return f"{self._prefix}:leader:{source}"

    def refusals(self, source: str) -> str:
        """List, capped and expiring: notes of refused deliveries."""
        return f"{self._prefix}:refusals:{source}"

    def traffic(self, hour: int) -> str:
        """Hash, expiring: "SOURCE OUTCOME" -> how many in this hour."""
        return f"{self._prefix}:traffic:{hour}"

    def noted(self, writer: str) -> str:
        """String, expiring: the number of the last batch of notes that a daemon wrote."""
        return f"{self._prefix}:noted:{writer}"
