"""Running a job's checks."""

from orchestrator.execution.rewrite import restore_due_files
from orchestrator.execution.run_context import RunContext
from orchestrator.execution.surroundings import run_users_command, surroundings
from orchestrator.jobs.models import CheckResult

KEPT_TREES = 20


def run_checks(context: RunContext) -> list[CheckResult]:
    results = []
    with surroundings(context) as around:
        for name, command in context.job.check_commands.items():
            context.events.log(f"[Check: {command}]\n")
            passed, output = run_users_command(context, around, command)
            context.events.log(f"[Check {'passed' if passed else 'failed'}.]\n")
            results.append(CheckResult(name=name, passed=passed, output=output))
    return results


def check_work(context: RunContext) -> None:
    """Check the worktree as the agent left it, then take back what the checks wrote."""
    job, gathered = context.job, context.seen and context.seen.gathered
    tree = gathered.tree if gathered else None
    asked_for = any(name == command for name, command in job.check_commands.items())
    if not (tree and job.check_commands and (job.files_changed or job.fix_attempts or asked_for)):
        return
    job.run.due_tree, context.seen = tree, None
    context.checkpoint()
    job.checks = run_checks(context)
    if job.checks_passed:
        job.passed_trees = [*job.passed_trees[-KEPT_TREES:], tree]
    restore_due_files(context)
