"""Which addresses a model may make the daemon connect to."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import anyio

from .._core.errors import SetupError

Address = IPv4Address | IPv6Address

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Not public, though `is_global` says that they are in some or all versions of Python.
_ALSO_PRIVATE = (
    IPv4Network("168.63.129.16/32"),  # Azure's host agent
    IPv4Network("192.0.0.0/24"),
    IPv4Network("192.88.99.0/24"),
    IPv6Network("2002::/16"),  # 6to4, which tunnels to any IPv4 address
    IPv6Network("3fff::/20"),
)


class Allowed:
    """Every public address, and the host names, addresses and networks that were listed."""

    def __init__(self, entries: Sequence[str]) -> None:
        if not isinstance(entries, list | tuple | set | frozenset):
            raise SetupError('fetch_url takes allow= as a list, such as ["10.0.0.0/8"].')
        self._names: set[str] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for entry in map(str, entries):
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                if not re.fullmatch(r"[\w.-]+", entry, re.ASCII):
                    raise SetupError(
                        "An entry of fetch_url's allow= is not a host name, an address or a "
                        "network. Write it as in wiki.internal, 10.1.2.3 or 10.0.0.0/8, with no "
                        "scheme, port or wildcard."
                    ) from None
                self._names.add(_plain(entry))

    def includes(self, host: str, address: Address) -> bool:
        address = _unwrapped(address)
        listed = _plain(host) in self._names or any(address in each for each in self._networks)
        return listed or _is_public(address)


def as_address(host: str) -> Address | None:
    """The address that a host spells, in any form: `127.1` and `0x7f000001` are two."""
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host.removesuffix(".")))
    return None


async def resolve(name: str) -> list[Address]:
    found = await anyio.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [ip_address(place[0]) for *_, place in found]


def _plain(name: str) -> str:
    return name.lower().removesuffix(".")


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def _is_public(address: Address) -> bool:
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    special = address.is_multicast or any(address in each for each in _ALSO_PRIVATE)
    return address.is_global and not special
