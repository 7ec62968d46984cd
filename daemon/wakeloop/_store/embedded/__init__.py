"""A Valkey that the daemon installs and runs by itself."""
