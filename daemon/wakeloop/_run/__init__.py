"""One run of one agent in this process: the daemon's engine with no server around it."""
