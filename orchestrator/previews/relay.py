"""The address that a person opens. It passes bytes on to the app, and notes when it was used."""

import re
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# An open tab keeps a WebSocket talking for ever, so only a request counts as use.
_REQUEST = re.compile(rb"[A-Z]{3,7} /")


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, port: int, connect: Callable[[], socket.socket]) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.connect, self.used_at = connect, time.monotonic()

    @contextmanager
    def serving(self) -> Iterator[None]:
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()
            self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        self.server.used_at = time.monotonic()
        with suppress(OSError), self.server.connect() as app:
            for each in (app, self.request):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asking = threading.Thread(target=self._copy, args=(self.request, app), daemon=True)
            asking.start()
            self._copy(app, self.request)
            asking.join()

    def _copy(self, source: socket.socket, destination: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if source is self.request and _REQUEST.match(data):
                    self.server.used_at = time.monotonic()
                destination.sendall(data)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_WR)
