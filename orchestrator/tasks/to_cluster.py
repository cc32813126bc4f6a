"""The seam to the cluster. Nothing of it loads until a job asks for it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord
from sandbox.system.locks import try_acquire
from sandbox.system.process import spawn_detached


def require_cluster_extra() -> None:
    if find_spec("temporalio") is None:
        message = 'The cluster needs an extra that is not installed. Install "sidebranch[cluster]".'
        raise SidebranchError("CLUSTER_UNAVAILABLE", message)


@contextmanager
def sent_to_cluster(context: Context, job: JobRecord) -> Iterator[None]:
    """Store the job inside this block; if that fails, it is taken back."""
    require_cluster_extra()
    from orchestrator.cluster.sending import sending

    with sending(context, job, waits=bool(job.after) and not job.has_begun):
        yield
    ensure_follower(context.home)


def ensure_follower(home: Home) -> None:
    if find_spec("temporalio") and (lock := try_acquire(home.job_lock("follower"))) is not None:
        try:
            arguments = (str(home.root), str(lock))
            spawn_detached("orchestrator.cluster.follower", *arguments, pass_fds=[lock])
        finally:
            os.close(lock)
