"""Opening things in other namespaces. A process can't come back from one, so a fork goes there."""

import fcntl
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from sandbox.confinement.programs.kernel import call

MOUNTS, USERS, _NETWORK = 0x20000, 0x10000000, 0x40000000
_NETWORK_OF_SOCKET, _OWNER_OF_NAMESPACE = 0x894C, 0xB701
_MOST_DESCRIPTORS = 2


def opened_in_fork(action: Callable[[], list[int]]) -> list[int]:
    """Run `action` in a fork, and return the descriptors that it opened, or raise `OSError`."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if (child := os.fork()) == 0:  # it takes no lock that another thread could have held
                try:
                    socket.send_fds(theirs, [b"opened"], action())
                except OSError as error:
                    theirs.send(os.fsencode(str(error)))
                finally:
                    os._exit(0)
        message, descriptors, *_ = socket.recv_fds(ours, 300, _MOST_DESCRIPTORS)
    threading.Thread(target=_reap, args=(child,), daemon=True).start()  # its end takes a while
    if not descriptors:
        raise OSError(message.decode(errors="replace") or "our helper process was ended")
    for each in descriptors:
        os.set_inheritable(each, False)
    return descriptors


def _reap(child: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(child, 0)


def socket_beside(other: socket.socket, family: int) -> socket.socket:
    """Return a new TCP socket in the network to which `other` belongs."""

    def make() -> list[int]:
        network = fcntl.ioctl(other.fileno(), _NETWORK_OF_SOCKET)
        owner = fcntl.ioctl(network, _OWNER_OF_NAMESPACE)
        if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
            call("setns", owner, USERS)
        call("setns", network, _NETWORK)
        return [socket.socket(family).detach()]

    if other.fileno() < 0:
        raise ConnectionRefusedError("The private network has ended.")
    return socket.socket(fileno=opened_in_fork(make)[0])
