"""Asks the server of `forks.py` for a fork. As a script, it stands in for that fork until it ends.

Its imports are few, since it starts for every command.
"""

import marshal
import os
import signal
import socket
import sys

FOLDER = "TEST_FORK_SERVER"


def ask(argv, cwd, descriptors):
    """Return the fork's process id, and a connection on which it sends its exit status.

    `descriptors` maps each number in the fork to a number here.
    """
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"{os.environ[FOLDER]}/socket")
    socket.send_fds(connection, [b"."], list(descriptors.values()))
    connection.sendall(marshal.dumps((argv, dict(os.environ), cwd, list(descriptors))))
    connection.shutdown(socket.SHUT_WR)
    pid = int.from_bytes(connection.recv(4))
    assert pid, "the fork server has died"
    return pid, connection


def receive(connection):
    """Return the request that `ask` sent, and its descriptors."""
    descriptors = socket.recv_fds(connection, 1, 64)[1]
    with connection.makefile("rb") as request:
        return marshal.loads(request.read()), descriptors


if __name__ == "__main__":
    pid, connection = ask(sys.argv[1:], os.getcwd(), {0: 0, 1: 1, 2: 2})
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os.kill(pid, number))
    status = connection.recv(4)
    connection.recv(1)  # until it has gone, and its locks with it
    os._exit(int.from_bytes(status) if status else 128 + signal.SIGKILL)
