"""Starting a job from the combined result of the jobs that it waited for."""

from dataclasses import replace

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.own_change import present_state
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.workspace import pin
from orchestrator.wording import name_some
from sandbox.git.three_way import merge_branches
from sandbox.overlay.lineage import advance_base, with_base


def briefing(context: Context, job: JobRecord) -> str:
    if job.reviews:
        return context.home.job_files(job.id).review_material.read_bytes().decode()
    reports = []
    for other in map(context.store.get, job.after):
        lines = (other.run.summary or "(no report)").splitlines()
        reports.append(f"Job {other.name} reported:\n" + "\n".join(f"> {line}" for line in lines))
    opening = "You build on earlier jobs, whose changes are in the worktree."
    return "\n\n".join([opening, *reports]) if reports else ""


def build_on_dependencies(context: Context, job: JobRecord) -> None:
    """Move the job's base, so that its diff stays its own. All of them, or none."""
    repository, built_on = job.repository, []
    base, holds_uncommitted = job.lineage.base, job.lineage.holds_uncommitted
    for other_id in job.after:
        if fault := fault_of(other := present_state(context, other_id)):
            raise _failed(other, fault)
        if other_id in job.builds_on and other.review != "empty":
            from orchestrator.review.job_view import landed_change  # few jobs need all that

            built_on.append((other, (landed := landed_change(context, other)) and landed.commit))
    # What has landed is taken from the target, where its conflicts have been resolved.
    commits = [commit for _, commit in built_on if commit]
    tip = repository.resolve(f"refs/heads/{job.target}") if commits else None
    if tip and all(repository.is_ancestor(each, tip) for each in (base, *commits)):
        base = tip
    for other, commit in built_on:
        if not (commit and repository.is_ancestor(commit, base)):
            base = _combined(job, base, other)
            holds_uncommitted |= other.lineage.holds_uncommitted
    if base != job.lineage.base:
        moved = with_base(repository, job.lineage, base)
        job.lineage = replace(moved, head=base, holds_uncommitted=holds_uncommitted)
        pin(job)


def renewed_base(job: JobRecord, dependencies: list[JobRecord]) -> str | None:
    """Return a new base for an update: the target plus the dependencies, if one has changed."""
    repository, lineage = job.repository, job.lineage
    for other in dependencies:
        other.require_settled()
    with_changes = [each for each in dependencies if each.review not in ("empty", "discarded")]
    is_current = all(
        repository.is_ancestor(each.lineage.head, lineage.base) for each in with_changes
    )
    base = repository.resolve(f"refs/heads/{job.target}")
    if is_current or base is None:
        return None
    if lineage.holds_uncommitted:  # so its base must stay
        base = advance_base(repository, lineage, base).base
    for other in with_changes:
        if other.review != "merged":
            base = _with_own_change(base, other) or _combined(job, base, other)
    return base


def _with_own_change(base: str, other: JobRecord) -> str | None:
    """Return a commit of `base` plus only the other job's own change, if that applies cleanly."""
    repository, lineage = other.repository, other.lineage
    if not other.builds_on or other.review == "applied":
        return None
    tree, conflicts = merge_branches(repository, lineage.base, base, lineage.head)
    return (
        None
        if conflicts
        else repository.commit(tree, [base, lineage.head], f"Build on {other.name}")
    )


def fault_of(other: JobRecord) -> str | None:
    """Return why no job can build on this one, or None if it is done."""
    if other.review in ("merged", "applied"):
        return None
    if other.review == "discarded":
        return "was discarded"
    if is_held_back(other):
        return "is held back too"
    if other.status != "completed":
        return f"is {other.status}, not completed"
    if other.question:
        return "asks a question"
    return "failed its checks" if other.checks_passed is False else None


def is_held_back(job: JobRecord) -> bool:
    """Return whether a dependency kept the job from starting, and nobody has called it off."""
    error = job.run.error
    return bool(job.settled and error and error.code == "DEPENDENCY_FAILED" and not job.stop_signal)


def _combined(job: JobRecord, base: str, other: JobRecord) -> str:
    repository, head = job.repository, other.lineage.head
    fork = repository.merge_base(base, head)
    if fork in (base, head):
        return head if fork == base else base
    # From the fork, so that what it built on comes too.
    merged = merge_branches(repository, fork or other.lineage.base, base, head)
    if merged.conflicts and other.review == "pending":
        # What it built on may have been squashed into our base since.
        merged = merge_branches(repository, other.lineage.base, base, head)
    if merged.conflicts:
        fault = f"conflicts with the base or another dependency in {name_some(merged.conflicts)}"
        raise _failed(other, fault)
    return repository.commit(merged.tree, [base, head], f"Build on {other.name}")


def _failed(other: JobRecord, fault: str) -> SidebranchError:
    step = "Answer or repair it with {follow_up}, and this one starts by itself."
    if other.review == "discarded":
        step = "Bring it back with {undo}, then give this job a follow-up with no prompt."
    elif is_held_back(other):
        step = "This one starts by itself after that."
    cause = f"Job {other.label}, which this one waits for, {fault}."
    return SidebranchError("DEPENDENCY_FAILED", cause, NextStep(step, other.label))
