"""Serving TCP connections in threads, and relaying bytes between two sockets."""

import selectors
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

CHUNK_BYTES = 1 << 15
CONNECT_SECONDS = 20
_MAX_CONNECTIONS = 200  # each takes two descriptors of this process

ConnectionHandler = Callable[[socket.socket], None]


@contextmanager
def serving(handlers: Mapping[socket.socket, ConnectionHandler]) -> Iterator[None]:
    """Pass each connection of a listener to its handler, in a thread. Close the listeners after."""
    slots = threading.Semaphore(_MAX_CONNECTIONS)

    def handle(client: socket.socket, handler: ConnectionHandler) -> None:
        try:
            with suppress(OSError), client:
                client.setblocking(True)
                handler(client)
        finally:
            slots.release()

    def accept() -> None:
        while all(ready := [key.data for key, _ in selector.select()]):
            listener, handler = ready[0]
            slots.acquire()
            try:
                client = listener.accept()[0]
                threading.Thread(target=handle, args=(client, handler), daemon=True).start()
            except (OSError, RuntimeError):
                slots.release()

    with selectors.PollSelector() as selector, ExitStack() as sockets:
        waker, woken = map(sockets.enter_context, socket.socketpair())
        selector.register(woken, selectors.EVENT_READ)
        for listener, handler in handlers.items():
            sockets.enter_context(listener).setblocking(False)
            selector.register(listener, selectors.EVENT_READ, (listener, handler))
        (thread := threading.Thread(target=accept, daemon=True)).start()
        try:
            yield
        finally:
            waker.send(b".")
            slots.release()  # in case it waits for one
            thread.join()


def connect(addresses: list[str], port: int) -> socket.socket:
    """Connect to the first address that answers."""
    errors = []
    for address in addresses:
        try:
            server = socket.create_connection((address, port), CONNECT_SECONDS)
        except OSError as error:
            errors.append(error)
        else:
            server.settimeout(None)
            return server
    raise errors[0]


def received(source: socket.socket) -> Iterator[bytes]:
    """Yield what arrives on `source`, until its peer stops sending."""
    return iter(lambda: source.recv(CHUNK_BYTES), b"")


def relay(
    client: socket.socket, server: socket.socket, request: Iterable[bytes] | None = None
) -> None:
    """Copy bytes both ways until both sides finish. `request` replaces what the client sends."""

    def copy(chunks: Iterable[bytes], destination: socket.socket, *on_error: socket.socket) -> None:
        try:
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for chunk in chunks:
                destination.sendall(chunk)
            destination.shutdown(socket.SHUT_WR)
        except OSError:
            for each in on_error:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    # If sending fails, the client stays open: the server may have answered before it closed.
    arguments = (request or received(client), server, server)
    (sender := threading.Thread(target=copy, args=arguments, daemon=True)).start()
    copy(received(server), client, client, server)
    sender.join()
