"""One merge, from the gathering of the job's work to the removal of its worktree."""

from dataclasses import replace

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.jobs.requests import MergeRequest
from orchestrator.jobs.workspace import Work, current_work, pin
from orchestrator.operations import operation_log
from orchestrator.operations.discard import discard_into
from orchestrator.operations.merge_commit import make_commit
from orchestrator.operations.operation_log import Entry, MergeRecord, Operation, require_settled
from orchestrator.operations.removal import (
    FAILURES,
    Tally,
    conclude,
    last_look,
    reason_of,
    remove,
    resume_removal,
    unmerged_remains,
)
from orchestrator.operations.target_move import (
    ATTEMPTS,
    record_landing,
    settle_landing,
    turn_to_land,
)
from orchestrator.review.proposal import Proposal, has_nothing, job_refusals, propose
from orchestrator.review.results import Merged
from orchestrator.review.target import Target, find_target, local_changes
from sandbox.git.registry import list_worktrees
from sandbox.landing.destination import Obstacle
from sandbox.landing.transaction import Landing, Raced
from sandbox.overlay.lineage import with_base, with_overlay
from sandbox.system.locks import locked

_DONE = {"squash": "Squashed", "merge": "Merged", "apply": "Applied"}


class NeedsChecks(Exception):
    """All else is in order. `commit` has `tree`, on which the checks have yet to pass."""

    def __init__(self, proposal: Proposal, commit: str, tree: str) -> None:
        self.job, self.branch = proposal.job, proposal.target.branch
        self.commit, self.tree, self.whole = commit, tree, proposal.chosen is None


def merge_now(context: Context, job_id: str, request: MergeRequest) -> Merged:
    operation = Operation(kind="merge", state="landing")
    tally = Tally()
    with operation_log.working_on(context, operation.id):
        with locked(context.home.job_lock(job_id)):
            work = _mergeable_work(context, job_id, request)
            with turn_to_land(context, work.job.repository):
                if context.store.get(job_id).last_operation_id != work.job.last_operation_id:
                    work = _mergeable_work(context, job_id, request)  # a crashed merge had landed
                target = find_target(context, work.job, request.into)
                if request.dry_run:
                    _approved(context, work, target, request)
                    job = work.job.public()
                    return Merged(job=job, commit=None, operation_id=None, pending=False)
                _land(context, operation, work, target, request)
            remove_merged(context, operation, tally)
        discard_other_attempts(context, operation, tally)
        conclude(context, operation)
    assert operation.merge
    return Merged(
        job=context.store.get(job_id).public(),
        commit=operation.merge.commit,
        operation_id=operation.id,
        pending=False,
        not_recoverable=tally.not_recoverable,
    )


def _mergeable_work(context: Context, job_id: str, request: MergeRequest) -> Work:
    job = context.store.get(job_id)
    require_settled(job)
    work = current_work(context, job)
    if refusal := has_nothing(work.job) or next(job_refusals(work, request), None):
        raise refusal
    return work


def _approved(context: Context, work: Work, target: Target, request: MergeRequest) -> Proposal:
    proposal = propose(context, work, target, request)
    if proposal.refusals:
        raise proposal.refusals[0]
    job = work.job
    if request.skip_checks or not job.check_commands:
        return proposal
    repository, tree, parent = job.repository, proposal.tree, target.start
    if request.strategy == "apply":
        # Nothing is committed, so what must pass is the job beside the work that it started from.
        parent = repository.commit(proposal.change.after, [job.lineage.base], "To check")
        lineage = replace(job.lineage, head=parent)
        [tree] = repository.trees(with_overlay(repository, lineage))
    if tree not in job.passed_trees:
        commit = repository.commit(tree, [parent] if parent else [], "To check")
        raise NeedsChecks(proposal, commit, tree)
    return proposal


