"""Making the next job's spare worktree, in the background and at the lowest priority."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox.files import has_own_filters
from sandbox.git import GitError
from sandbox.process import spawn_detached
from sandbox.repository import Repository
from sandbox.spare import refill_spare, wants_spare

if TYPE_CHECKING:
    from orchestrator.running.site import Site


def start_refill(site: "Site") -> None:
    from orchestrator.jobs.workspace import spares_folder

    job, spares = site.job, spares_folder(site.job.worktree_root)
    if not (site.settings.spare_worktrees and job.source and job.has_begun):
        return
    with suppress(GitError, OSError):  # the next job then makes its own worktree
        wanted = wants_spare(job.repository, spares, job.source)
        # A spare is checked out unconfined, and a filter may be a script that a job wrote.
        if wanted and not (job.confined and has_own_filters(job.repository)):
            places = map(str, (job.common_dir, spares, job.source))
            spawn_detached("orchestrator.running.refill", job.lineage.base, *places)


if __name__ == "__main__":
    os.nice(19)
    common_dir, spares, source = map(Path, sys.argv[2:])
    refill_spare(Repository(common_dir), spares, sys.argv[1], source)
