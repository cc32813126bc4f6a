"""The small detached process that each job has. It imports only the standard library.

It holds the caller's environment, so that keys never reach the disk, and waits for the job's turn.
Its child, the runner, does the work. If either dies, the other ends the job's processes.
"""

import os
import select
import socket
import subprocess
import sys
from pathlib import Path

from orchestrator.jobs.database import connect
from orchestrator.jobs.home import Home
from orchestrator.tasks import queue
from orchestrator.tasks.handover import Handover
from sandbox.system.process import adopt_orphans, end_descendants, python_command

_LOOK_AGAIN_SECONDS = 5  # a job that dies frees its slot without ringing


class _Runner:
    def __init__(self, home: Home) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            descriptor = theirs.fileno()
            command = python_command("orchestrator.tasks.runner", str(home.root), str(descriptor))
            self.process = subprocess.Popen(command, pass_fds=[descriptor])

    def dismiss(self) -> None:
        self.process.kill()
        self.process.wait()
        self.channel.close()

    def wait(self) -> int:
        while True:
            pid, status = os.wait()  # orphans that we adopted end here too
            if pid == self.process.pid:
                self.process.returncode = os.waitstatus_to_exitcode(status)
                return self.process.returncode


def supervise(home: Home, channel: socket.socket) -> None:
    adopt_orphans()
    # Without a job yet, use the time: the runner's imports are most of a start.
    runner = None if select.select([channel], [], [], 0)[0] else _Runner(home)
    job = Handover.receive(channel)
    if job is None:
        if runner:
            runner.dismiss()
        return

    doorbell = queue.open_doorbell(home, job.job_id)
    database = connect(home)
    while not queue.take_turn(database, home, job.job_id, job.max_running):
        if runner:
            runner.dismiss()  # a waiting job stays small
            runner = None
        select.select([doorbell], [], [], _LOOK_AGAIN_SECONDS)
        queue.has_rung(doorbell)
    database.close()

    if runner is None or runner.process.poll() is not None:
        runner = _Runner(home)
    job.send(runner.channel)
    if runner.wait() != 0:
        end_descendants()
        os.close(job.lock)
        home.signal_change()  # whoever looks next gathers the work


if __name__ == "__main__":
    supervise(Home(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))
