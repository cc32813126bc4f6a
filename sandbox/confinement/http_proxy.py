"""The HTTP proxy by which a private network goes out."""

import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import h11

from sandbox.confinement.allowed_hosts import Refused, is_loopback
from sandbox.confinement.gateway import Gateway
from sandbox.confinement.users_proxy import Header, UsersProxy, bypasses_proxy, proxy_for
from sandbox.system import tcp

_MAX_REFUSALS = 100
_MAX_HEAD_BYTES = 1 << 16
_REASONS = {400: "Bad Request", 403: "Forbidden", 502: "Bad Gateway"}
_HOST = r"(?P<authority>(?P<host>[\w.-]{1,253}|\[[\da-f:.]+\])(?::(?P<port>\d{1,5}))?)"
_TUNNEL_TARGET = re.compile(_HOST, re.ASCII | re.IGNORECASE)
_URL_TARGET = re.compile(rf"http://(?:[^/@]*@)?{_HOST}(?P<path>[/?].*)?", re.ASCII | re.IGNORECASE)
_NOT_FORWARDED = {
    b"host",
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
}


def serve_request(gateway: Gateway, client: socket.socket) -> None:
    """Serve one proxy request: a CONNECT tunnel, or a request for an http:// URL."""
    parser = h11.Connection(h11.SERVER, _MAX_HEAD_BYTES)
    try:
        request = _next_event(parser, client)
    except ConnectionError as error:
        return _refuse(client, 400, f"The request is not valid HTTP: {error}")
    if not isinstance(request, h11.Request):
        return None
    is_tunnel = request.method == b"CONNECT"
    target = (_TUNNEL_TARGET if is_tunnel else _URL_TARGET).fullmatch(request.target.decode())
    if not target or int(target["port"] or 0) >> 16:
        return _refuse(client, 400, "Send CONNECT, or an http:// address.")
    host, authority = target["host"].strip("[]").rstrip(".").lower(), target["authority"]
    port = int(target["port"] or (443 if is_tunnel else 80))
    try:
        server, proxy = _open(gateway, host, port, "https" if is_tunnel else "http")
    except Refused as refusal:
        if len(gateway.refused) < _MAX_REFUSALS:
            gateway.refused.append(refusal.with_traceback(None))
        return _refuse(client, 403, f"This job may not reach {host}:{port}.")
    except (OSError, ValueError) as error:
        return _refuse(client, 502, f"{host}:{port} can't be reached: {error}")
    headers = [(b"Host", authority.encode()), *(proxy.headers if proxy else ())]
    with server:
        if not is_tunnel:
            url = f"http://{authority}" * bool(proxy) + "/"
            url += (target["path"] or "").removeprefix("/")
            return tcp.relay(client, server, _forwarded(parser, client, request, url, headers))
        status, early = _ask_for_tunnel(server, authority, headers) if proxy else (200, b"")
        if status // 100 != 2:  # relaying now would let the job ask it for any other host
            return _refuse(client, status, f"Your proxy refused to connect to {host}:{port}.")
        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n" + early)
        tcp.relay(client, server, chain([parser.trailing_data[0]], tcp.received(client)))


def _open(
    gateway: Gateway, host: str, port: int, scheme: str
) -> tuple[socket.socket, UsersProxy | None]:
    """Connect to an allowed host, or to the user's proxy for it, which is then returned too."""
    is_direct = is_loopback(host) or bypasses_proxy(gateway.env, host, port)
    if not (proxy := None if is_direct else proxy_for(gateway.env, scheme)):
        return tcp.connect(gateway.destinations.addresses(host, port), port), None
    with suppress(socket.gaierror):  # behind a proxy, often only that can look names up
        gateway.destinations.addresses(host, port)
    return tcp.connect([proxy.host], proxy.port), proxy


def _next_event(parser: h11.Connection, peer: socket.socket) -> object:
    """Read the next part of an HTTP message. Raise `ConnectionError` if it is malformed."""
    try:
        while (event := parser.next_event()) is h11.NEED_DATA:
            parser.receive_data(peer.recv(tcp.CHUNK_BYTES))
    except h11.RemoteProtocolError as error:
        raise ConnectionError(error) from error
    return event


def _ask_for_tunnel(
    proxy: socket.socket, authority: str, headers: list[Header]
) -> tuple[int, bytes]:
    """Send CONNECT to the user's proxy. Return its status, and the bytes that came after."""
    parser = h11.Connection(h11.CLIENT, _MAX_HEAD_BYTES)
    proxy.sendall(parser.send(h11.Request(method="CONNECT", target=authority, headers=headers)))
    response = _next_event(parser, proxy)
    status = response.status_code if isinstance(response, h11.Response) else 502
    return status, parser.trailing_data[0]


def _forwarded(
    parser: h11.Connection,
    client: socket.socket,
    request: h11.Request,
    url: str,
    headers: list[Header],
) -> Iterator[bytes]:
    """Yield the client's request as it goes out. A second is never sent: its host may differ.

    The response is relayed as it is, so the request keeps its HTTP version, which h11 can't write.
    """
    is_chunked = b"transfer-encoding" in dict(request.headers)
    dropped = _NOT_FORWARDED | ({b"content-length"} if is_chunked else set())
    kept = (each for each in request.headers.raw_items() if each[0].lower() not in dropped)
    line = b"%b %b HTTP/%b" % (request.method, url.encode(), request.http_version)
    yield _head(line, [*headers, (b"Connection", b"close"), *kept])
    while isinstance(event := _next_event(parser, client), h11.Data):
        yield b"%x\r\n%b\r\n" % (len(event.data), event.data) if is_chunked else bytes(event.data)
    if is_chunked and isinstance(event, h11.EndOfMessage):
        yield _head(b"0", event.headers.raw_items())
    if not parser.trailing_data[0]:
        client.recv(tcp.CHUNK_BYTES)  # some servers drop a request whose sender has shut down early


def _head(first_line: bytes, headers: Iterable[Header]) -> bytes:
    return b"\r\n".join([first_line, *map(b": ".join, headers), b"", b""])


def _refuse(client: socket.socket, status: int, text: str) -> None:
    body = f"sidebranch: {text}\n".encode()
    headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body))]
    line = f"HTTP/1.1 {status} {_REASONS.get(status, 'Refused')}".encode()
    client.sendall(_head(line, [*headers, (b"Connection", b"close")]) + body)
    client.shutdown(socket.SHUT_WR)
    client.settimeout(tcp.CONNECT_SECONDS)
    for _ in tcp.received(client):  # closing on unread data would lose the answer
        pass
