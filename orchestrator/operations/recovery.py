"""Finishing or rolling back what a crash left. Two queries, unless something died."""

from orchestrator.jobs.context import Context
from orchestrator.tasks.recovery import recover_tasks


def recover(context: Context) -> None:
    recover_tasks(context)
    query = (
        "SELECT id FROM operations WHERE state IN ('landing', 'removing', 'unlanding', 'restoring')"
    )
    tried: set[str] = set()
    # Finishing the landing of a stack puts the operations of its upper jobs on record.
    while new := [
        each for (each,) in context.store.database.execute(query).fetchall() if each not in tried
    ]:
        from orchestrator.operations.resume import resume_if_dead

        tried.update(new)
        for operation_id in new:
            resume_if_dead(context, operation_id)
