"""Finishing or rolling back what a crash left. Two queries, unless something died."""

from orchestrator.jobs.context import Context
from orchestrator.running.interrupted import recover_jobs


def recover(context: Context) -> None:
    recover_jobs(context)
    unfinished = context.store.database.execute(
        "SELECT id FROM operations WHERE state IN ('landing', 'removing', 'unlanding', 'restoring')"
    ).fetchall()
    for (operation_id,) in unfinished:
        from orchestrator.operations.resume import resume_if_dead

        resume_if_dead(context, operation_id)
