"""Which Cluster slot a command belongs to."""

from redis.crc import key_slot

from .wire import Argument, Command

_KEYLESS = {
    *("ACL", "CLIENT", "CLUSTER", "COMMAND", "CONFIG", "DBSIZE", "ECHO", "INFO", "PING"),
    *("PUBLISH", "PUBSUB", "ROLE", "SCAN", "SCRIPT", "TIME", "WAIT"),
}
_KEY_AFTER_SUBCOMMAND = {"MEMORY", "OBJECT", "XGROUP", "XINFO"}


def _bytes(argument: Argument) -> bytes:
    return argument if isinstance(argument, bytes) else str(argument).encode()


def slot_of(command: Command) -> int | None:
    name = _bytes(command[0]).decode().upper()
    if name in _KEYLESS:
        return None
    if name in ("EVAL", "EVALSHA"):
        position = 3 if int(command[2]) else len(command)
    elif name in ("XREAD", "XREADGROUP"):
        position = [_bytes(each).upper() for each in command].index(b"STREAMS") + 1
    else:
        position = 2 if name in _KEY_AFTER_SUBCOMMAND else 1
    return key_slot(_bytes(command[position])) if position < len(command) else None
