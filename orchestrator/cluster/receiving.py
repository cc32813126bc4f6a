"""Taking a worker's result into the caller's repository and record."""

from orchestrator.checkouts.session import Stop, killed
from orchestrator.cluster.protocol import Outcome, Progress
from orchestrator.cluster.transport import Parcel, Remote, turn_prefix
from orchestrator.errors import NextStep
from orchestrator.jobs import states
from orchestrator.jobs.activity import append_activity
from orchestrator.jobs.check_runs import own_key
from orchestrator.jobs.findings import count_changes, note_elsewhere
from orchestrator.jobs.home import private
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.jobs.workspace import pin, pin_prefix
from orchestrator.runs.rewrite import move_branch
from orchestrator.runs.run_context import RunContext
from sandbox.git.registry import list_worktrees

# A worker has no say in the rest, such as where the job's folders are.
_FROM_WORKER = (
    *("runs", "review_runs", "lineage", "fallback", "conflicted"),
    *("checks", "warnings", "confined_on_worker"),
)


def take_progress(run_context: RunContext, progress: Progress) -> None:
    job, dispatch, path = run_context.job, run_context.job.dispatch, run_context.files.activity
    assert dispatch
    if progress.try_id != dispatch.try_id:
        if dispatch.try_id:
            append_activity(path, "\n[The worker was lost. The job starts again on another.]\n")
        dispatch.try_id, dispatch.log_seen = progress.try_id, 0
        dispatch.log_start = path.stat().st_size if path.exists() else 0
    if (unseen := progress.log_bytes - dispatch.log_seen) > 0:
        with open(path, "ab", opener=private) as log:
            log.write(progress.log[-unseen:].encode("latin-1"))
        dispatch.log_seen = progress.log_bytes
    job.run.cost_usd = progress.cost_usd


def latest_result(job: JobRecord) -> str | None:
    """For a turn that Temporal has forgotten. Results are named by when their try began."""
    assert job.dispatch
    remote = Remote(job.repository, job.dispatch.remote)
    return max(remote.refs(turn_prefix(job.id, job.dispatch.turn) + "result-"), default=None)


def take_outcome(run_context: RunContext, outcome: Outcome) -> None:
    job = run_context.job
    if outcome.result:
        _take_result(run_context, outcome.result)
        if outcome.lost_tries:
            message = (
                f"The job lost its worker and started again ({outcome.lost_tries} lost)."
                " What the lost tries cost is not counted."
            )
            job.warn(problem("WORKER_LOST", message))
        return
    cause = f"No worker finished the job: {outcome.fault}."
    step = NextStep("Look at the workers' output, then start it again with {follow_up}.")
    lost = Stop("interrupted", problem("WORKER_LOST", cause, step))
    stop = killed(job.stop_signal) if job.stop_signal else lost
    states.end_run(job.run, stop.status, stop.error)


def _take_result(run_context: RunContext, ref: str) -> None:
    job, repository, dispatch = (
        run_context.job,
        run_context.job.repository,
        run_context.job.dispatch,
    )
    assert dispatch
    remote = Remote(repository, dispatch.remote)
    commit = remote.receive(ref, into=turn_prefix(job.id, dispatch.turn) + "result")
    parcel = Parcel.unpack(repository, commit)
    remote.receive_large_files(parcel.job.lineage.head)
    for field in _FROM_WORKER:
        setattr(job, field, getattr(parcel.job, field))
    for name, data in parcel.texts.items():
        if name.startswith(("prompt-", "summary-")):
            with open(run_context.files.root / name, "wb", opener=private) as file:
                file.write(data)
    with open(run_context.files.activity, "ab", opener=private) as log:
        # Heartbeats carry only the log's end, so this try's part is written anew.
        if dispatch.try_id in (None, ref.rpartition("result-")[2]):
            log.truncate(dispatch.log_start)
        log.write(parcel.texts.get("activity.log", b""))

    pin(job)
    heads = {f"run-{number}": run.head_commit for number, run in enumerate(job.runs, 1)}
    repository.set_refs({pin_prefix(job.id) + name: head for name, head in heads.items() if head})
    _leave_users_branch_alone(run_context)
    move_branch(run_context)
    count_changes(job)
    if job.checks and parcel.job.checks_key:  # the worker's key has none of our included files
        job.checks_key = own_key(job)
        run_context.events.save_checks(job, job.checks_key, job.checks)


def _leave_users_branch_alone(run_context: RunContext) -> None:
    job = run_context.job
    assert job.dispatch
    if not job.has_branch:
        return
    has_moved = job.repository.resolve(job.ref) not in (
        job.dispatch.branch_tip,
        job.lineage.head,
    )
    if has_moved or any(each.branch == job.branch for each in list_worktrees(job.repository)):
        message = f"{job.branch} was in use here while the job ran, so the job has a new branch."
        note_elsewhere(job, message)
        job.branch, job.has_worktree = f"{job.branch}-{len(job.runs)}", False
