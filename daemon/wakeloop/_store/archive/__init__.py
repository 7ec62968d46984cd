"""The archive: a folder or a bucket that holds what has left Redis. docs/archive.md describes it.

Nothing here knows of Redis, which has the names of the objects that count: see `redis/mover.py`.
"""
