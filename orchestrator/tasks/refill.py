"""Making spare worktrees for the next jobs, in the background and at the lowest priority."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox.git.client import GitError
from sandbox.git.repository import Repository
from sandbox.system.process import spawn_detached, take_lowest_priority
from sandbox.worktree.spare import refill_spare, reserve_spare
from sandbox.worktree.write_files import has_own_filters

if TYPE_CHECKING:
    from orchestrator.runs.run_context import RunContext

# A short job's review and merge go first. Priority alone does not see to that, since Linux may
# share the processors by session, and each git has a session of its own.
_PAUSE_SECONDS = 2


def start_refill(run_context: "RunContext") -> None:
    from orchestrator.checkouts.supply import wants_spares
    from orchestrator.jobs.workspace import spares_folder
    from orchestrator.tasks.ahead import start_setting_up

    job, spares = run_context.job, spares_folder(run_context.job.worktree_root)
    if not (run_context.settings.spare_worktrees and job.source and job.has_begun):
        return
    with suppress(GitError, OSError):  # the next job then makes its own worktree
        if wants_spares(run_context.settings, job) and start_setting_up(run_context.home, job):
            return
        if (lock := reserve_spare(job.repository, spares, job.source)) is None:
            return
        with open(lock, "rb"):
            # A spare is checked out unconfined, and a filter may be a script that a job wrote.
            if not (job.confined and has_own_filters(job.repository)):
                arguments = map(str, (job.lineage.base, job.common_dir, spares, job.source))
                spawn_detached("orchestrator.tasks.refill", *arguments, pass_fds=[lock])


if __name__ == "__main__":
    take_lowest_priority()
    time.sleep(_PAUSE_SECONDS)
    common_dir, spares, source = map(Path, sys.argv[2:])
    refill_spare(Repository(common_dir), spares, sys.argv[1], source)
