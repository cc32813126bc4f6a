"""What follows an agent's turn: the formatter, then the checks."""

from dataclasses import replace

from orchestrator.checkouts.other_code import (
    servers,
    warn_of_other_code,
    ways_to_other_code,
)
from orchestrator.checkouts.setup import (
    is_as_good_as_new,
    may_have_stale_build,
    needs_setup,
    note_set_up,
    run_setup,
)
from orchestrator.checkouts.surroundings import run_users_command, surroundings
from orchestrator.errors import SidebranchError
from orchestrator.jobs.commit_message import FORMAT_MESSAGE
from orchestrator.jobs.findings import count_changes, is_cache
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.overwrite import written_files
from orchestrator.jobs.records import JobRecord, name_some, problem
from orchestrator.jobs.trust import CONFIG_NAME
from orchestrator.jobs.verdict import record_results, record_trees
from orchestrator.jobs.workspace import Workspace, pin
from orchestrator.runs.rewrite import restore_due_files
from orchestrator.runs.run_context import RunContext
from sandbox.git.three_way import changed_paths, with_paths_from
from sandbox.system.deletion import delete_folder
from sandbox.worktree.gather import Gathered

_OWN_FILES = {CONFIG_NAME, ".worktreeinclude"}
_SHOWN_CHARS = 500


def failed_setup(context: RunContext) -> list[CheckResult]:
    """Run setup. Its failure counts as that of a check."""
    try:
        if context.job.setup:
            run_setup(context, context.job.setup)
    except SidebranchError as error:
        return [CheckResult(name="setup", passed=False, output=error.message)]
    return []


def run_checks(context: RunContext) -> tuple[list[CheckResult], bool]:
    """Also whether they had no way to other code than the job's."""
    job, results = context.job, []
    with surroundings(context) as around:
        causes = ways_to_other_code(context)
        for name, command in job.check_commands.items():
            context.events.log(f"[Check: {command}]\n")
            passed, output = run_users_command(context, around, command)
            context.events.log(f"[Check {'passed' if passed else 'failed'}.]\n")
            results.append(CheckResult(name=name, passed=passed, output=output))
    warn_of_other_code(context, causes := [*causes, *servers(context)])
    return results, not causes


def check_work(context: RunContext) -> None:
    """Check the worktree as the agent left it, then take back what the checks wrote."""
    job = context.job
    context.events.take_present_commands(job)
    if job.format and job.files_changed and job.access != "read" and _seen(context):
        _format(context, job.format)
    is_due = job.check_commands and (job.files_changed or job.fix_attempts or job.callers_checks)
    if not (is_due and (gathered := _seen(context))):
        return
    tree = gathered.tree
    is_outdated = needs_setup(job, tree)
    with_setup = is_outdated or may_have_stale_build(job, tree)
    is_as_new = not with_setup and is_as_good_as_new(context, gathered)
    warn_of_lending(job, lent_files(context.workspace, gathered))
    delete_folder(context.files.temporary)  # what the agent left there must not help
    job.run.due_tree, context.seen = tree, None
    if with_setup:
        job.set_up = job.last_set_up.model_copy(update={"command": None, "is_fresh": False})
    context.checkpoint()
    if with_setup and (failure := failed_setup(context)):
        # A setup that only can't run twice is not the job's fault. A merge will tell.
        record_results(job, failure if is_outdated else [])
    else:
        if with_setup:
            note_set_up(context, tree, is_fresh=False)
        results, is_own_code = run_checks(context)
        record_results(job, results)
        is_as_new &= is_own_code
    record_trees(job, equivalents(job, tree), passed=bool(job.checks_passed and is_as_new))
    restore_due_files(context)


def _seen(context: RunContext) -> Gathered | None:
    return context.seen.gathered if context.seen else None


def equivalents(job: JobRecord, tree: str) -> list[str]:
    """`tree`, and the job's own if the user's uncommitted work is only our config files."""
    repository, overlay = job.repository, job.lineage.overlay
    if overlay and job.capture:
        captured = set(changed_paths(repository, job.capture.head, job.capture.snapshot))
        if captured.intersection(changed_paths(repository, job.lineage.base, overlay)) - _OWN_FILES:
            return [tree]
    return [tree, *repository.trees(job.lineage.head)]


def lent_files(workspace: Workspace, gathered: Gathered) -> list[str]:
    """With no setup, the dependencies are whatever the agent installed."""
    return (
        []
        if workspace.job.setup
        else [name for name in gathered.ignored if not name.endswith("__pycache__/")]
    )


def warn_of_lending(job: JobRecord, lent: list[str]) -> None:
    made = {path.partition("/")[0] for path in job.made_ignored}
    names = [
        name
        for name in lent
        if not is_cache(job.worktree, name, or_dependency=False)
        and (
            is_cache(job.worktree, name)
            or name.partition("/")[0] in made
            or name in job.prepared_ignored
        )
    ]
    job.forget("IGNORED_FILES_LENT")
    if names:
        message = (
            f"Its checks run with ignored files that a fresh checkout lacks: {name_some(names)}."
            f" Have `setup` in {CONFIG_NAME} make those."
        )
        job.warn(problem("IGNORED_FILES_LENT", message))


def _format(context: RunContext, command: str) -> None:
    """Commit what it does to the job's own files, and take back the rest."""
    job, repository, lineage = context.job, context.job.repository, context.job.lineage
    before = _seen(context)
    assert before
    job.run.due_tree, context.seen = before.tree, None
    context.checkpoint()
    context.events.log(f"[Format: {command}]\n")
    with surroundings(context) as around:
        passed, output = run_users_command(context, around, command)
    job.forget("FORMAT_FAILED")
    if not passed:
        job.warn(
            problem(
                "FORMAT_FAILED",
                f"`{command[:200]}` failed. Its output ends:\n{output[-_SHOWN_CHARS:]}",
            )
        )
    workspace = context.workspace
    if after := workspace.look().gathered:
        own = set(changed_paths(repository, lineage.base, lineage.head))
        if lineage.overlay:  # the user's uncommitted lines must not become the job's
            own.difference_update(changed_paths(repository, lineage.base, lineage.overlay))
        fixed = own.intersection(written_files(job, before.tree, after.tree))
        if fixed:
            tree = with_paths_from(repository, lineage.head, after.tree, fixed)
            head = repository.commit_work(tree, [lineage.head], FORMAT_MESSAGE)
            job.lineage, job.run.head_commit = replace(lineage, head=head), head
            job.run.due_tree = with_paths_from(repository, before.tree, after.tree, fixed)
            pin(job)
            context.checkpoint()
            count_changes(job)
    restore_due_files(context)
