"""What follows an agent's turn: the formatter, then the checks."""

from orchestrator.checks.fixes import commit_fix, most_rounds
from orchestrator.checks.run import run_checks
from orchestrator.jobs.check_runs import own_commit
from orchestrator.runs.prepare import take_in_edits
from orchestrator.runs.run_context import RunContext


def check_work(context: RunContext) -> None:
    """Check the job's present files. What a check fixes is committed, and they run again."""
    job = context.job
    context.events.take_present_commands(job)
    formatter = job.format if job.files_changed and job.access != "read" else None
    checks = job.check_commands if job.files_changed or job.fix_attempts or job.given_checks else {}
    for rounds_left in reversed(range(most_rounds(checks))):
        if not (checks or formatter):
            return
        run = run_checks(context.session, job, own_commit(job), checks, [job], formatter)
        formatter = None
        if run.results:
            job.checks, job.checks_key = run.results, run.key
            context.events.save_checks(job, run.key, run.results)
        if not (run.fixed and rounds_left):
            return
        if not _commit(context, run.commit, run.fixed) and run.results:
            return


def _commit(context: RunContext, checked: str, fixed: str) -> bool:
    job, workspace = context.job, context.workspace
    seen = take_in_edits(context, workspace)
    if not (found := commit_fix(job, workspace, seen, checked, fixed)):
        return False
    context.seen, job.run.head_commit, job.checks = found, job.lineage.head, []
    context.checkpoint()
    return True
