"""The ways out of a private network, an HTTP proxy and a relay for each open port, and a way in.

Their sockets listen inside, and threads of this process serve them from outside.
"""

import re
import selectors
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import BufferedReader
from itertools import count

from sandbox.confinement.allowed_hosts import Destinations, Refused, is_loopback
from sandbox.confinement.namespaces import socket_beside
from sandbox.confinement.policy import PrivateNetwork
from sandbox.confinement.users_proxy import is_direct, proxy_for

_FIRST_PROXY_PORT = 3128
_MOST_CONNECTIONS = 200  # each takes two descriptors of the job's runner
_MOST_REFUSALS = 100
_CHUNK_BYTES = 1 << 15
_HEAD_BYTES = 1 << 16
_CONNECT_SECONDS = 20
_HOST = r"(?P<authority>(?P<host>[\w.-]{1,253}|\[[\da-f:.]+\])(?::(?P<port>\d{1,5}))?)"
_TUNNEL = re.compile(rf"CONNECT {_HOST} HTTP/1\.[01]", re.ASCII | re.IGNORECASE)
_REQUEST = re.compile(
    rf"(?P<method>[A-Z-]+) http://(?:[^\s/@]*@)?{_HOST}(?P<path>[/?]\S*)?"
    r" (?P<version>HTTP/1\.[01])",
    re.ASCII | re.IGNORECASE,
)
_NOT_PASSED_ON = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class Gateway:
    """`refused` lists what it has turned away. `env` has the user's own proxy, if any."""

    def __init__(self, destinations: Destinations, env: Mapping[str, str]) -> None:
        self.refused: list[Refused] = []
        self.destinations, self._env = destinations, env
        self._port = next(n for n in count(_FIRST_PROXY_PORT) if n not in destinations.ports)
        self._services = {self._port: self._proxy} | {
            port: partial(self._relay, port) for port in destinations.ports
        }
        self._channel, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._inside: socket.socket | None = None
        self.network = PrivateNetwork(self._theirs.fileno(), len(self._services))

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Those that send the programs of `env` here."""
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
        """To a port of the latest command's loopback. Raises `OSError` while nothing listens."""
        if (inside := self._inside) is None:
            raise ConnectionRefusedError("No command has started in the private network.")
        for family in dict.fromkeys((socket.AF_INET, inside.family)):
            address = "127.0.0.1" if family == socket.AF_INET else "::1"
            with ExitStack() as failed:
                server = failed.enter_context(socket_beside(inside, family))
                if server.connect_ex((address, port)) == 0:
                    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    failed.pop_all()
                    return server
        raise ConnectionRefusedError(f"Nothing listens on port {port} of the private network.")

    @contextmanager
    def exposing(self, port: int) -> Iterator[None]:
        """Relay this machine's 127.0.0.1:`port` to the same port inside."""

        def relay(client: socket.socket, reader: BufferedReader) -> None:
            with self.connect(port) as server:
                _exchange(client, _stream(reader), server)

        def serve() -> None:
            with selectors.DefaultSelector() as selector:
                for each in (listener, woken):
                    selector.register(each, selectors.EVENT_READ)
                while all(key.fileobj is listener for key, _ in selector.select()):
                    _accept(listener, relay, room)

        room = threading.Semaphore(_MOST_CONNECTIONS)
        waker, woken = socket.socketpair()
        with waker, woken, socket.create_server(("127.0.0.1", port)) as listener:
            listener.setblocking(False)
            (thread := threading.Thread(target=serve, daemon=True)).start()
            try:
                yield
            finally:
                waker.send(b".")
                room.release()  # in case it waits for room
                thread.join()

    def _serve(self) -> None:
        room = threading.Semaphore(_MOST_CONNECTIONS)
        with self._channel, selectors.DefaultSelector() as selector, ExitStack() as listeners:
            selector.register(self._channel, selectors.EVENT_READ)
            while True:
                for key, _ in selector.select():
                    if key.data:
                        _accept(*key.data)
                        continue
                    message, numbers, *_ = socket.recv_fds(self._channel, 1, self.network.sockets)
                    if not message:
                        return
                    answer = "listening"
                    sockets = [listeners.enter_context(socket.socket(fileno=n)) for n in numbers]
                    try:
                        for each, (port, serve) in zip(
                            sockets, self._services.items(), strict=True
                        ):
                            _listen(each, port)
                            selector.register(each, selectors.EVENT_READ, (each, serve, room))
                        self._inside = sockets[0]
                    except (OSError, ValueError) as error:
                        answer = str(error)
                    with suppress(OSError):
                        self._channel.send(answer.encode())

    def _relay(self, port: int, client: socket.socket, reader: BufferedReader) -> None:
        with _connect(self.destinations.addresses("localhost", port), port) as server:
            _exchange(client, _stream(reader), server)

    def _proxy(self, client: socket.socket, reader: BufferedReader) -> None:
        first, *headers = _read_head(reader)
        tunnel = _TUNNEL.fullmatch(first)
        if not (request := tunnel or _REQUEST.fullmatch(first)) or int(request["port"] or 0) >> 16:
            return _answer(client, "400 Bad Request", "Send CONNECT, or an http:// address.")
        host = request["host"].strip("[]").rstrip(".").lower()
        port = int(request["port"] or (443 if tunnel else 80))
        try:
            server, login = self._open(host, port, "https" if tunnel else "http")
        except Refused as refusal:
            if len(self.refused) < _MOST_REFUSALS:
                self.refused.append(refusal.with_traceback(None))
            return _answer(client, "403 Forbidden", f"This job may not reach {host}:{port}.")
        except (OSError, ValueError) as error:
            return _answer(client, "502 Bad Gateway", f"{host}:{port} can't be reached: {error}")
        authority, sent = request["authority"], _stream(reader)
        with server:
            if tunnel and login is None:
                client.sendall(_head("HTTP/1.1 200 Connection established"))
            elif tunnel:
                server.sendall(_head(first, f"Host: {authority}", *login or ()))
                with server.makefile("rb", buffering=0) as reply:
                    status, *fields = _read_head(reply)
                client.sendall(_head(status, *fields))
                if not re.match(r"\S+ 2", status):  # or the job could ask it for any other host
                    return None
            else:
                path = "/" + (request["path"] or "").removeprefix("/")
                target = path if login is None else f"http://{authority}{path}"
                kept = [each for each in headers if _field(each)[0] not in _NOT_PASSED_ON]
                line = f"{request['method']} {target} {request['version']}"
                ours = (f"Host: {authority}", "Connection: close", *(login or ()))
                server.sendall(_head(line, *ours, *kept))
                sent = _body(reader, dict(map(_field, kept)))
            _exchange(client, sent, server)

    def _open(
        self, host: str, port: int, scheme: str
    ) -> tuple[socket.socket, tuple[str, ...] | None]:
        """A connection to the host; or to the user's proxy, with the headers for that."""
        is_near = is_loopback(host) or is_direct(self._env, host, port)
        if not (proxy := None if is_near else proxy_for(self._env, scheme)):
            return _connect(self.destinations.addresses(host, port), port), None
        with suppress(socket.gaierror):  # behind a proxy, often only that can look names up
            self.destinations.addresses(host, port)
        return _connect([proxy.host], proxy.port), proxy.headers


