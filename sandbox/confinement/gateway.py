"""The gateway of a private network: an HTTP proxy and open ports going out, a relay coming in.

Its sockets listen inside the network, and threads of this process serve them from outside.
"""

import re
import socket
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from itertools import chain, count

import h11

from sandbox.confinement.allowed_hosts import Destinations, Refused, is_loopback
from sandbox.confinement.namespaces import socket_beside
from sandbox.confinement.policy import PrivateNetwork
from sandbox.confinement.users_proxy import Header, UsersProxy, bypasses_proxy, proxy_for
from sandbox.system import tcp

_FIRST_PROXY_PORT = 3128
_MAX_REFUSALS = 100
_MAX_HEAD_BYTES = 1 << 16
_CONNECT_SECONDS = 20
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


class Gateway:
    """Serves one private network, and lists in `refused` the requests that it turned away.

    `env` names the user's own proxy, if any.
    """

    def __init__(self, destinations: Destinations, env: Mapping[str, str]) -> None:
        self.refused: list[Refused] = []
        self.destinations, self._env = destinations, env
        self._port = next(n for n in count(_FIRST_PROXY_PORT) if n not in destinations.ports)
        self._handlers: dict[int, tcp.ConnectionHandler] = {
            port: partial(self._relay_out, port) for port in destinations.ports
        }
        self._handlers[self._port] = self._proxy
        self._channel, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._inside: socket.socket | None = None
        self.network = PrivateNetwork(self._theirs.fileno(), len(self._handlers))

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `env`, so that programs use this proxy."""
        url = f"http://127.0.0.1:{self._port}"
        common = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
        common["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0"
        java = [
            env.get("JAVA_TOOL_OPTIONS", ""),
            "-Daether.connector.http.useSystemProperties=true",
        ]
        for scheme in ("http", "https"):
            java += [f"-D{scheme}.proxyHost=127.0.0.1", f"-D{scheme}.proxyPort={self._port}"]
        return {
            **common,
            **{name.upper(): value for name, value in common.items()},
            "NODE_USE_ENV_PROXY": "1",
            "JAVA_TOOL_OPTIONS": " ".join(java).strip(),
        }

    def __enter__(self) -> "Gateway":
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._theirs:
            self._theirs.shutdown(socket.SHUT_RDWR)

    def connect(self, port: int) -> socket.socket:
        """Connect to a port inside the latest command's network, or raise `OSError`."""
        if (inside := self._inside) is None:
            raise ConnectionRefusedError("No command has started in the private network.")
        for family in dict.fromkeys((socket.AF_INET, inside.family)):
            address = "127.0.0.1" if family == socket.AF_INET else "::1"
            with ExitStack() as failed:
                server = failed.enter_context(socket_beside(inside, family))
                if server.connect_ex((address, port)) == 0:
                    failed.pop_all()
                    return server
        raise ConnectionRefusedError(f"Nothing listens on port {port} of the private network.")

    def exposing(self, port: int) -> AbstractContextManager[None]:
        """Relay this machine's 127.0.0.1:`port` to the same port inside."""

        def relay_in(client: socket.socket) -> None:
            with self.connect(port) as server:
                tcp.relay(client, server)

        return tcp.serving({socket.create_server(("127.0.0.1", port)): relay_in})

    def _serve(self) -> None:
        """Listen on the sockets that each starting command sends from inside its network."""
        with self._channel, ExitStack() as held:
            while True:
                message, numbers, *_ = socket.recv_fds(self._channel, 1, self.network.sockets)
                if not message:
                    return
                answer = "listening"
                sockets = [held.enter_context(socket.socket(fileno=n)) for n in numbers]
                try:
                    for each, port in zip(sockets, self._handlers, strict=True):
                        _listen(each, port)
                    handlers = dict(zip(sockets, self._handlers.values(), strict=True))
                    held.enter_context(tcp.serving(handlers))
                    self._inside = sockets[0]
                except (OSError, ValueError) as error:
                    answer = str(error)
                with suppress(OSError):
                    self._channel.send(answer.encode())

    def _relay_out(self, port: int, client: socket.socket) -> None:
        with _connect(self.destinations.addresses("localhost", port), port) as server:
            tcp.relay(client, server)

    def _proxy(self, client: socket.socket) -> None:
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
            server, proxy = self._open(host, port, "https" if is_tunnel else "http")
        except Refused as refusal:
            if len(self.refused) < _MAX_REFUSALS:
                self.refused.append(refusal.with_traceback(None))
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

    def _open(self, host: str, port: int, scheme: str) -> tuple[socket.socket, UsersProxy | None]:
        """Connect to an allowed host, or to the user's proxy for it, which is then returned too."""
        is_direct = is_loopback(host) or bypasses_proxy(self._env, host, port)
        if not (proxy := None if is_direct else proxy_for(self._env, scheme)):
            return _connect(self.destinations.addresses(host, port), port), None
        with suppress(socket.gaierror):  # behind a proxy, often only that can look names up
            self.destinations.addresses(host, port)
        return _connect([proxy.host], proxy.port), proxy


def _listen(listener: socket.socket, port: int) -> None:
    """Listen on every address, which is safe since that network has only its loopback."""
    listener.set_inheritable(False)
    if listener.family == socket.AF_INET6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    listener.bind(("", port))
    listener.listen(socket.SOMAXCONN)


def _connect(addresses: list[str], port: int) -> socket.socket:
    errors = []
    for address in addresses:
        try:
            server = socket.create_connection((address, port), _CONNECT_SECONDS)
        except OSError as error:
            errors.append(error)
        else:
            server.settimeout(None)
            return server
    raise errors[0]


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
    client.settimeout(_CONNECT_SECONDS)
    for _ in tcp.received(client):  # closing on unread data would lose the answer
        pass
