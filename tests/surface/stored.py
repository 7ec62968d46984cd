"""What is in Redis and in an export: the public keys, records, snapshots and lines."""

from msgspec import inspect as types

from wakeloop._core.instance import Instance
from wakeloop._core.records import Record
from wakeloop._store.export.lines import Line

from .promises import REQUIRED

_KEYS = ["meta", "{0}:feed", "{0}:log:A:K", "{0}:head:A:K", "{0}:ext:A:K", "{0}:instances:A"]
_PRIVATE_FIELDS = {"held"}


async def keys(redis, namespace, agent, key):
    """As a client finds them, once that instance has run and has something in `ext`."""
    for pattern in _KEYS:
        name = f"{namespace}:{pattern}".replace(":A", f":{agent}").replace(":K", f":{key}")
        subject = f"redis {pattern}".replace("0", "S").replace(":A", ":AGENT").replace(":K", ":KEY")
        yield subject, {kind := await redis.type(name)}
        fields = []
        if kind == "stream":
            fields = (await redis.xrange(name))[0][1]
        elif kind == "hash" and ":ext:" not in pattern:
            fields = await redis.hkeys(name)
        for field in set(fields) - _PRIVATE_FIELDS:
            yield f"{subject} {field}", set()


def formats():
    """A new field that is required would keep what is already stored from being read."""
    records, lines, snapshot = types.multi_type_info([Record, Line, Instance])
    names = {snapshot.cls: "snapshot"}
    names |= {each.cls: f"record {each.tag}" for each in records.types}
    names |= {each.cls: f"export {each.tag}" for each in lines.types}
    waiting = [snapshot, *records.types, *lines.types]

    def forms(kind):
        match kind:
            case types.StructType() | types.NamedTupleType():
                if kind.cls not in names:
                    names[kind.cls] = f"stored {kind.cls.__name__}"
                    waiting.append(kind)
                return {names[kind.cls].removeprefix("stored ")}
            case types.UnionType():
                return set().union(*map(forms, kind.types))
            case types.LiteralType():
                return {f'"{value}"' for value in kind.values}
            case types.CollectionType():
                return {f"array of {each}" for each in forms(kind.item_type)}
            case types.DictType():
                return {f"object of {each}" for each in forms(kind.value_type)}
            case types.Metadata():
                return forms(kind.type)
        return {type(kind).__name__.removesuffix("Type").lower()}

    while waiting:
        struct = waiting.pop()
        subject, tag = names[struct.cls], getattr(struct, "tag", None)
        yield subject, {f'"{tag}"'} if tag and subject.startswith("stored") else set()
        for position, field in enumerate(struct.fields, 1):
            traits = forms(field.type) | ({REQUIRED} if field.required else set())
            traits |= {f"position {position}"} if getattr(struct, "array_like", True) else set()
            if isinstance(field.default, int | float | str):  # what its absence means
                traits.add(f"default {field.default!r}")
            yield f"{subject} {field.encode_name}", traits
