"""Giving a job, and its liveness lock, to a process that was started ahead of it."""

import os
import socket
from typing import NamedTuple


class Handover(NamedTuple):
    job_id: str
    max_running: int
    lock: int

    def send(self, channel: socket.socket) -> None:
        socket.send_fds(channel, [f"{self.job_id} {self.max_running}".encode()], [self.lock])

    @classmethod
    def receive(cls, channel: socket.socket) -> "Handover | None":
        """None if the sender went away without a job for us."""
        message, descriptors, _, _ = socket.recv_fds(channel, 64, 1)
        if not message:
            return None
        os.set_inheritable(descriptors[0], False)
        job_id, max_running = message.decode().split()
        return cls(job_id, int(max_running), descriptors[0])
