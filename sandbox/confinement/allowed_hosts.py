"""The hosts and addresses that a private network may reach."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Literal

Address = IPv4Address | IPv6Address
# "unlisted": its name is not allowed. "local": loopback or link-local. "internal": not public.
Cause = Literal["unlisted", "local", "internal"]

_INTERNAL = [
    ip_network(each)
    for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
]
_NAT64 = ip_network("64:ff9b::/96")


class Refused(Exception):
    def __init__(self, host: str, port: int, cause: Cause) -> None:
        self.host, self.port, self.cause = host, port, cause


def matches(host: str, patterns: Iterable[str]) -> bool:
    """Return whether `host` matches a pattern, which is a name or `*` followed by a suffix."""
    return any(
        host.endswith(each[1:]) if each.startswith("*") else host == each for each in patterns
    )


def is_loopback(host: str) -> bool:
    try:
        return _parse_address(host).is_loopback
    except ValueError:
        return matches(host, ("localhost", "*.localhost"))


@dataclass(frozen=True)
class Destinations:
    """The hosts, and the `ports` of this machine's loopback, that a private network may reach.

    A host must match `always`, or every list in `allowed`, where "*" means any public host. With
    `has_intranet`, it also means the private addresses of other machines.
    """

    allowed: tuple[tuple[str, ...], ...] = (("*",),)
    always: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    has_intranet: bool = False

    def addresses(self, host: str, port: int) -> list[str]:
        """Resolve an allowed host, or raise `Refused`.

        Connect only to these addresses, since a second look-up may give others.
        """
        if is_loopback(host):
            if port not in self.ports:
                raise Refused(host, port, "local")
            return ["127.0.0.1", "::1"]
        # Before the look-up, which would itself carry the name out.
        if not (matches(host, self.always) or all(matches(host, each) for each in self.allowed)):
            raise Refused(host, port, "unlisted")
        is_named = matches(host, self.always) or all(
            matches(host, set(each) - {"*"}) for each in self.allowed
        )
        found = [
            str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        ]
        for address in map(_parse_address, found):
            if _is_local(address):
                raise Refused(host, port, "local")
            is_private = not self.has_intranet and any(address in each for each in _INTERNAL)
            if not is_named and (is_private or _is_own(address)):
                raise Refused(host, port, "internal")
        return found


def _parse_address(text: str) -> Address:
    """Parse an address, and unwrap an IPv4 address that is written as IPv6."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def _is_local(address: Address) -> bool:
    is_this_host = address.is_loopback or address.packed[0] == 0
    return is_this_host or address.is_link_local or address.is_multicast


def _is_own(address: Address) -> bool:
    import psutil

    return any(
        _parse_address(each.address) == address
        for interface in psutil.net_if_addrs().values()
        for each in interface
        if each.family in (socket.AF_INET, socket.AF_INET6)
    )
