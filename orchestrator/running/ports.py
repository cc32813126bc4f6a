"""Ten ports for each running job."""

import socket
import sqlite3
import zlib
from collections.abc import Container

from orchestrator.errors import SidebranchError

_SIZE = 10
_BLOCKS = range(20_000, 32_760, _SIZE)  # below the ports that the system hands out


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def choose_ports(job_id: str, taken: Container[int]) -> int:
    """The first of the ten. A job gets the same ones again while they are free."""
    offset = zlib.crc32(job_id.encode()) % len(_BLOCKS)
    for first in (*_BLOCKS[offset:], *_BLOCKS[:offset]):
        if first not in taken and all(map(_is_free, range(first, first + _SIZE))):
            return first
    message = "No ten ports in a row are free from 20000 to 32759. End some servers."
    raise SidebranchError("LIMIT_EXCEEDED", message)


def free_ports(database: sqlite3.Connection, job_id: str) -> int:
    return choose_ports(job_id, {port for (port,) in database.execute("SELECT port FROM queue")})