def _land(
    context: Context, operation: Operation, work: Work, target: Target, request: MergeRequest
) -> None:
    job, repository = work.job, work.job.repository
    try:
        for attempt in range(ATTEMPTS):
            if attempt:
                target = find_target(context, job, request.into)
            proposal = _approved(context, work, target, request)
            commit = (
                None if request.strategy == "apply" else make_commit(context, proposal, request)
            )
            landing = Landing.on(operation.id, target.branch, target.checkout)
            if operation.landing and operation.landing != landing:
                operation.landing.finish()
            operation.landing = landing
            _write_intent(context, operation, proposal, request, commit)
            assert operation.merge
            try:
                reason = f"sidebranch: {request.strategy} {job.branch}"
                landing.carry_out(repository, operation.merge.move, proposal.update, reason)
            except Raced:
                landing.roll_back()
                landing.lock_index()  # so that the user's next commit can't get in first again
            else:
                record_landing(context, operation)
                return
        message = f"{target.branch} or its files keep changing. Try again in a moment."
        raise SidebranchError("LOCAL_CHANGES", message, paths=[])
    except BaseException as error:
        if operation.landing and operation.state == "landing":
            settle_landing(context, repository, operation)
        if isinstance(error, Obstacle):
            raise local_changes(error) from None
        if operation.state == "landing" or not isinstance(error, Exception):
            raise


def _write_intent(
    context: Context,
    operation: Operation,
    proposal: Proposal,
    request: MergeRequest,
    commit: str | None,
) -> None:
    job, target, update = proposal.job, proposal.target, proposal.update
    whole = proposal.chosen is None
    base = job.lineage.head
    if not whole:
        base = job.repository.commit(proposal.change.after, [job.lineage.base], "The merged part")
    lineage = with_base(job.repository, job.lineage, base)
    trees = {*update.index, *update.files} - {target.tree, proposal.tree} if update else set()
    before_and_after = (job.lineage.base, job.lineage.overlay, base, lineage.overlay)
    pin(job, *filter(None, (commit, target.tip, *trees, *before_and_after)))

    skipped_checks = request.skip_checks and bool(job.check_commands)
    operation.merge = MergeRecord(
        strategy=request.strategy,
        branch=target.branch,
        old=target.tip,
        commit=commit,
        lineage=lineage,
        whole=whole,
        skipped_checks=skipped_checks,
        checkout_name=target.checkout.git_dir.name if target.checkout else None,
        index=update.index if update else None,
        files=update.files if update else None,
    )
    operation.description = (
        f"{_DONE[request.strategy]} {'' if whole else 'part of '}{job.name} into {target.branch}"
        + (", skipping its checks" if skipped_checks else "")
    )
    operation.entries = [Entry.of(job)]
    operation.entries[0].to_remove = whole and not (request.keep or job.scratch)
    if request.discard_other_attempts:
        operation.entries += map(Entry.of, _other_attempts(context, job))
    operation_log.save(context, operation)


def _other_attempts(context: Context, job: JobRecord) -> list[JobRecord]:
    return [
        other
        for other in context.store.find(common_dir=job.common_dir, only_open=True, undecided=True)
        if job.attempt_group and other.attempt_group == job.attempt_group and other.id != job.id
    ]


def remove_merged(context: Context, operation: Operation, tally: Tally) -> None:
    """The merge has landed, so a worktree that must stay is a warning, not a refusal."""
    entry = operation.entries[0]
    if not entry.to_remove or resume_removal(context, operation, entry):
        return
    job = context.store.get(entry.job_id)
    if len(job.runs) != entry.runs or job.last_operation_id != operation.id:
        entry.to_remove = False
        return
    try:
        listed = list_worktrees(job.repository)
        work = last_look(context, job, listed)
        edited = "It was edited while the merge ran. Review and merge that too."
        reason = edited if work.job.review == "pending" else unmerged_remains(work)
        if reason is None:
            remove(context, operation, entry, work, listed, tally)
            return
    except FAILURES as error:
        if entry.saved:
            return  # half removed: the next command tries again
        reason = reason_of(error)
    entry.to_remove = False
    _warn(context, job.id, "WORKTREE_KEPT", f"The worktree and branch stay. {reason}")


def discard_other_attempts(context: Context, operation: Operation, tally: Tally) -> None:
    for entry in [each for each in operation.entries[1:] if each.to_remove]:
        try:
            discard_into(context, operation, entry.job_id, tally, only_pending=True)
        except FAILURES as error:
            message = f"Attempt {entry.job_id} was not discarded. {reason_of(error)}"
            _warn(context, operation.entries[0].job_id, "ATTEMPT_KEPT", message)


def _warn(context: Context, job_id: str, code: str, message: str) -> None:
    with context.store.edit(job_id) as job:
        job.warn(problem(code, message))
