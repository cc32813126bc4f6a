"""The first program in a private network. Its sockets belong there, whoever holds them.

CHANNEL COUNT COMMAND...
"""

import _socket
import sys

from sandbox.confinement.programs.become import become


def _new_socket() -> _socket.socket:
    try:
        return _socket.socket(_socket.AF_INET6)
    except OSError:
        return _socket.socket(_socket.AF_INET)


def main(descriptor: str, count: str, *argv: str) -> None:
    channel = _socket.socket(fileno=int(descriptor))
    sockets = [_new_socket() for _ in range(int(count))]
    numbers = b"".join(each.fileno().to_bytes(4, sys.byteorder) for each in sockets)
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
    if (answer := channel.recv(1000)) != b"listening":
        sys.exit(f"The job's private network could not be set up: {answer.decode()}")
    channel.close()
    become(list(argv))
