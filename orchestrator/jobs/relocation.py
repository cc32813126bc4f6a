"""Following a repository that was moved or renamed, which we know again by our refs in it."""

from contextlib import suppress
from pathlib import Path

from orchestrator.jobs.store import Store, repository_key
from sandbox.git.client import GitError
from sandbox.git.repository import Repository


def follow_move(store: Store, repository: Repository) -> None:
    """Costs one query where the repository is already known."""
    new_key = repository_key(repository.common_dir)
    if store.database.execute("SELECT 1 FROM jobs WHERE repository = ?", (new_key,)).fetchone():
        return
    job_ids = {ref.split("/")[3] for ref in repository.refs("refs/sidebranch/jobs/")}
    old_places = {store.get(job_id).common_dir for job_id in job_ids if store.has(job_id)}
    # Where the old place is still there, this is a copy.
    for old in [place for place in old_places if not place.exists()]:
        _move(store, Repository(old), repository)


def _move(store: Store, old: Repository, new: Repository) -> None:
    from sandbox.git.registry import Worktree
    from sandbox.worktree.create import repair_worktree

    def moved(path: Path) -> Path:
        return new.root / path.relative_to(old.root) if path.is_relative_to(old.root) else path

    for job in store.find(common_dir=old.common_dir, only_open=True):
        if job.has_worktree:
            with suppress(GitError, OSError):  # its folder may be gone; the branch still counts
                repair_worktree(Worktree(new, moved(job.worktree)))
    with store.transaction() as database:
        for job in store.find(common_dir=old.common_dir):
            job.common_dir, job.source = new.common_dir, job.source and moved(job.source)
            job.worktree, job.worktree_root = moved(job.worktree), moved(job.worktree_root)
            store.save(job)
        keys = (repository_key(new.common_dir), repository_key(old.common_dir))
        for table in ("operations", "trust", "check_runs"):
            database.execute(
                f"UPDATE OR IGNORE {table} SET repository = ? WHERE repository = ?", keys
            )
