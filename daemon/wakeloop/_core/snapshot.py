"""An instance as bytes, so that waking it need not replay its whole log.

A capped log is trimmed behind its snapshot, so the fields of `Instance` are part of the format.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from .events import INBOX, Event, StoredEvent, frozen_event
from .instance import Instance
from .messages import Message
from .transcript import Transcript
from .values import FrozenList, encode, freeze, merged


def _transcript(_: type, messages: Any) -> Transcript:
    return Transcript(msgspec.convert(messages, list[Message]))


_decoder = msgspec.json.Decoder(Instance, dec_hook=_transcript)


def dump(instance: Instance) -> bytes:
    return encode(instance)


def load(snapshot: bytes) -> Instance:
    instance = _decoder.decode(snapshot)
    ext = {name: freeze(value) for name, value in instance.ext.items() if name != INBOX}
    if INBOX in instance.ext:
        events = msgspec.convert(instance.ext[INBOX], list[Event])
        ext[INBOX] = FrozenList(map(StoredEvent, events))
    return replace(
        instance,
        ext=merged(instance.ext, ext),
        sections=freeze(instance.sections),
        subscriptions=freeze(instance.subscriptions),
        event=instance.event and frozen_event(instance.event),
    )