def _accept(listener: socket.socket, serve: Callable[..., None], room: threading.Semaphore) -> None:
    def run(client: socket.socket) -> None:
        try:
            with suppress(OSError, ValueError), client, client.makefile("rb") as reader:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                serve(client, reader)
        finally:
            room.release()

    room.acquire()
    try:
        threading.Thread(target=run, args=(listener.accept()[0],), daemon=True).start()
    except (OSError, RuntimeError):
        room.release()


def _listen(listener: socket.socket, port: int) -> None:
    """On every address, since that network has only its loopback."""
    listener.set_inheritable(False)
    listener.setblocking(False)
    if listener.family == socket.AF_INET6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    listener.bind(("", port))
    listener.listen(socket.SOMAXCONN)


def _connect(addresses: list[str], port: int) -> socket.socket:
    faults = []
    for address in addresses:
        try:
            server = socket.create_connection((address, port), _CONNECT_SECONDS)
        except OSError as error:
            faults.append(error)
        else:
            server.settimeout(None)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server
    raise faults[0]


def _read_head(reader: BufferedReader | socket.SocketIO) -> list[str]:
    lines, room = [], _HEAD_BYTES
    while (line := reader.readline(room)) not in (b"\r\n", b"\n"):
        text, room = line.decode("latin-1").rstrip("\r\n"), room - len(line)
        if not line.endswith(b"\n") or "\r" in text:
            raise ValueError("no HTTP head")
        lines.append(text)
    return lines


def _field(header: str) -> tuple[str, str]:
    name, _, value = header.lower().partition(":")
    return name.strip(), value.strip()


def _head(*lines: str) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _answer(client: socket.socket, status: str, text: str) -> None:
    body = f"sidebranch: {text}\n".encode()
    fields = ("Content-Type: text/plain", f"Content-Length: {len(body)}", "Connection: close")
    client.sendall(_head(f"HTTP/1.1 {status}", *fields) + body)
    client.shutdown(socket.SHUT_WR)
    client.settimeout(_CONNECT_SECONDS)
    while client.recv(_CHUNK_BYTES):  # closing on unread data would lose the answer
        pass


def _stream(reader: BufferedReader, size: float = float("inf")) -> Iterator[bytes]:
    while size > 0 and (chunk := reader.read1(int(min(size, _CHUNK_BYTES)))):
        size -= len(chunk)
        yield chunk


def _body(reader: BufferedReader, fields: Mapping[str, str]) -> Iterator[bytes]:
    """Of one request, as the next could be for another host. It ends when that begins."""
    if "transfer-encoding" in fields:
        while size := int(reader.readline(_HEAD_BYTES).partition(b";")[0], 16):
            yield b"%x\r\n" % size
            yield from _stream(reader, size + 2)
        yield _head("0", *_read_head(reader))
    else:
        yield from _stream(reader, int(fields.get("content-length", 0)))
    reader.read1(_CHUNK_BYTES)


def _exchange(client: socket.socket, sent: Iterable[bytes], server: socket.socket) -> None:
    """Until both have finished."""

    def send() -> None:
        try:
            for chunk in sent:
                server.sendall(chunk)
            server.shutdown(socket.SHUT_WR)
        except (OSError, ValueError):
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    try:
        while chunk := server.recv(_CHUNK_BYTES):
            client.sendall(chunk)
        client.shutdown(socket.SHUT_WR)
    except OSError:
        for each in (client, server):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
    sender.join()
