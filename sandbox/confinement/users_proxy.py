"""The proxy that the user's own variables name, through which ours goes out."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

Header = tuple[bytes, bytes]


class UsersProxy(NamedTuple):
    host: str
    port: int
    headers: tuple[Header, ...]


def _variable(env: Mapping[str, str], name: str) -> str:
    return env.get(name) or env.get(name.upper(), "")


def proxy_for(env: Mapping[str, str], scheme: str) -> UsersProxy | None:
    """Return the user's proxy for `scheme`. Raise `ValueError` if it is not an http:// proxy."""
    name = next((each for each in (f"{scheme}_proxy", "all_proxy") if _variable(env, each)), None)
    if name is None:
        return None
    url = _variable(env, name)
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            header = (b"Proxy-Authorization", b"Basic " + base64.b64encode(login))
            return UsersProxy(parts.hostname, parts.port or 80, (header,) if parts.username else ())
    raise ValueError(f"{name.upper()} is not an http:// proxy")  # its value may hold a password


def bypasses_proxy(env: Mapping[str, str], host: str, port: int) -> bool:
    """Return whether NO_PROXY covers the host. urllib's version costs megabytes of imports."""
    for entry in _variable(env, "no_proxy").lower().replace(",", " ").split():
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry, strict=False):
                return True
        name = entry.removesuffix(f":{port}").lstrip("*.")
        if entry == "*" or host == name or host.endswith(f".{name}"):
            return True
    return False
