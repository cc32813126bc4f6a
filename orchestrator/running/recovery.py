"""A free lock on an unsettled job means that its processes died: whoever looks settles it."""

from orchestrator.jobs.context import Context
from sandbox.locks import is_held, locked


def recover_jobs(context: Context) -> None:
    home = context.home
    rows = context.store.database.execute("SELECT job_id, needs_slot FROM queue").fetchall()
    if not all(is_local for _, is_local in rows):
        from orchestrator.running.remote import ensure_follower

        ensure_follower(home)
    for job_id, is_local in rows:
        if not is_local or is_held(home.liveness_lock(job_id)):
            continue
        with locked(home.job_lock(job_id)):
            # The write lock waits for a runner that is settling the job at this moment.
            with context.store.transaction():
                job = context.store.get(job_id)
                is_dead = not job.settled and not is_held(home.liveness_lock(job_id))
            if is_dead:
                from orchestrator.running.finish import finish_interrupted

                finish_interrupted(context, job)
