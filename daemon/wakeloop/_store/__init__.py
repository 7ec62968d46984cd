"""Where instances live: the `Store` contract, on Redis and in memory."""
