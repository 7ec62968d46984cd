"""What an instance's objects hold. This is a stored format: add to it, and never change a meaning.

An incarnation has a folder with a manifest, the segments and large values that this names, and its
blobs. But for blobs, an object has a random name and is written once, so one that the manifest
has stopped naming is never needed again. Manifests and segments are MessagePack.
"""

import hashlib
from collections.abc import Iterable

import msgspec

from ..base import Owner

INSTANCES = "instances"
BLOBS = "blobs"

Payload = list[bytes]
"""Bytes with their large values cut out: every second item is the digest of one."""


class Commit(msgspec.Struct, array_like=True):
    seq: int
    time: int
    status: str
    records: Payload


class Segment(msgspec.Struct, array_like=True):
    """An object with a list of commits, up to `last`."""

    name: str
    last: int
    digests: list[bytes]


class Manifest(msgspec.Struct, omit_defaults=True):
    """It has the latest commits itself, so that most instances are one object."""

    segments: list[Segment] = []
    commits: list[Commit] = []
    snapshots: dict[int, Payload] = {}
    ext: dict[str, Payload] = {}
    head: dict[str, str] = {}  # the fields that are too long to stay in Redis
    values: dict[bytes, str] = {}  # the object with each large value, by its digest

    @property
    def names(self) -> set[str]:
        return {*(segment.name for segment in self.segments), *self.values.values()}


def digests_in(payloads: Iterable[Payload]) -> set[bytes]:
    return {digest for payload in payloads for digest in payload[1::2]}


def folder_of(owner: Owner) -> str:
    """Names hold nothing of a user's, since keys may be private and may be any text."""
    name = ":".join([owner.incarnation, *owner.address]).encode()
    return folder_named(hashlib.sha1(name, usedforsecurity=False).hexdigest())


def folder_named(digest: str) -> str:
    """delete.lua works out the same digest."""
    return f"{INSTANCES}/{digest[:2]}/{digest[2:]}"
