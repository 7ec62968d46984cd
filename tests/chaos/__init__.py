"""A seeded harness that tries to break the promises of docs/redis.md. See docs/chaos.md."""
