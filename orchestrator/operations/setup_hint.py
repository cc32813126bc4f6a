"""Telling the user to run setup, after a merge or an undo has changed what it reads."""

from orchestrator.checkouts.pool import pool_entries, pool_folder
from orchestrator.checkouts.setup import changes_named_inputs, with_inferred_setup
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import AdvisedProblem, CheckoutSpec, JobRecord, Warned, problem
from orchestrator.operations.operation_log import MergeRecord
from orchestrator.wording import shortened
from sandbox.git.three_way import changed_paths


def setup_hint(context: Context, job: JobRecord, merge: MergeRecord) -> AdvisedProblem | None:
    """Return a warning if the merge, or its undo, leaves the user's dependencies out of date."""
    if not merge.files:  # its branch is checked out nowhere
        return None
    changed = changed_paths(job.repository, *merge.files)
    spec: CheckoutSpec = job
    if job.repository_setup:
        spec = job.model_copy(update={"setup": job.repository_setup, "given_setup": None})
    elif not job.setup and changes_named_inputs(job, changed):
        present = merge.files.before if merge.undone else merge.files.after
        spec = with_inferred_setup(job, present, Warned())
    if not spec.setup or spec.setup == "true" or not _is_read(context, spec, changed):
        return None
    command = shortened(spec.setup, 500)
    return problem(
        "SETUP_NEEDED", f"Files that setup reads have changed. Run `{command}` in your checkout."
    )


def _is_read(context: Context, spec: CheckoutSpec, changed: list[str]) -> bool:
    """Go by what the pool saw this setup open, and by the files that are named for it."""
    entries = pool_entries(context.home, pool_folder(context.home, spec.repository))
    states = (each.note.state for each in entries)
    setups = [each.setup for each in states if each and each.setup]
    seen = [each.reads for each in setups if each.command == spec.setup and each.reads]
    return any({*each.opened} & {*changed} for each in seen) or changes_named_inputs(spec, changed)
