"""Ten ports for each running job."""

import itertools
import os
import socket
import zlib
from functools import cache

from orchestrator.errors import SidebranchError
from orchestrator.jobs.home import Home
from sandbox.system.locks import try_acquire

_SIZE = 10
JOB_PORTS = range(20_000, 32_760)  # below the ports that the system hands out
_BLOCKS = JOB_PORTS[::_SIZE]


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


@cache
def claim_ports(home: Home, job_id: str) -> int:
    """Claim ten ports for this process, and return the first. A job gets its own if free."""
    offset = zlib.crc32(job_id.encode()) % len(_BLOCKS)
    for first in itertools.chain(_BLOCKS[offset:], _BLOCKS[:offset]):
        if (lock := try_acquire(home.folder("ports") / str(first))) is not None:
            if all(map(is_free, range(first, first + _SIZE))):
                return first
            os.close(lock)
    message = "No ten ports in a row are free from 20000 to 32759. End some servers."
    raise SidebranchError("LIMIT_EXCEEDED", message)
