"""Starting supervisors, also ahead of need. Standard library only, so that one can start early."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from orchestrator.jobs.home import Home
from orchestrator.tasks.queue import Handover
from sandbox.system.locks import acquire
from sandbox.system.process import spawn_detached

if TYPE_CHECKING:
    from orchestrator.jobs.records import JobRecord

# Lets the start that took the last standby have the processors first.
_REFILL_DELAY_SECONDS = 1.5


class Supervisor:
    """A supervisor process with no task yet. It exits if its channel closes before it gets one."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.environment = dict(os.environ)
        self.channel, theirs = socket.socketpair()
        with theirs:
            descriptor = theirs.fileno()
            self.pid = spawn_detached(
                "orchestrator.tasks.supervisor",
                str(home.root),
                str(descriptor),
                pass_fds=[descriptor],
            )

    def is_usable(self) -> bool:
        with suppress(BlockingIOError):
            self.channel.recv(1, socket.MSG_DONTWAIT)
            return False  # it never writes, so it has died
        return self.environment == dict(os.environ)

    @contextmanager
    def taking(
        self, task_id: str, kind: str, max_running: int = 0, note: bytes = b""
    ) -> Iterator[None]:
        """Hand a task over when the block ends. Store it in the block, so it never looks dead.

        `note` is for whoever finds its lock with no row.
        """
        with open(acquire(self._home.liveness_lock(task_id)), "rb") as lock:
            os.write(lock.fileno(), note)
            yield
            with suppress(ConnectionError):  # then the task is found interrupted
                Handover(task_id, kind, max_running, lock.fileno()).send(self.channel)

    def taking_job(self, job: "JobRecord", max_running: int) -> AbstractContextManager[None]:
        job.supervisor_pid = self.pid
        return self.taking(job.id, "job", max_running, os.fsencode(job.common_dir))


class Launcher:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._guard = threading.Lock()
        self._is_warm = False
        self._standby: Supervisor | None = None
        self._refill: threading.Timer | None = None

    @contextmanager
    def supervisor(self) -> Iterator[Supervisor]:
        with self._guard:
            supervisor, self._standby = self._standby, None
        if supervisor and not supervisor.is_usable():
            supervisor.channel.close()
            supervisor = None
        supervisor = supervisor or Supervisor(self._home)
        with supervisor.channel:
            try:
                yield supervisor
            finally:
                self._refill_soon()

    def start_standby(self) -> None:
        """Start the next task's processes now, so that they load while the caller does."""
        with suppress(OSError):
            self._standby = self._standby or Supervisor(self._home)

    @contextmanager
    def warm(self) -> Iterator[None]:
        self._is_warm = True
        self._refill_soon()
        try:
            yield
        finally:
            with self._guard:
                self._is_warm = False
                if self._standby:
                    self._standby.channel.close()
                    self._standby = None

    def _refill_soon(self) -> None:
        with self._guard:
            if self._refill:
                self._refill.cancel()
            if self._is_warm:
                self._refill = threading.Timer(_REFILL_DELAY_SECONDS, self._refill_now)
                self._refill.daemon = True
                self._refill.start()

    def _refill_now(self) -> None:
        with self._guard:
            if self._is_warm:
                self.start_standby()


@cache
def launcher_for(home: Home) -> Launcher:
    """Return this process's one launcher for a state folder."""
    return Launcher(home)
