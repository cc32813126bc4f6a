"""The address of a preview, which relays to the app and records when it was last used."""

import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from sandbox.system import tcp

# An open tab keeps a WebSocket talking for ever, so only a request counts as use.
_REQUEST = re.compile(rb"[A-Z]{3,7} /")


class Relay:
    def __init__(self, port: int, connect: Callable[[], socket.socket]) -> None:
        self._listener = socket.create_server(("127.0.0.1", port))
        self.server_address = self._listener.getsockname()
        self.connect, self.used_at = connect, time.monotonic()

    def serving(self) -> AbstractContextManager[None]:
        return tcp.serving({self._listener: self._forward})

    def _forward(self, client: socket.socket) -> None:
        def requests() -> Iterator[bytes]:
            for chunk in tcp.received(client):
                if _REQUEST.match(chunk):
                    self.used_at = time.monotonic()
                yield chunk

        self.used_at = time.monotonic()
        with self.connect() as app:
            tcp.relay(client, app, requests())
